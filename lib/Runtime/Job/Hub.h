//===- Hub.h - Processes that meet at rank 0 --------------------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_JOB_HUB_H
#define SHARDC_LIB_RUNTIME_JOB_HUB_H

#include "Job/Bootstrap.h"
#include "Job/Socket.h"

namespace shardc::runtime {

/// Rank 0 listens at `endpoint` until all others have come, and no longer.
Bootstrap meetAtHub(const Endpoint &endpoint, int rank, int numRanks,
                    std::chrono::milliseconds timeout);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_JOB_HUB_H
