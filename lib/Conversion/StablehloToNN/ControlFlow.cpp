//===- ControlFlow.cpp - Loops, branches and maps -------------------------===//

#include "../Common/Gradients.h"
#include "Converters.h"
#include "shardc/Dialect/NN/IR/Barriers.h"

#include "llvm/ADT/ScopeExit.h"

using namespace shardc;
using namespace shardc::nn;
using namespace shardc::stablehlo;

//===----------------------------------------------------------------------===//
// stablehlo.while
//===----------------------------------------------------------------------===//

static void requireKnownCount(bool condition) {
  require(condition, "a loop must have a known trip count: a counter that goes "
                     "in fixed steps to a constant or a tensor's size");
}

/// Skips conversions to the same type, which JAX leaves where a type was weak.
static Value skipCopies(Value value) {
  // The bound guards against a cycle, which nothing has ruled out yet.
  for (int count = 0; count < 8; ++count) {
    Operation *op = findProducer(value, "stablehlo.convert", 1);
    if (!op || op->getOperand(0).getType() != value.getType())
      break;
    value = op->getOperand(0);
  }
  return value;
}

namespace {
/// Converts `while (counter < limit) { ...; counter += step; }`, where the
/// comparison may be any that ends the loop.
class WhileConverter {
public:
  WhileConverter(SourceOp &op, HloBuilder &b)
      : op(op), b(b), condition(op.getBody(0)), body(op.getBody(1)) {
    size_t count = op.getOperands().size();
    require(condition.getNumArguments() == count &&
                body.getNumArguments() == count &&
                body.back().getNumOperands() == count &&
                condition.back().getNumOperands() == 1,
            "the loop's regions must take its operands, and return a condition "
            "and their next values");
    for (unsigned index : llvm::seq(count))
      if (getNext(index) != body.getArgument(index))
        changing.push_back(index);
  }

  Values convert() {
    matchCounter();
    // The condition on the initial values is dead code, but holds the limit.
    op.inlineRegion(0, op.getOperands(), b);
    bool isUnsigned = op.isUnsigned(counter);
    Size first = getScalar(op[counter], isUnsigned);
    Size limit = getScalar(op.lookup(bound), isUnsigned);

    // What does not change is used from outside, where its sizes are known.
    Values values(op.getOperands());
    auto loop = ForOp::create(b, Size(), pickChanging(values));
    setChanging(values, loop.getCarried());
    HloBuilder inner(b.getLoc(), loop.getBody(), loop.getBody()->end());
    YieldOp::create(inner, pickChanging(op.inlineRegion(1, values, inner)));

    // An unsigned counter also goes down by adding what wraps around.
    bool mayWrap = direction == "NE" || isBelowLimit() == countsDown;
    Size step = getScalar(op.lookup(increment), isUnsigned && !mayWrap) *
                (countsDown ? -1 : 1);
    requireKnownCount(step.isConstant());
    Size trips = countTrips(limit - first, step.getConstantTerm());
    loop.setTripsAttr(SizeAttr::get(b.getContext(), trips));
    setChanging(values, loop.getResults());
    values[counter] = buildLast(first, limit, first + trips * step);
    return values;
  }

private:
  Value getNext(unsigned index) {
    return skipCopies(body.back().getOperand(index));
  }

  Values pickChanging(const Values &all) const {
    return llvm::map_to_vector<2>(changing, [&](unsigned i) { return all[i]; });
  }

  void setChanging(Values &all, ValueRange values) const {
    for (auto [index, value] : llvm::zip_equal(changing, values))
      all[index] = value;
  }

  /// Whether `value`, in `block`, is the same on every trip.
  bool isInvariant(Value value, Block &block) const {
    llvm::SetVector<Value> sources;
    sources.insert(value);
    for (size_t next = 0; next < sources.size(); ++next) {
      Value source = sources[next];
      if (source.getParentBlock() != &block)
        continue;
      Operation *producer = source.getDefiningOp();
      if (producer ? producer->getNumRegions() > 0
                   : llvm::is_contained(
                         changing, cast<BlockArgument>(source).getArgNumber()))
        return false;
      if (producer)
        sources.insert_range(producer->getOperands());
    }
    return true;
  }

  void matchCounter() {
    Operation *compare =
        findProducer(condition.back().getOperand(0), "stablehlo.compare", 2);
    requireKnownCount(compare);
    isMirrored = isInvariant(compare->getOperand(0), condition);
    bound = compare->getOperand(isMirrored ? 0 : 1);
    direction = SourceOp::findKeyword(compare, "comparison_direction");
    auto argument = dyn_cast<BlockArgument>(
        skipCopies(compare->getOperand(isMirrored ? 1 : 0)));
    requireKnownCount(argument && argument.getOwner() == &condition &&
                      isInvariant(bound, condition));
    counter = argument.getArgNumber();

    Operation *update = findProducer(getNext(counter), "stablehlo.subtract", 2);
    countsDown = update != nullptr;
    if (!update)
      update = findProducer(getNext(counter), "stablehlo.add", 2);
    requireKnownCount(update);
    Value current = update->getOperand(0);
    increment = update->getOperand(1);
    if (!countsDown && isInvariant(current, body))
      std::swap(current, increment);
    requireKnownCount(skipCopies(current) == body.getArgument(counter) &&
                      isInvariant(increment, body));
  }

  bool isBelowLimit() const { return direction.starts_with("L") != isMirrored; }

  Size getScalar(Value value, bool isUnsigned) const {
    requireKnownCount(value && getRank(value) == 0 &&
                      getElementWidth(value) > 1);
    std::optional<Shape> sizes = op.findSizes(value, isUnsigned);
    requireKnownCount(sizes.has_value());
    return sizes->front();
  }

  /// `distance` is from the counter's first value to the limit.
  Size countTrips(Size distance, int64_t step) const {
    requireKnownCount(step != 0 && direction != "EQ");
    if (step < 0)
      distance *= -1;
    int64_t stride = std::abs(step);
    Interval range = op.getBounds(distance);
    if (direction == "NE") {
      std::optional<Size> trips = distance.divideExactly(stride);
      requireKnownCount(trips && range.min >= 0);
      return *trips;
    }
    requireKnownCount(isBelowLimit() == (step > 0));
    Size trips = Size::floorDiv(
        distance + (direction.ends_with("E") ? stride : stride - 1), stride);
    return range.min >= 0 ? trips : Size::max(trips, 0);
  }

  /// The counter after the loop. The count is wrong if it wraps on the way.
  Value buildLast(const Size &first, const Size &limit,
                  const Size &last) const {
    unsigned width = getElementWidth(op[counter]);
    Interval allowed{llvm::minIntN(width), llvm::maxIntN(width)};
    if (op.isUnsigned(counter))
      allowed = {0, llvm::maxIntN(std::min(width + 1, 64U))};
    for (const Size &value : {first, limit, last}) {
      Interval range = op.getBounds(value);
      requireKnownCount(range.min >= allowed.min && range.max <= allowed.max);
    }
    return b.scalar(last, getElementTypeOrSelf(op[counter]));
  }

  SourceOp &op;
  HloBuilder &b;
  Block &condition, &body;
  /// The operands that the body does not hand on as they are.
  SmallVector<unsigned> changing;
  unsigned counter = 0;
  Value bound, increment;
  StringRef direction;
  /// The limit is the comparison's first operand.
  bool isMirrored = false;
  bool countsDown = false;
};
} // namespace

//===----------------------------------------------------------------------===//
// stablehlo.if and case
//===----------------------------------------------------------------------===//

static Values inlineBranch(SourceOp &op, HloBuilder &b, unsigned region,
                           Value isTaken) {
  SmallVector<std::pair<Value, Value>> guarded;
  if (wantsGradients(b)) {
    for (Value original : getCaptures(op.getOperation()->getRegion(region))) {
      Value value = op.lookup(original);
      if (!value)
        continue;
      op.rebind(original, gateGradient(b, isTaken, value));
      guarded.emplace_back(original, value);
    }
  }
  llvm::scope_exit restore([&] {
    for (auto [original, value] : guarded)
      op.rebind(original, value);
  });
  return op.inlineRegion(region, {}, b);
}

/// No converted op can fail or has an effect, so all branches are computed and
/// `index` selects. An index out of range takes the last.
static Values buildBranches(SourceOp &op, HloBuilder &b, Value index) {
  int64_t last = int64_t{op.getOperation()->getNumRegions()} - 1;
  require(last >= 0, "it needs a branch");
  if (std::optional<Shape> known = op.findSizes(index, /*isUnsigned=*/false);
      known && known->front().isConstant()) {
    int64_t taken = known->front().getConstantTerm();
    return op.inlineRegion(taken >= 0 && taken < last ? taken : last, {}, b);
  }
  Value isLast = arith::CmpIOp::create(b, arith::CmpIPredicate::uge, index,
                                       b.integer(index, last));
  Values results = inlineBranch(op, b, last, isLast);
  for (int64_t region : llvm::seq(last)) {
    Value isTaken = b.equal(index, b.integer(index, region));
    Values own = inlineBranch(op, b, region, isTaken);
    require(
        llvm::equal(ValueRange(own).getTypes(), ValueRange(results).getTypes()),
        "its branches must return the same types");
    for (auto [result, value] : llvm::zip_equal(results, own))
      result = choose(b, isTaken, value, result);
  }
  return results;
}

static Values convertIf(SourceOp &op, HloBuilder &b) {
  require(op[0].getType() == getTensorType({}, b.getI1Type()),
          "its condition must be a tensor<i1>");
  Value isFalse = b.equal(op[0], b.integer(op[0], 0));
  return buildBranches(op, b, b.cast(isFalse, b.getI1Type(), b.getI32Type()));
}

static Values convertCase(SourceOp &op, HloBuilder &b) {
  require(op[0].getType() == getTensorType({}, b.getI32Type()),
          "its index must be a tensor<i32>");
  return buildBranches(op, b, op[0]);
}

/// The operands share an id, which follows that of the block's last barrier.
static Values convertBarrier(SourceOp &op, HloBuilder &b) {
  int64_t id = 1;
  for (Operation &earlier : llvm::reverse(llvm::make_range(
           b.getInsertionBlock()->begin(), b.getInsertionPoint()))) {
    if (auto barrier = dyn_cast<nn::BarrierOp>(earlier)) {
      id += barrier.getId();
      break;
    }
  }
  Values results;
  for (Value operand : op.getOperands())
    results.push_back(
        nn::needsBarrier(operand)
            ? nn::BarrierOp::create(b, operand.getType(), operand, id)
            : operand);
  return results;
}

namespace shardc::stablehlo {
void addControlFlowConverters(ConverterTable &table) {
  constexpr int kVariadic = ConverterTable::kVariadic;
  table.add(
      "stablehlo.while", kVariadic,
      [](SourceOp &op, HloBuilder &b) {
        return WhileConverter(op, b).convert();
      },
      /*numRegions=*/2);
  table.add("stablehlo.if", 1, convertIf, /*numRegions=*/2);
  table.add("stablehlo.case", 1, convertCase, /*numRegions=*/kVariadic);
  table.add(
      "stablehlo.map", kVariadic,
      [](SourceOp &op, HloBuilder &b) {
        int64_t rank = getRank(op[0]);
        require(!op.findAttr("dimensions") ||
                    llvm::equal(op.getInts("dimensions"), llvm::seq(rank)),
                "'dimensions' must list all dimensions in order");
        return op.mapRegion(0, op.getOperands(), b);
      },
      /*numRegions=*/1);
  table.add("stablehlo.optimization_barrier", kVariadic, convertBarrier);
}
} // namespace shardc::stablehlo
