//===- Reassociation.h - Loops whose sums have no set order -----*- C++ -*-===//

#ifndef SHARDC_DIALECT_NN_IR_REASSOCIATION_H
#define SHARDC_DIALECT_NN_IR_REASSOCIATION_H

#include "shardc/Dialect/NN/IR/NNOps.h"

namespace shardc::nn {

/// Marks a loop whose sums the compiler wrote, and so may regroup. A model's
/// own loop adds in the order that it states.
inline constexpr StringLiteral kReassociatesAttrName = "nn.reassociates";

inline bool mayReassociate(ForOp loop) {
  return loop->hasAttr(kReassociatesAttrName);
}

inline void allowReassociation(ForOp loop) {
  loop->setAttr(kReassociatesAttrName, UnitAttr::get(loop.getContext()));
}

inline void copyReassociation(ForOp from, ForOp to) {
  if (mayReassociate(from))
    allowReassociation(to);
}

} // namespace shardc::nn

#endif // SHARDC_DIALECT_NN_IR_REASSOCIATION_H
