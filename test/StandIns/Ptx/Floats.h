//===- Floats.h - Steps that floating-point instructions share --*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_FLOATS_H
#define SHARDC_TEST_STANDINS_PTX_FLOATS_H

#include "Statement.h"

#include <cfenv>

namespace shardc::ptx {

/// Reads an operand of a floating-point `type`, as one value or as the two of
/// a pair. 16-bit values become `float`s. With `flushes`, subnormals become 0.
std::vector<Value> readFloats(Statement &statement, size_t index, Type type,
                              bool flushes);

/// Turns the subnormals of `value`, which is one float of `type`, into zeros.
Value flush(Builder &builder, Value value, Type type);

/// Gives the `float` for a 16-bit `value` of `type`, and others as they are.
Value widenHalf(Builder &builder, Value value, Type type);

/// Rounds a `float` or a `double` to the 16-bit `type`.
Value narrowToHalf(Builder &builder, Value value, Type type,
                   int rounding = FE_TONEAREST);

/// Takes `.sat` or `.relu`, and applies it to all of `values`.
void applyClamp(Statement &statement, std::vector<Value> &values);

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_FLOATS_H
