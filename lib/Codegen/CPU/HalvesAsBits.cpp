//===- HalvesAsBits.cpp - Hides 16-bit floats from LLVM -------------------===//

#include "shardc/Codegen/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/AttrTypeSubElements.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_HALVESASBITSPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace mlir;
using namespace shardc;

namespace {
struct HalvesAsBitsPass
    : codegen::impl::HalvesAsBitsPassBase<HalvesAsBitsPass> {
  using Base::Base;

  void runOnOperation() override {
    auto isHidden = [&](Type type) {
      return type.isBF16() || (type.isF16() && !nativeF16);
    };
    Type bits = IntegerType::get(&getContext(), 16);
    AttrTypeReplacer replacer;
    replacer.addReplacement(
        [&](FloatType type) -> Type { return isHidden(type) ? bits : type; });
    replacer.addReplacement([&](FloatAttr number) -> Attribute {
      if (!isHidden(number.getType()))
        return number;
      return IntegerAttr::get(bits, number.getValue().bitcastToAPInt());
    });
    replacer.recursivelyReplaceElementsIn(getOperation(), /*replaceAttrs=*/true,
                                          /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
  }
};
} // namespace
