//===- Addresses.h - The address operands of instructions -------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_ADDRESSES_H
#define SHARDC_TEST_STANDINS_PTX_ADDRESSES_H

#include "Statement.h"

namespace shardc::ptx {

struct Address {
  Space space;
  /// 64 bits wide.
  Value base;
  int64_t offset;
  /// Where the variable is, if one is named and its place is fixed.
  std::optional<Extent> variable;
};

/// Reads operand `index`, at which `bytes` are accessed in `space`.
Address readAddress(Statement &statement, size_t index, Space space,
                    size_t bytes);

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_ADDRESSES_H
