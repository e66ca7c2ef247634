//===- DimsSyntax.cpp - Reads and prints lists of dimensions --------------===//

#include "DimsSyntax.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace shardc;

static ParseResult parseDims(OpAsmParser &parser, SmallVector<int64_t> &dims,
                             NamedAttrList &attrs, Type &input, Type &result) {
  return failure(
      parser.parseKeyword("dims") || parser.parseEqual() ||
      parser.parseCommaSeparatedList(
          AsmParser::Delimiter::Square,
          [&] { return parser.parseInteger(dims.emplace_back()); }) ||
      parser.parseOptionalAttrDict(attrs) || parser.parseColonType(input) ||
      parser.parseArrow() || parser.parseType(result));
}

/// What is out of range stays as it is, for the verifier to report.
static void countFromStart(MutableArrayRef<int64_t> dims, Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    for (int64_t &dim : dims)
      if (dim < 0 && dim >= -tensor.getRank())
        dim += tensor.getRank();
}

ParseResult nn::parseReducedDims(OpAsmParser &parser, DenseI64ArrayAttr &dims,
                                 NamedAttrList &attrs, Type &input,
                                 Type &result) {
  SmallVector<int64_t> values;
  if (parseDims(parser, values, attrs, input, result))
    return failure();
  countFromStart(values, input);
  llvm::sort(values);
  dims = parser.getBuilder().getDenseI64ArrayAttr(values);
  return success();
}

ParseResult nn::parseMappedDims(OpAsmParser &parser, DenseI64ArrayAttr &dims,
                                NamedAttrList &attrs, Type &input,
                                Type &result) {
  SmallVector<int64_t> values;
  if (parseDims(parser, values, attrs, input, result))
    return failure();
  countFromStart(values, result);
  dims = parser.getBuilder().getDenseI64ArrayAttr(values);
  return success();
}

void nn::printMappedDims(OpAsmPrinter &printer, Operation *op,
                         DenseI64ArrayAttr dims, DictionaryAttr, Type input,
                         Type result) {
  printer << "dims = [";
  llvm::interleaveComma(dims.asArrayRef(), printer);
  printer << ']';
  printer.printOptionalAttrDict(op->getDiscardableAttrDictionary().getValue());
  printer << " : " << input << " -> " << result;
}
