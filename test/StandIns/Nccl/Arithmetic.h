//===- Arithmetic.h - How NCCL reduces --------------------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_NCCL_ARITHMETIC_H
#define SHARDC_TEST_STANDINS_NCCL_ARITHMETIC_H

#include "StandIns/Nccl/Call.h"

#include <vector>

namespace shardc::standin::nccl {

using Payload = std::vector<std::byte>;

size_t getElementBytes(ncclDataType_t type);

/// Reduces each rank's part into what `rank` gets. An element goes round a ring
/// that ends at its owner, and is rounded to its type at each hop. Max and min
/// drop NaN, and a float average scales each part by a rounded 1/n.
void reduce(const Signature &signature, int rank,
            std::span<const Payload> parts, std::byte *result);

} // namespace shardc::standin::nccl

#endif // SHARDC_TEST_STANDINS_NCCL_ARITHMETIC_H
