//===- QuantizeParameters.cpp - Gives parameters their stored form --------===//
//
//   %w: tensor<8x64xf32> {nn.parameter = "w", nn.quantized = "q4_0"}
//
// becomes
//
//   %groups: tensor<8x2x9xi16> {nn.parameter = "w", nn.quantized = "q4_0"}
//   %w = nn.dequantize "q4_0" %groups
//
// From here on it is a tensor like any other, so placements cut it at whole
// groups, and its bytes count as they are stored.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Quantized.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_QUANTIZEPARAMETERSPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;
using format::kGroupSize;

/// Moves a parameter's placement or layout over to its groups. `order` has the
/// stored place of each dimension.
static LogicalResult placeGroups(BlockArgument argument, NamedAttrList &attrs,
                                 ArrayRef<int64_t> order, int64_t numWords) {
  MLIRContext *context = argument.getContext();
  auto refuse = [&](StringRef reason) {
    return emitError(argument.getLoc()) << "a quantized parameter " << reason;
  };
  if (auto attr = cast_or_null<PlacementAttr>(attrs.get(kPlacementAttrName))) {
    Placements placements = attr.getValue();
    for (Placement &placement : placements) {
      if (placement.kind == Placement::Kind::Partial)
        return refuse("cannot be partial");
      if (placement.kind == Placement::Kind::Shard)
        placement.dim = order[nn::wrapDim(placement.dim, argument)];
    }
    attrs.set(kPlacementAttrName, PlacementAttr::get(context, placements));
  }
  if (auto attr = cast_or_null<LayoutAttr>(attrs.get(kLayoutAttrName))) {
    if (attr.getValue().partial)
      return refuse("cannot be partial");
    Layout layout;
    for (int64_t dim : order)
      layout.dims.push_back(attr.getValue().dims[dim]);
    DimLayout &row = layout.dims.back();
    auto parts = row.split(*row.getSize().divideExactly(kGroupSize));
    if (!parts || parts->second.isSplit())
      return refuse("can be split only at whole groups of 32 weights");
    row = parts->first;
    layout.dims.emplace_back(numWords);
    attrs.set(kLayoutAttrName, LayoutAttr::get(context, layout));
  }
  return success();
}

static LogicalResult quantize(BlockArgument argument, NamedAttrList &attrs,
                              const format::QuantizationInfo &info) {
  if (attrs.get(nn::kRequiresGradAttrName))
    return emitError(argument.getLoc(),
                     "a quantized parameter has no gradient");
  Type type = argument.getType();
  Shape shape = nn::getShape(type);
  auto order = llvm::to_vector(llvm::seq<int64_t>(shape.size()));
  bool groupsColumns = attrs.get(nn::kGroupsColumnsAttrName) != nullptr;
  if (groupsColumns) {
    std::swap(order.back(), order.end()[-2]);
    std::swap(shape.back(), shape.end()[-2]);
  }
  std::optional<Size> numGroups = shape.back().divideExactly(kGroupSize);
  if (!numGroups || multiplyAll(shape) == 0) {
    attrs.erase(nn::kQuantizedAttrName);
    attrs.erase(nn::kGroupsColumnsAttrName);
    return success();
  }
  if (failed(placeGroups(argument, attrs, order, info.getWords())))
    return failure();

  nn::TensorBuilder builder(argument.getLoc(), argument.getContext());
  builder.setInsertionPointToStart(argument.getOwner());
  auto floats = nn::DequantizeOp::create(
      builder, nn::getTensorType(shape, getElementTypeOrSelf(type)),
      StringRef(info.name), argument);
  Value weight = floats;
  if (groupsColumns)
    weight = nn::TransposeOp::create(builder, type, weight, order);
  argument.replaceAllUsesExcept(weight, floats);
  shape.back() = *numGroups;
  shape.push_back(info.getWords());
  argument.setType(nn::getTensorType(shape, builder.getI16Type()));
  return success();
}

namespace {
struct QuantizeParametersPass
    : spmd::impl::QuantizeParametersPassBase<QuantizeParametersPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() && failed(quantizeAll(function)))
        return signalPassFailure();
  }

  LogicalResult quantizeAll(func::FuncOp function) {
    SmallVector<DictionaryAttr> all;
    function.getAllArgAttrs(all);
    for (auto [argument, own] : llvm::zip_equal(function.getArguments(), all)) {
      unsigned number = argument.getArgNumber();
      if (nn::getRole(function, number) != nn::ArgumentRole::Parameter)
        continue;
      std::string name = nn::getArgumentName(function, number);
      std::pair form = {own.get(nn::kQuantizedAttrName),
                        own.get(nn::kGroupsColumnsAttrName)};
      if (forms.try_emplace(name, form).first->second != form)
        return emitError(argument.getLoc())
               << "weight '" << name
               << "' must be quantized alike in all entry points";
      if (!form.first || !isa<FloatType>(getElementTypeOrSelf(argument)))
        continue;
      NamedAttrList attrs(own);
      if (failed(quantize(argument, attrs,
                          *nn::getQuantization(function, number))))
        return failure();
      own = attrs.getDictionary(&getContext());
    }
    function.setAllArgAttrs(all);
    function.setType(FunctionType::get(&getContext(),
                                       function.front().getArgumentTypes(),
                                       function.getResultTypes()));
    return success();
  }

  llvm::StringMap<std::pair<Attribute, Attribute>> forms;
};
} // namespace
