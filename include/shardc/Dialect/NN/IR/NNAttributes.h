//===- NNAttributes.h - Attributes and shapes of the nn dialect -*- C++ -*-===//

#ifndef SHARDC_DIALECT_NN_IR_NNATTRIBUTES_H
#define SHARDC_DIALECT_NN_IR_NNATTRIBUTES_H

#include "shardc/Support/Size.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/DialectImplementation.h"

#include "shardc/Dialect/NN/IR/NNDialect.h.inc"
#include "shardc/Dialect/NN/IR/NNEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "shardc/Dialect/NN/IR/NNAttributes.h.inc"

namespace shardc::nn {

FailureOr<Size> parseSize(AsmParser &parser);

/// Whether `type` is a ranked tensor whose encoding gives the size of every
/// dynamic dimension and nothing else.
bool hasKnownShape(Type type);

/// Whether `type` has a known shape, and elements that the dialect supports.
bool isSupportedTensor(Type type);

/// `type` must have a known shape.
Shape getShape(Type type);
inline Shape getShape(Value value) { return getShape(value.getType()); }

inline unsigned getRank(Value value) {
  return cast<ShapedType>(value.getType()).getRank();
}

RankedTensorType getTensorType(ArrayRef<Size> shape, Type elementType);

/// What one element takes in memory, where an `i1` is a byte.
int64_t getElementBytes(Type tensorOrElementType);

/// Formats a shape for a diagnostic, as in "[batch, 768]".
std::string formatShape(ArrayRef<Size> shape);

} // namespace shardc::nn

template <>
struct mlir::FieldParser<shardc::Size> {
  static FailureOr<shardc::Size> parse(AsmParser &parser) {
    return shardc::nn::parseSize(parser);
  }
};

#endif // SHARDC_DIALECT_NN_IR_NNATTRIBUTES_H
