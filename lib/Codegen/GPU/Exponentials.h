//===- Exponentials.h - Sums of exponentials in one pass --------*- C++ -*-===//
//
// A softmax needs a row's maximum, and the sum of exp(x - maximum). One pass
// gives both if it scales the sum down whenever the maximum grows (Milakov and
// Gimelshein, 2018).
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_CODEGEN_GPU_EXPONENTIALS_H
#define SHARDC_LIB_CODEGEN_GPU_EXPONENTIALS_H

#include "GridBuilder.h"

#include <limits>

namespace shardc::codegen {

inline constexpr double kMinusInfinity =
    -std::numeric_limits<double>::infinity();

/// What to subtract before `exp`: `max`, or 0 if that is -inf.
Value buildShift(GridBuilder &builder, Value max);
/// What to divide by: `total`, or 1 if that is 0.
Value buildDivisor(GridBuilder &builder, Value total);
/// exp(x - shift)
Value buildExp(GridBuilder &builder, Value x, Value shift);

/// Makes each `exp` in `f32` that `emit` builds take two instructions, and not
/// eight. The result is off by up to 2 + 1.2 |x| ulp, and is never denormal.
void withQuickExps(GridBuilder &builder, function_ref<void()> emit);

/// Moves each sum of exp(x - max x) in `f32` into the pass of its maximum.
SmallVector<RowPass> mergeExpSums(ArrayRef<RowPass> passes);

/// What one thread has of such a sum.
class RunningExpSum {
public:
  RunningExpSum(GridBuilder &builder, Type totalType);

  /// Takes a power of two of elements.
  void add(ArrayRef<Value> elements);
  /// The thread's share of the sum, given the maximum of the whole row.
  Value get(Value wholeMax);

private:
  Value rescale(Value shift);

  GridBuilder &builder;
  Storage max, total;
};

} // namespace shardc::codegen

#endif // SHARDC_LIB_CODEGEN_GPU_EXPONENTIALS_H
