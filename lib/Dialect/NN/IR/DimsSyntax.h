//===- DimsSyntax.h - Reads and prints lists of dimensions ------*- C++ -*-===//
//
// The directives for `dims = [-1] {attributes} : type -> type`. They take in
// the types so that the op holds only dimensions that count from the start.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_DIALECT_NN_IR_DIMSSYNTAX_H
#define SHARDC_LIB_DIALECT_NN_IR_DIMSSYNTAX_H

#include "mlir/IR/OpImplementation.h"

namespace shardc::nn {

/// For the dimensions that an op drops, which may come in any order.
mlir::ParseResult parseReducedDims(mlir::OpAsmParser &parser,
                                   mlir::DenseI64ArrayAttr &dims,
                                   mlir::NamedAttrList &attrs,
                                   mlir::Type &input, mlir::Type &result);

/// For those that an op moves, which count among the result's.
mlir::ParseResult parseMappedDims(mlir::OpAsmParser &parser,
                                  mlir::DenseI64ArrayAttr &dims,
                                  mlir::NamedAttrList &attrs, mlir::Type &input,
                                  mlir::Type &result);

void printMappedDims(mlir::OpAsmPrinter &printer, mlir::Operation *op,
                     mlir::DenseI64ArrayAttr dims, mlir::DictionaryAttr attrs,
                     mlir::Type input, mlir::Type result);

template <typename... Parts>
void printReducedDims(mlir::OpAsmPrinter &printer, Parts... parts) {
  printMappedDims(printer, parts...);
}

} // namespace shardc::nn

#endif // SHARDC_LIB_DIALECT_NN_IR_DIMSSYNTAX_H
