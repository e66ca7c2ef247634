//===- ElementEmitter.cpp - Computes one element of a tensor --------------===//

#include "ElementEmitter.h"
#include "ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace shardc;
using namespace shardc::codegen;

Value ElementEmitter::emit(Value tensor, const Index &position) {
  for (const auto &[known, element] : emitted[tensor])
    if (known == position)
      return element;
  const Storage *storage = builder.findStorage(tensor);
  Value element = storage ? builder.load(*storage, position)
                          : compute(tensor.getDefiningOp(), position);
  emitted[tensor].emplace_back(position, element);
  return element;
}

Value ElementEmitter::compute(Operation *op, const Index &position) {
  auto toInteger = [&](const Index &index) {
    return arith::IndexCastOp::create(builder, builder.getI64Type(),
                                      builder.buildIndex(index));
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::ConstantOp constant) {
        auto splat = cast<SplatElementsAttr>(constant.getValue());
        return buildScalar(builder, splat.getSplatValue<TypedAttr>());
      })
      .Case(
          [&](nn::SizeOp size) { return toInteger(size.getSize().getValue()); })
      .Case([&](nn::IotaOp) { return toInteger(position); })
      .Case([&](nn::ConcatOp concat) {
        ConcatSource source = locateInConcat(builder.space, concat, position);
        return emitConcat(concat, position, source.coordinate, source.pieces);
      })
      .Case([&](nn::GatherOp gather) { return emitGather(gather, position); })
      .Case([&](nn::CheckIndexOp check) {
        Value index = emit(check.getInput(), position);
        builder.require(
            check, builder.buildIsBelow(index, check.getBound().getValue()));
        return index;
      })
      .Default([&](Operation *) {
        SmallVector<Value, 3> operands;
        for (OpOperand &use : op->getOpOperands())
          operands.push_back(emitOperand(use, position));
        return isElementwise(op) ? buildScalarOp(builder, op, operands)
                                 : operands.front();
      });
}

Value ElementEmitter::emitOperand(OpOperand &use, const Index &position) {
  // Only code that never runs can ask for an element of an empty tensor.
  if (!preservesPositions(use) && getNumElements(use.get()) == 0)
    return emitZero(use.get().getType());
  return emit(use.get(), getOperandPosition(builder.space, use, position));
}

/// Searches for the piece by bisection.
Value ElementEmitter::emitConcat(nn::ConcatOp op, const Index &position,
                                 const Index &coordinate,
                                 ArrayRef<ConcatSource::Piece> pieces) {
  if (pieces.empty())
    return emitZero(op.getType());
  if (pieces.size() == 1)
    return emitOperand(*pieces.front().use, position);

  size_t middle = pieces.size() / 2;
  Value at = builder.buildIndex(coordinate);
  Value isInFront =
      arith::CmpIOp::create(builder, arith::CmpIPredicate::slt, at,
                            builder.buildSize(pieces[middle].start));
  auto search = [&](ArrayRef<ConcatSource::Piece> half) {
    return [&, half](ElementEmitter &branch) {
      return branch.emitConcat(op, position, coordinate, half);
    };
  };
  return emitIf(isInFront, op.getType(), search(pieces.take_front(middle)),
                search(pieces.drop_front(middle)));
}

Value ElementEmitter::emitGather(nn::GatherOp op, const Index &position) {
  SmallVector<Value> indices;
  for (OpOperand &use : op.getIndicesMutable())
    indices.push_back(emitOperand(use, position));
  if (getNumElements(op.getInput()) == 0)
    return emitZero(op.getType());

  IndexedOffset indexed = applyIndices(builder, op, indices);
  Index source =
      getOperandPosition(builder.space, op.getInputMutable(), position) +
      indexed.offset;
  return emitIf(
      indexed.isInRange, op.getType(),
      [&](ElementEmitter &branch) {
        return branch.emit(op.getInput(), source);
      },
      [&](ElementEmitter &branch) { return branch.emitZero(op.getType()); });
}

Value ElementEmitter::emitIf(Value condition, Type type, BranchBuilder ifTrue,
                             BranchBuilder ifFalse) {
  auto ifOp = scf::IfOp::create(builder, getRegisterType(type), condition,
                                /*withElseRegion=*/true);
  for (auto [block, build] : {std::pair(ifOp.thenBlock(), ifTrue),
                              std::pair(ifOp.elseBlock(), ifFalse)}) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(block);
    ElementEmitter branch = *this;
    scf::YieldOp::create(builder, build(branch));
  }
  return ifOp.getResult(0);
}

Value ElementEmitter::emitZero(Type tensorType) {
  return buildScalar(builder, builder.getZeroAttr(getRegisterType(tensorType)));
}

IndexedOffset codegen::applyIndices(KernelBuilder &builder, Operation *op,
                                    ValueRange indices) {
  Shape shape = nn::getShape(op->getOperand(0));
  Coordinates coordinates(shape.size());
  Value isInRange = buildScalar(builder, builder.getBoolAttr(true));
  for (auto [dim, index] : llvm::zip_equal(getIndexedDims(op), indices)) {
    isInRange = builder.createOrFold<arith::AndIOp>(
        builder.buildIsBelow(index, shape[dim]), isInRange);
    Variable variable = builder.space.addVariable(shape[dim]);
    builder.bind(variable, arith::IndexCastOp::create(
                               builder, builder.getIndexType(), index));
    coordinates[dim] = variable;
  }
  return {linearize(coordinates, shape), isInRange};
}
