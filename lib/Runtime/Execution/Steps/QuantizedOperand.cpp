//===- QuantizedOperand.cpp - A step's quantized weights ------------------===//

#include "Execution/Steps/QuantizedOperand.h"

namespace shardc::runtime {

QuantizedOperand::QuantizedOperand(const format::Address &address,
                                   const StepSite &site)
    : addresses(site.frame.addresses), index(address.index()) {
  if (address.space() == format::Space::Weight &&
      site.program.weights()->Get(index)->quantization())
    tensor = site.program.weights()->Get(index);
}

void QuantizedOperand::resolve(RankSizes sizes, shardrt_dtype dtype, int64_t k,
                               bool transposed) {
  if (!tensor)
    return;
  part = measureQuantizedPart(*tensor, sizes);
  if (!transposed || dtype == SHARDRT_F64 || k % format::kGroupSize != 0 ||
      k / format::kGroupSize > std::min(part.groups, format::kMaxSummedGroups))
    failMalformed("a matmul does not sum over whole groups of '",
                  convert(tensor->name()), "'");
}

QuantizedPart measureQuantizedPart(const format::Tensor &tensor,
                                   RankSizes sizes) {
  const format::QuantizationInfo &info =
      format::kQuantizations[size_t(tensor.quantization()->format())];
  // Fails unless the region is small enough to multiply its extents.
  sizes.getRegion(*tensor.region(), tensor.element_type());
  int64_t rows = 1, groups = 1, words = 1;
  for (const format::Dimension *dim : *tensor.region()->dims()) {
    rows *= groups;
    groups = std::exchange(words, 1);
    for (const format::FactorRange *factor : *dim->factors())
      words *= sizes[factor->extent()];
  }
  if (words != info.getWords())
    failMalformed("a rank has no whole groups of '", convert(tensor.name()),
                  "'");
  return {&info, nullptr, rows, groups};
}

} // namespace shardc::runtime
