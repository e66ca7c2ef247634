//===- DequantizeOp.cpp - dequantize --------------------------------------===//
//
// Quantization.h says how a group lies in its words.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Quantized.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::nn;
using format::GroupHeader;
using format::kGroupSize;

static InFlightDiagnostic refuseFormat(Location loc, Attribute name) {
  InFlightDiagnostic error = emitError(loc);
  error << name << " is no quantized format; these are: ";
  llvm::interleaveComma(format::kQuantizations, error, [&](const auto &info) {
    error << StringRef(info.name);
  });
  return error;
}

const format::QuantizationInfo *nn::getQuantization(func::FuncOp function,
                                                    unsigned argument) {
  auto name =
      function.getArgAttrOfType<StringAttr>(argument, kQuantizedAttrName);
  return name ? format::findQuantization(name.getValue()) : nullptr;
}

LogicalResult nn::verifyQuantized(func::FuncOp function, unsigned argument,
                                  NamedAttribute attr) {
  const format::QuantizationInfo *info = getQuantization(function, argument);
  if (!info && attr.getName() == kQuantizedAttrName)
    return refuseFormat(function.getLoc(), attr.getValue());
  auto type = dyn_cast<RankedTensorType>(function.getArgumentTypes()[argument]);
  bool hasFloats =
      type && type.getRank() >= 2 &&
      isa<Float16Type, BFloat16Type, Float32Type>(type.getElementType());
  bool hasGroups = info && type && type.getRank() >= 3 &&
                   type.getElementType().isSignlessInteger(16) &&
                   type.getShape().back() == info->getWords();
  if (getRole(function, argument) == ArgumentRole::Parameter &&
      function.getArgAttr(argument, kQuantizedAttrName) &&
      (hasFloats || hasGroups))
    return success();
  return function.emitError()
         << "argument " << argument << " has " << attr.getName()
         << ", so it must be a quantized parameter of f32, f16 or bf16 with "
            "two or more dimensions";
}

LogicalResult DequantizeOp::verify() {
  const format::QuantizationInfo *info = format::findQuantization(getFormat());
  if (!info)
    return refuseFormat(getLoc(), getFormatAttr());
  Shape shape = getShape(getInput());
  if (shape.size() < 2 || shape.back() != info->getWords())
    return emitOpError() << "expects groups of " << info->getWords()
                         << " words, but the input's shape is "
                         << formatShape(shape);
  shape.pop_back();
  shape.back() *= kGroupSize;
  return verifyShape(*this, "result", getResult(), shape);
}

ShardingRule DequantizeOp::getShardingRule() {
  ShardingRule rule;
  Shape shape = getShape(getInput());
  TensorFactors input = rule.addFactors(ArrayRef(shape).drop_back());
  TensorFactors result = input;
  input.push_back({rule.addFactor(shape.back(), FactorKind::Whole)});
  result.back().push_back(rule.addFactor(kGroupSize, FactorKind::Whole));
  rule.operands = {input};
  rule.results = {result};
  return rule;
}

namespace {
/// Builds tensors of i32 or f32 that have an element for each weight, in the
/// shape [..., groups, 32].
class GroupReader {
public:
  GroupReader(TensorBuilder &builder, Value words)
      : builder(builder), words(words), groups(getShape(words)) {
    groups.pop_back();
  }

  /// The fields of `bits` bits that start at `firstWord`.
  Value readPlane(int firstWord, int bits) {
    int numWords = kGroupSize * bits / 16;
    Value plane = builder.reshape(readWords(firstWord, numWords),
                                  withGroups({numWords / 2, 2}));
    auto dims = llvm::to_vector(llvm::seq<int64_t>(groups.size() + 1));
    dims.push_back(groups.size() + 2);
    plane = builder.broadcast(plane, dims,
                              withGroups({numWords / 2, 16 / bits, 2}));
    Value shifts = multiply(getPositions(groups.size() + 1, plane), bits);
    Value fields = arith::ShRUIOp::create(builder, plane, shifts);
    return builder.reshape(keepBits(fields, bits), withGroups({kGroupSize}));
  }

  Value readWord(int index) {
    return builder.broadcast(builder.reshape(readWords(index, 1), groups),
                             llvm::to_vector(llvm::seq<int64_t>(groups.size())),
                             withGroups({kGroupSize}));
  }

  Value readHalf(int index) {
    Value word = readWord(index);
    word = arith::TruncIOp::create(builder, typeOf(word, builder.getI16Type()),
                                   word);
    return builder.widen(arith::BitcastOp::create(
        builder, typeOf(word, builder.getF16Type()), word));
  }

  /// The word's signed low byte for the first 16 weights, and then its high
  /// one.
  Value readSignedBytes(int index) {
    Value word = readWord(index);
    Value isFirst = builder.less(getPositions(groups.size(), word),
                                 fill(word, kGroupSize / 2));
    Value low = multiply(word, 1 << 24), high = multiply(word, 1 << 16);
    Value top = builder.select(isFirst, low, high);
    return arith::ShRSIOp::create(builder, top, fill(top, 24));
  }

  Value fill(Value like, int value) {
    return builder.fill(like.getType(), builder.getI32IntegerAttr(value));
  }
  Value multiply(Value input, int factor) {
    return builder.mul(input, fill(input, factor));
  }
  Value keepBits(Value input, int bits) {
    return arith::AndIOp::create(builder, input, fill(input, (1 << bits) - 1));
  }
  Value toFloat(Value input) {
    return builder.convert(input, builder.getF32Type());
  }

private:
  static Type typeOf(Value like, Type element) {
    return getTensorType(getShape(like), element);
  }

  Shape withGroups(ArrayRef<Size> inner) const {
    Shape shape = groups;
    llvm::append_range(shape, inner);
    return shape;
  }

  Value readWords(int first, int count) {
    Value some = builder.slice(words, groups.size(), first, count);
    return arith::ExtUIOp::create(builder, typeOf(some, builder.getI32Type()),
                                  some);
  }

  Value getPositions(unsigned dim, Value like) {
    return arith::TruncIOp::create(builder, like.getType(),
                                   builder.positions(dim, like));
  }

  TensorBuilder &builder;
  Value words;
  Shape groups;
};
} // namespace

SmallVector<Value> DequantizeOp::decompose(TensorBuilder &builder) {
  const format::QuantizationInfo &info = *format::findQuantization(getFormat());
  GroupReader reader(builder, getInput());
  int lowBits = info.getLowBits(), header = info.getIntegerWords();
  Value integers = reader.readPlane(0, lowBits);
  if (info.bits > lowBits) {
    Value high =
        reader.readPlane(kGroupSize * lowBits / 16, info.bits - lowBits);
    integers = builder.add(integers, reader.multiply(high, 1 << lowBits));
  }
  integers = builder.sub(integers, reader.fill(integers, info.getZero()));

  Value scales = reader.readHalf(header), offsets;
  if (info.header == GroupHeader::TwoScales) {
    scales =
        builder.mul(scales, reader.toFloat(reader.readSignedBytes(header + 1)));
  } else if (info.header == GroupHeader::ScaleAndOffset) {
    Value bytes = reader.readWord(header + 2);
    scales = builder.mul(scales, reader.toFloat(reader.keepBits(bytes, 8)));
    bytes = arith::ShRUIOp::create(builder, bytes, reader.fill(bytes, 8));
    offsets = reader.toFloat(bytes);
    offsets = builder.mul(offsets, reader.readHalf(header + 1));
  }
  Value weights = builder.mul(scales, reader.toFloat(integers));
  if (offsets)
    weights = builder.sub(weights, offsets);
  weights = builder.convert(weights, getElementTypeOrSelf(getResult()));
  return {builder.reshape(weights, getShape(getResult()))};
}
