//===- FactorFlow.h - Follows one factor through a block --------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_FACTORFLOW_H
#define SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_FACTORFLOW_H

#include "shardc/Dialect/NN/IR/Loops.h"

namespace shardc::spmd {

/// Says that dimension `dim` of a tensor is `outer` x the factor x `inner`.
struct Position {
  unsigned dim = 0;
  Size outer = 1, inner = 1;

  bool operator==(const Position &) const = default;
};

/// Where the factor is in each tensor of an op that can run on slices of it.
struct OpCut {
  SmallVector<std::optional<Position>, 2> operands, results;
  /// What joins the results of the slices, if the op reduces the factor.
  std::optional<nn::Combiner> combiner;

  bool operator==(const OpCut &) const = default;
};

/// A use of a value from outside an op, and which slices it takes, if any.
struct Need {
  OpOperand *use;
  std::optional<Position> position;
};

/// Whether `op` is a matmul, a convolution or the like.
bool hasProducts(Operation *op);

/// Finds the ops of a block that work on one factor, such as the batch, from
/// their sharding rules. It changes nothing.
class FactorFlow {
public:
  /// Ops that are `worthSlicing` go into the loop, with all that follows from
  /// their slices. The factor is followed through earlier ops too, but those
  /// stay available whole.
  FactorFlow(Block &block, const Size &size,
             std::function<bool(Operation *)> worthSlicing)
      : block(&block), size(size), worthSlicing(std::move(worthSlicing)) {}

  /// Says where `value` has the factor. If it is a result, its op must be able
  /// to make it in slices.
  LogicalResult seed(Value value, const Position &position);
  /// Follows the seeds forward. An op that needs the whole factor stops them.
  void spread();
  /// Takes ops out of the loop. No op in it may take slices from them.
  void keepOnly(function_ref<bool(Operation *)> keeps);

  /// How the op that makes `result` gives its slices at `position`, if it can.
  std::optional<OpCut> findCutFor(OpResult result,
                                  const Position &position) const;

  Block &getBlock() const { return *block; }
  const Size &getSize() const { return size; }
  /// How many ops stopped the factor, or had it in two places.
  unsigned countConflicts() const { return numConflicts; }

  unsigned countOpsInLoop() const { return inLoop.size(); }
  bool isInLoop(Operation *op) const { return inLoop.contains(op); }
  /// Whether `value` is made in slices, by an op in the loop.
  bool isSliced(Value value) const;
  std::optional<Position> findPosition(Value value) const;
  /// What joins the slices' parts of `value`, if it is made in such parts.
  std::optional<nn::Combiner> findCombiner(Value value) const;
  /// Null for an op that the factor does not reach, or that stops it.
  const OpCut *findCut(Operation *op) const;
  /// Whether `op` is an addition of two sums, which it takes slice by slice.
  bool joinsSums(Operation *op) const { return joins.contains(op); }

  /// Those of an op with `cut`, and of the ops in its body.
  SmallVector<Need> listNeeds(Operation *op, const OpCut &cut) const;

private:
  std::optional<OpCut> findCutAt(Operation *op, bool isResult, unsigned index,
                                 const Position &position) const;
  void visit(Operation *op);
  void joinSums(Operation *op);
  LogicalResult visitLoop(nn::ForOp loop);
  LogicalResult spreadInLoop(nn::ForOp loop, ArrayRef<Operation *> ops);
  LogicalResult findSumsInLoop(nn::ForOp loop, ArrayRef<Operation *> ops);

  Block *block;
  Size size;
  std::function<bool(Operation *)> worthSlicing;
  DenseMap<Value, Position> positions;
  DenseMap<Value, nn::Combiner> combiners;
  DenseMap<Operation *, OpCut> cuts;
  DenseSet<Operation *> inLoop, joins;
  /// Values that are made in slices, and that an op so far needs whole.
  DenseSet<Value> stacked;
  unsigned numConflicts = 0;
};

} // namespace shardc::spmd

#endif // SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_FACTORFLOW_H
