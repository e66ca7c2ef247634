//===- Products.cpp - stablehlo.dot_general and its relatives -------------===//

#include "Converters.h"
#include "OperandChecks.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"

using namespace shardc;
using namespace shardc::nn;
using namespace shardc::stablehlo;

Type stablehlo::chooseSumType(SourceOp &op, HloBuilder &b) {
  Type type = op.getResultElementType();
  for (size_t index : {0, 1}) {
    auto own = dyn_cast<FloatType>(op.getOperandElementType(index));
    if (!own || own == type)
      continue;
    if (!isa<FloatType>(type) || own.getWidth() > type.getIntOrFloatBitWidth())
      type = own;
    else if (own.getWidth() == type.getIntOrFloatBitWidth())
      type = b.getF32Type();
  }
  return type.isInteger(1) ? b.getI32Type() : type;
}

namespace {
/// One operand of a product, and the roles of its dimensions.
struct DotOperand {
  Value value;
  Ints batch, contracted;
};
} // namespace

static Value buildDot(SourceOp &op, HloBuilder &b, const DotOperand &first,
                      const DotOperand &second) {
  require(first.batch.size() == second.batch.size() &&
              first.contracted.size() == second.contracted.size(),
          "its operands must have equally many batching and contracting "
          "dimensions");
  auto lhsPaired = llvm::to_vector(
      llvm::concat<const int64_t>(first.batch, first.contracted));
  auto rhsPaired = llvm::to_vector(
      llvm::concat<const int64_t>(second.batch, second.contracted));
  Shape lhsShape = getShape(first.value), rhsShape = getShape(second.value);
  requireDims(lhsPaired, lhsShape.size(), "dot_dimension_numbers");
  requireDims(rhsPaired, rhsShape.size(), "dot_dimension_numbers");

  std::string lhs = Subscripts::kLetters.take_front(lhsShape.size()).str();
  std::string rhs =
      Subscripts::kLetters.substr(lhsShape.size(), rhsShape.size()).str();
  for (auto [left, right] : zip_equal(lhsPaired, rhsPaired)) {
    require(lhsShape[left] == rhsShape[right],
            "it pairs dimensions of the sizes " + lhsShape[left].str() +
                " and " + rhsShape[right].str());
    rhs[right] = lhs[left];
  }
  std::string result;
  for (int64_t dim : first.batch)
    result += lhs[dim];
  for (int64_t dim : getOtherDims(lhsPaired, lhs.size()))
    result += lhs[dim];
  for (int64_t dim : getOtherDims(rhsPaired, rhs.size()))
    result += rhs[dim];

  Type type = chooseSumType(op, b);
  Value left = b.cast(first.value, op.getOperandElementType(0), type);
  Value right = b.cast(second.value, op.getOperandElementType(1), type);
  return b.cast(b.contract(lhs + "," + rhs + "->" + result, left, right), type,
                op.getResultElementType());
}

/// The last two are those that only `chlo.ragged_dot` has.
static constexpr StringRef kDotFields[] = {
    "lhs_batching_dimensions", "lhs_contracting_dimensions",
    "rhs_batching_dimensions", "rhs_contracting_dimensions",
    "lhs_ragged_dimensions",   "rhs_group_dimensions"};

static DotOperand getDotOperand(SourceOp &op, const Fields &fields,
                                size_t index) {
  return {op[index], fields.getInts(kDotFields[2 * index]),
          fields.getInts(kDotFields[2 * index + 1])};
}

static Value convertDotGeneral(SourceOp &op, HloBuilder &b) {
  Fields fields =
      op.getFields("dot_dimension_numbers", ArrayRef(kDotFields).drop_back(2));
  return buildDot(op, b, getDotOperand(op, fields, 0),
                  getDotOperand(op, fields, 1));
}

/// `input` with a new last dimension for the groups, and with zeros wherever an
/// index of `ragged` is not in the group. `sizes` may differ along `outer`.
static Value separateGroups(HloBuilder &b, Value input, int64_t ragged,
                            Value sizes, Ints outer) {
  Shape shape = getShape(input), sizesShape = getShape(sizes);
  if (sizesShape.size() == 1)
    outer.clear();
  require(sizesShape.size() == outer.size() + 1 &&
              llvm::all_of(
                  llvm::seq(outer.size()),
                  [&](size_t i) { return sizesShape[i] == shape[outer[i]]; }),
          "the shape of its group sizes does not fit its operands");
  outer.push_back(shape.size());
  shape.push_back(sizesShape.back());
  Value spread = b.broadcast(input, getOtherDims({}, getRank(input)), shape);
  Value ends = b.scan(Combiner::Sum, sizes, sizesShape.size() - 1);
  Value starts = b.broadcastInDim(b.sub(ends, sizes), outer, shape);
  ends = b.broadcastInDim(ends, outer, shape);
  Value positions = b.positions(ragged, spread);
  Value isBefore = b.less(positions, starts);
  return b.mask(arith::XOrIOp::create(b, isBefore, b.less(positions, ends)),
                spread);
}

/// The group of each of `count` indices. Those past the last group get the
/// number of groups, which to `nn.routed_matmul` is none.
static Value findGroups(HloBuilder &b, Value sizes, const Size &count) {
  Value ends = b.broadcast(b.scan(Combiner::Sum, sizes, 0), {1},
                           {count, getShape(sizes).front()});
  Value isBefore = b.less(b.positions(0, ends), ends);
  Value passed = b.select(isBefore, b.zeros(ends.getType()),
                          b.fill(ends.getType(), Size(1)));
  return b.reduce(Combiner::Sum, passed, {1});
}

/// The ragged products of a mixture of experts and of its gradients, which have
/// one contracted dimension and no batch. Null for any other.
static Value buildRoutedDot(SourceOp &op, HloBuilder &b, DotOperand lhs,
                            DotOperand rhs, int64_t ragged,
                            ArrayRef<int64_t> groupDims) {
  Type type = chooseSumType(op, b);
  bool isOuter = groupDims.empty();
  if (!isa<FloatType>(type) || !lhs.batch.empty() || !rhs.batch.empty() ||
      lhs.contracted.size() != 1 || rhs.contracted.size() != 1 ||
      getRank(lhs.value) != 2 || getRank(rhs.value) != (isOuter ? 2 : 3) ||
      getRank(op[2]) != 1)
    return nullptr;
  Ints order(groupDims);
  order.push_back(rhs.contracted.front());
  requireDims(order, getRank(rhs.value), "ragged_dot_dimension_numbers");
  llvm::append_range(order, getOtherDims(order, getRank(rhs.value)));
  Value left = b.transpose(lhs.value, {ragged, 1 - ragged});
  Value right = b.transpose(rhs.value, order);
  Shape shape = getShape(left), other = getShape(right);
  Size groups = getShape(op[2]).front();
  if (isOuter ? other[0] != shape[0]
              : other[0] != groups || other[1] != shape[1])
    return nullptr;

  // Halves are read as they are, and summed in f32.
  Type given = op.getOperandElementType(0);
  if (!type.isF32() || !isa<FloatType>(given) ||
      given != op.getOperandElementType(1)) {
    left = b.cast(left, given, type);
    right = b.cast(right, op.getOperandElementType(1), type);
  }
  Value ids =
      findGroups(b, b.toIndex(op[2], op.getOperandElementType(2)), shape[0]);
  shape =
      isOuter ? Shape{groups, shape[1], other[1]} : Shape{shape[0], other[2]};
  Value product = RoutedMatmulOp::create(
      b, getTensorType(shape, type),
      isOuter ? GroupedForm::Outer : GroupedForm::Plain, left, right, ids,
      /*lenient=*/true);
  return b.cast(product, type, op.getResultElementType());
}

static Value convertRaggedDot(SourceOp &op, HloBuilder &b) {
  Fields fields = op.getFields("ragged_dot_dimension_numbers", kDotFields);
  DotOperand lhs = getDotOperand(op, fields, 0),
             rhs = getDotOperand(op, fields, 1);
  Ints raggedDims = fields.getInts(kDotFields[4]);
  Ints groupDims = fields.getInts(kDotFields[5]);
  int64_t rank = getRank(lhs.value);
  Ints order = lhs.batch;
  llvm::append_range(order, lhs.contracted);
  requireDims(order, rank, "ragged_dot_dimension_numbers");
  requireDims(raggedDims, rank, kDotFields[4]);
  require(raggedDims.size() == 1 && rank < kMaxRank,
          "it must have one ragged dimension");
  int64_t ragged = raggedDims.front();
  bool isFree = !llvm::is_contained(order, ragged);
  require(groupDims.size() == isFree,
          "it must have a group dimension just if the ragged one is free");
  if (llvm::is_contained(lhs.batch, ragged))
    return buildDot(op, b, lhs, rhs);
  if (Value product = buildRoutedDot(op, b, lhs, rhs, ragged, groupDims))
    return product;

  // Every group is multiplied over the whole ragged dimension, under a mask.
  if (isFree) {
    Ints freeDims = getOtherDims(order, rank);
    order = lhs.batch;
    llvm::append_range(order, freeDims);
  }
  order.erase(llvm::find(order, ragged), order.end());
  lhs.value =
      separateGroups(b, lhs.value, ragged,
                     b.toIndex(op[2], op.getOperandElementType(2)), order);
  if (isFree) {
    lhs.contracted.push_back(rank);
    rhs.contracted.push_back(groupDims.front());
    return buildDot(op, b, lhs, rhs);
  }
  // The groups are the last free dimension of `lhs`, but the result's first.
  Value product = buildDot(op, b, lhs, rhs);
  Ints dims = getOtherDims({}, getRank(product));
  auto *groups = dims.begin() + (rank - lhs.contracted.size());
  std::rotate(dims.begin(), groups, groups + 1);
  return b.transpose(product, dims);
}

namespace shardc::stablehlo {
void addProductConverters(ConverterTable &table) {
  table.add("stablehlo.dot_general", 2, convertDotGeneral);
  table.add("stablehlo.dot", 2, [](SourceOp &op, HloBuilder &b) {
    return buildDot(op, b, {op[0], {}, {int64_t{getRank(op[0])} - 1}},
                    {op[1], {}, {0}});
  });
  table.add("chlo.ragged_dot", 3, convertRaggedDot);
}
} // namespace shardc::stablehlo
