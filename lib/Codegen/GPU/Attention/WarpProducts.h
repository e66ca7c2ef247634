//===- WarpProducts.h - A warp's products of small matrices -----*- C++ -*-===//
//
// A warp has 16 rows of a matrix in its registers. Four neighbouring threads,
// a *quad*, share rows `quad` and `quad + 8`, and take turns at runs of
// columns:
//
//   column   0 1 2 3 4 5 6 7 8 9 ...
//   member   0 0 1 1 2 2 3 3 0 0 ...
//
// That is how tensor cores take and give them, so one product's result is the
// next one's operand. `f32` and `f64` are multiplied by FMAs in the same
// layout.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_CODEGEN_GPU_ATTENTION_WARPPRODUCTS_H
#define SHARDC_LIB_CODEGEN_GPU_ATTENTION_WARPPRODUCTS_H

#include "Tiles.h"

namespace shardc::codegen {

/// What one thread has of each of its two rows.
using Fragment = std::array<SmallVector<Value>, 2>;

/// A fragment that lasts from one trip of a loop to the next.
class FragmentVariable {
public:
  FragmentVariable(GridBuilder &builder, int64_t length, Value initial);

  Fragment load() const;
  void store(const Fragment &fragment) const;

private:
  GridBuilder &builder;
  int64_t length;
  Storage registers;
};

class WarpProducts {
public:
  static constexpr int64_t kQuadSize = 4;
  /// The run of columns in the result of `multiply`.
  static constexpr int64_t kPair = 2;

  /// `type` is that of the sums.
  WarpProducts(GridBuilder &builder, Type type);

  /// The row of the block's tile that is this thread's first or second.
  Index getRow(unsigned number) const;
  /// The same among its warp's rows.
  Index getRowInWarp(unsigned number) const;
  /// The column of element `number` of a row that is dealt out in `run`s.
  Index getColumn(int64_t number, int64_t run) const;
  const Index &getMember() const { return member; }

  /// The warp's vectors of `rows` times each vector of `columns`.
  Fragment multiply(const Tile &rows, const Tile &columns);

  /// Adds `weights * values` to `sums`, whose run is `getRunOfSums(values)`.
  void accumulate(const Fragment &weights, const Tile &values,
                  const FragmentVariable &sums);
  static int64_t getRunOfSums(const Tile &values) {
    return values.suitsTensorCores() ? kPair : 2 * kPair;
  }

  /// Combines the values of the threads that share a row.
  Value combineInQuad(nn::Combiner combiner, Value value);

  /// Loads four squares of 8 x 8. Each lane gives the `start` of one of their
  /// rows.
  SmallVector<Value> loadMatrices(const Tile &tile, const Index &start,
                                  bool transposed);
  /// Adds a 16 x 16 matrix times another to `sums`, from element `first` of
  /// each row on. Each is four squares, column by column.
  void multiplyAdd(ArrayRef<Value> lhs, ArrayRef<Value> rhs, Type operandType,
                   Fragment &sums, int64_t first);

private:
  Fragment multiplyByFMAs(const Tile &rows, const Tile &columns);
  void accumulateByFMAs(const Fragment &weights, const Tile &values,
                        const FragmentVariable &sums);
  Lanes loadRun(const Tile &tile, const Index &start, unsigned length);

  GridBuilder &builder;
  Value zero;
  Index warp, lane, quad, member;
};

} // namespace shardc::codegen

#endif // SHARDC_LIB_CODEGEN_GPU_ATTENTION_WARPPRODUCTS_H
