//===- Job.h - An instance that is one process of several -------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_JOB_H
#define SHARDC_LIB_RUNTIME_JOB_H

#include "Program.h"
#include "Transport.h"

namespace shardc::runtime {

/// Meets the other processes, and fails unless all have loaded `program` and
/// have a rank of their own. The result borrows the job's callback.
Bootstrap joinJob(const shardrt_job &job, const Program &program);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_JOB_H
