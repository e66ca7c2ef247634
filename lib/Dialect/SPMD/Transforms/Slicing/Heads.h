//===- Heads.h - The products whose results a loss takes --------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_HEADS_H
#define SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_HEADS_H

#include "shardc/Dialect/NN/IR/NNOps.h"

namespace shardc::spmd {

/// A contraction that gives the scores of a loss over classes.
struct Head {
  static std::optional<Head> match(Operation *op);

  /// The most tokens of a chunk, on a rank that has `classes`. It is 0 if the
  /// module wants no chunks.
  int64_t getChunkTokens(int64_t classes) const;

  nn::ContractOp op;
  /// The operand that has the tokens. The other is the weight.
  unsigned hidden;
  /// The dimensions of the logits that are tokens, and that which is classes.
  SmallVector<unsigned> tokenDims;
  unsigned classDim;
};

} // namespace shardc::spmd

#endif // SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_HEADS_H
