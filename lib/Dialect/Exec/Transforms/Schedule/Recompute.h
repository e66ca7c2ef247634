//===- Recompute.h - Repeats steps, to hold fewer tensors -------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_SCHEDULE_RECOMPUTE_H
#define SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_SCHEDULE_RECOMPUTE_H

#include "shardc/Dialect/Exec/Analysis/Steps.h"

namespace shardc::exec {

/// Holds the recipes of a function, which it takes out of the schedule. See
/// `exec-add-recipes`. It must be destroyed before the function is.
class Recipes {
public:
  explicit Recipes(func::FuncOp function);

  /// The step whose first result is `tensor` again, or null.
  Operation *lookup(Value tensor) const { return recipes.lookup(tensor); }
  /// Erases those for the results of `step`.
  void eraseFor(Operation *step);

private:
  Block storage;
  DenseMap<Value, Operation *> recipes;
};

/// Drops idle tensors, and computes or gathers them again for their next use,
/// so that `budget` bytes are in use at a time, or else as few as it can find.
/// Returns whether it changed anything, which leaves `steps` stale.
bool recomputeToFit(const Steps &steps, uint64_t budget, Recipes &recipes);

/// Adds the work of the repeated steps to the flops of `function`, and says in
/// its notes what they are.
void reportRepeats(func::FuncOp function);

} // namespace shardc::exec

#endif // SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_SCHEDULE_RECOMPUTE_H
