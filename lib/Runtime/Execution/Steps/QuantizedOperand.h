//===- QuantizedOperand.h - A step's quantized weights ----------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_EXECUTION_STEPS_QUANTIZEDOPERAND_H
#define SHARDC_LIB_RUNTIME_EXECUTION_STEPS_QUANTIZEDOPERAND_H

#include "Base/QuantizedPart.h"
#include "Execution/Steps/Command.h"

namespace shardc::runtime {

/// Gives a `MatmulCall` its `quantizedRhs`, if the right operand's address is
/// in a quantized parameter.
class QuantizedOperand {
public:
  QuantizedOperand(const format::Address &address, const StepSite &site);

  /// Fails unless a product over `k` terms can read such an operand.
  void resolve(RankSizes sizes, shardrt_dtype dtype, int64_t k,
               bool transposed);

  /// Null if it is not quantized.
  const QuantizedPart *get() {
    if (!tensor)
      return nullptr;
    part.data = addresses.getBase(format::Space::Weight, index);
    return &part;
  }

private:
  const AddressMap &addresses;
  uint32_t index;
  const format::Tensor *tensor = nullptr;
  QuantizedPart part = {};
};

/// The shape of a rank's part of a quantized `tensor`, with no data yet.
QuantizedPart measureQuantizedPart(const format::Tensor &tensor,
                                   RankSizes sizes);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_EXECUTION_STEPS_QUANTIZEDOPERAND_H
