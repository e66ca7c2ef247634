//===- Routines.cpp - Builds and checks calls of routines -----------------===//

#include "Routines.h"

#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Support/SizeProof.h"

using namespace shardc;
using namespace shardc::nn;

static bool sorts(Routine routine) {
  return routine == Routine::SortAscending ||
         routine == Routine::SortDescending || routine == Routine::CountingSort;
}

static SmallVector<Type> inferTypes(Routine routine, Value input,
                                    const Size &k) {
  Shape batch = getShape(input);
  Size n = batch.pop_back_val();
  Size m = sorts(routine) ? 1 : batch.pop_back_val();
  auto each = [&](ArrayRef<Size> last, Type elementType = {}) -> Type {
    Shape shape = batch;
    llvm::append_range(shape, last);
    return getTensorType(shape, elementType ? elementType
                                            : getElementTypeOrSelf(input));
  };
  switch (routine) {
  case Routine::SortAscending:
  case Routine::SortDescending:
    return {each(k), each(k, IntegerType::get(input.getContext(), 64))};
  case Routine::Qr:
    return {each({m, k}), each({k, n})};
  case Routine::Svd:
    return {each({m, k}), each(k), each({k, n})};
  case Routine::FullSvd:
    return {each({m, m}), each(k), each({n, n})};
  case Routine::SingularValues:
    return {each(k)};
  case Routine::Eigh:
    return {each(n), each({n, n})};
  case Routine::Eigenvalues:
    return {each(n)};
  case Routine::CountingSort:
    return {each(n), each(n), each(k)};
  }
  llvm_unreachable("unknown routine");
}

SmallVector<Value> nn::callRoutine(TensorBuilder &builder, Routine routine,
                                   Value input, const Size &count) {
  return LibraryCallOp::create(builder, inferTypes(routine, input, count),
                               routine, input)
      .getResults();
}

//===----------------------------------------------------------------------===//
// Verification
//===----------------------------------------------------------------------===//

bool nn::isAtMost(Operation *op, const Size &lhs, const Size &rhs) {
  Verdict verdict = proveNonNegative(rhs - lhs, getSymbolRanges(op));
  return verdict == Verdict::Undecided ? isPerRank(op)
                                       : verdict != Verdict::Refuted;
}

LogicalResult nn::verifyCount(Operation *op, const Size &count,
                              const Size &length) {
  if (!isAtMost(op, count, length))
    return op->emitOpError() << "cannot take " << count.str() << " of "
                             << length.str() << " elements";
  return success();
}

static LogicalResult verifyResultTypes(Operation *op, ArrayRef<Type> expected) {
  if (op->getNumResults() != expected.size())
    return op->emitOpError() << "must have " << expected.size() << " results";
  for (auto [result, type] : zip_equal(op->getResults(), expected))
    if (result.getType() != type)
      return op->emitOpError()
             << "result " << result.getResultNumber() << " has the type "
             << result.getType() << ", but must have " << type;
  return success();
}

static std::optional<Size> getLastSize(Operation *op, unsigned result) {
  if (result >= op->getNumResults() || getRank(op->getResult(result)) == 0)
    return std::nullopt;
  return getShape(op->getResult(result)).back();
}

static LogicalResult verifySort(Operation *op, Routine routine) {
  Value input = op->getOperand(0);
  if (getRank(input) == 0)
    return op->emitOpError("cannot sort a scalar");
  if (routine == Routine::CountingSort) {
    Size count = getLastSize(op, 2).value_or(1);
    if (!getElementTypeOrSelf(input).isInteger(64) || !isAtMost(op, 1, count))
      return op->emitOpError("needs keys of i64, and at least one offset");
    return verifyResultTypes(op, inferTypes(routine, input, count));
  }
  Size length = getShape(input).back();
  Size count = getLastSize(op, 0).value_or(length);
  if (failed(verifyCount(op, count, length)))
    return failure();
  return verifyResultTypes(op, inferTypes(routine, input, count));
}

LogicalResult nn::verifyRoutine(Operation *op, Routine routine) {
  if (sorts(routine))
    return verifySort(op, routine);
  Value input = op->getOperand(0);
  Shape shape = getShape(input);
  if (shape.size() < 2 ||
      !isa<Float32Type, Float64Type>(getElementTypeOrSelf(input)))
    return op->emitOpError()
           << "needs matrices of f32 or f64, but has " << input.getType();
  Size m = shape.end()[-2], n = shape.back();
  if ((routine == Routine::Eigh || routine == Routine::Eigenvalues) && m != n)
    return op->emitOpError()
           << "needs square matrices, but has " << formatShape(shape);

  // The symbols' ranges may let the results spell the minimum in another way.
  Size k = Size::min(m, n);
  bool givesU = routine == Routine::Svd || routine == Routine::FullSvd;
  if (Size given = getLastSize(op, givesU ? 1 : 0).value_or(k);
      isAtMost(op, given, k) && isAtMost(op, k, given))
    k = given;
  return verifyResultTypes(op, inferTypes(routine, input, k));
}

//===----------------------------------------------------------------------===//
// LibraryCallOp
//===----------------------------------------------------------------------===//

ShardingRule nn::getBatchRule(Operation *op, unsigned wholeDims) {
  ShardingRule rule;
  Value input = op->getOperand(0);
  TensorFactors batch =
      rule.addFactors(ArrayRef<Size>(getShape(input)).drop_back(wholeDims));
  auto addTensor = [&](Value value) {
    Shape shape = getShape(value);
    TensorFactors tensor = batch;
    tensor.append(rule.addFactors(ArrayRef(shape).drop_front(batch.size()),
                                  FactorKind::Whole));
    return tensor;
  };
  rule.operands = {addTensor(input)};
  for (Value result : op->getResults())
    rule.results.push_back(addTensor(result));
  return rule;
}

bool LibraryCallOp::isSort() { return sorts(getRoutine()); }

LogicalResult LibraryCallOp::verify() {
  return verifyRoutine(*this, getRoutine());
}

ShardingRule LibraryCallOp::getShardingRule() {
  return getBatchRule(*this, isSort() ? 1 : 2);
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

Value nn::moveDim(TensorBuilder &builder, Value input, unsigned from,
                  unsigned to) {
  if (from == to)
    return input;
  auto dims = llvm::to_vector(llvm::seq<int64_t>(getRank(input)));
  dims.erase(dims.begin() + from);
  dims.insert(dims.begin() + to, from);
  Shape before = getShape(input), after;
  for (int64_t dim : dims)
    after.push_back(before[dim]);
  return TransposeOp::create(
      builder, getTensorType(after, getElementTypeOrSelf(input)), input, dims);
}

Value nn::padDim(TensorBuilder &builder, Value input, unsigned dim,
                 const Size &length, TypedAttr filler) {
  Size extent = getShape(input)[dim];
  if (extent == length)
    return input;
  Value padded = builder.gather(Subscripts::forIndexing(getRank(input), dim),
                                input, builder.iota(length));
  Value isInside = builder.isIndexBelow(builder.positions(dim, padded), extent);
  return builder.select(isInside, padded,
                        builder.fill(padded.getType(), filler));
}

Value nn::joinStack(TensorBuilder &builder, Value stack, unsigned dim) {
  Shape shape = getShape(stack);
  shape[dim + 1] *= shape.front();
  return builder.reshape(moveDim(builder, stack, 0, dim),
                         ArrayRef(shape).drop_front());
}
