//===- NNAttributes.cpp - Attributes and shapes of the nn dialect ---------===//

#include "shardc/Dialect/NN/IR/NNAttributes.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace shardc;
using namespace shardc::nn;

#include "shardc/Dialect/NN/IR/NNEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "shardc/Dialect/NN/IR/NNAttributes.cpp.inc"

void NNDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "shardc/Dialect/NN/IR/NNAttributes.cpp.inc"
      >();
}

bool nn::hasKnownShape(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return false;
  if (tensor.hasStaticShape())
    return !tensor.getEncoding();
  auto dims = dyn_cast_if_present<DimsAttr>(tensor.getEncoding());
  return dims && dims.getSizes().size() == tensor.getNumDynamicDims() &&
         llvm::none_of(dims.getSizes(), std::mem_fn(&Size::isConstant));
}

bool nn::isSupportedTensor(Type type) {
  if (!hasKnownShape(type))
    return false;
  Type element = getElementTypeOrSelf(type);
  if (element.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                              element.getIntOrFloatBitWidth());
  return isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(element);
}

Shape nn::getShape(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  Shape shape;
  unsigned dynamicCount = 0;
  for (int64_t size : tensor.getShape()) {
    if (ShapedType::isDynamic(size))
      shape.push_back(
          cast<DimsAttr>(tensor.getEncoding()).getSizes()[dynamicCount++]);
    else
      shape.push_back(size);
  }
  return shape;
}

RankedTensorType nn::getTensorType(ArrayRef<Size> shape, Type elementType) {
  SmallVector<int64_t> staticSizes;
  Shape dynamicSizes;
  for (const Size &size : shape) {
    staticSizes.push_back(size.getConstant().value_or(ShapedType::kDynamic));
    if (!size.isConstant())
      dynamicSizes.push_back(size);
  }
  Attribute encoding;
  if (!dynamicSizes.empty())
    encoding = DimsAttr::get(elementType.getContext(), dynamicSizes);
  return RankedTensorType::get(staticSizes, elementType, encoding);
}

int64_t nn::getElementBytes(Type tensorOrElementType) {
  return llvm::divideCeil(
      getElementTypeOrSelf(tensorOrElementType).getIntOrFloatBitWidth(), 8);
}

std::string nn::formatShape(ArrayRef<Size> shape) {
  return "[" +
         llvm::join(llvm::map_range(shape, std::mem_fn(&Size::str)), ", ") +
         "]";
}
