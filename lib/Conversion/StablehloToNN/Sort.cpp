//===- Sort.cpp - sort and top_k ------------------------------------------===//
//
// `nn.sort` takes a key and no comparator. So the comparator is searched for
// the keys that it compares in turn, as in
//
//   f(a) < f(b) || (f(a) == f(b) && g(a) > g(b))
//
// Stable sorts by g and then by f give the order, by which all operands are
// gathered. For any other comparator, an element's key is the number of
// elements that go before it, which takes quadratic time.
//
//===----------------------------------------------------------------------===//

#include "OperandChecks.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"

#include "mlir/IR/Matchers.h"

using namespace shardc;
using namespace shardc::nn;
using namespace shardc::stablehlo;

/// How deep the search goes into a comparator's expressions.
static constexpr unsigned kMaxComparatorDepth = 64;

/// The op that defines `value`, if it has this name and this many operands.
static StringRef getDirection(Operation *compare) {
  return SourceOp::findKeyword(compare, "comparison_direction");
}

static bool isTotalOrder(Operation *compare) {
  return SourceOp::findKeyword(compare, "compare_type") == "TOTALORDER";
}

//===----------------------------------------------------------------------===//
// Comparators
//===----------------------------------------------------------------------===//

namespace {
struct Key {
  /// In the comparator, the key of the left element.
  Value value;
  bool isDescending;
  bool isTotalOrder;
};

class KeyFinder {
public:
  explicit KeyFinder(Block &comparator) : comparator(comparator) {}

  /// The keys, of which the first counts most. None if it has another form.
  SmallVector<Key> findKeys();

private:
  /// Whether `right` is to the right element what `left` is to the left one.
  bool isMirror(Value left, Value right, unsigned depth = 0);
  std::optional<Key> matchOrdering(Value value);
  /// Whether `value` tests `key` of the two elements with `direction`.
  bool isTest(Value value, StringRef direction, const Key &key);
  /// Matches the ordering by one key, and sets `value` to what breaks its ties.
  std::optional<Key> takeKey(Value &value);

  Block &comparator;
  DenseSet<std::pair<Value, Value>> mirrors;
};
} // namespace

bool KeyFinder::isMirror(Value left, Value right, unsigned depth) {
  if (left.getParentBlock() != &comparator ||
      right.getParentBlock() != &comparator)
    return left == right;
  auto leftArgument = dyn_cast<BlockArgument>(left);
  auto rightArgument = dyn_cast<BlockArgument>(right);
  if (leftArgument || rightArgument)
    return leftArgument && rightArgument &&
           leftArgument.getArgNumber() % 2 == 0 &&
           rightArgument.getArgNumber() == leftArgument.getArgNumber() + 1;
  if (mirrors.contains({left, right}))
    return true;

  Operation *leftOp = left.getDefiningOp(), *rightOp = right.getDefiningOp();
  bool matches =
      depth < kMaxComparatorDepth && leftOp->getName() == rightOp->getName() &&
      leftOp->getNumResults() == 1 && leftOp->getNumRegions() == 0 &&
      left.getType() == right.getType() &&
      leftOp->getAttrDictionary() == rightOp->getAttrDictionary() &&
      leftOp->getPropertiesAsAttribute() ==
          rightOp->getPropertiesAsAttribute() &&
      llvm::equal(
          leftOp->getOperands(), rightOp->getOperands(),
          [&](Value a, Value b) { return isMirror(a, b, depth + 1); });
  if (matches)
    mirrors.insert({left, right});
  return matches;
}

std::optional<Key> KeyFinder::matchOrdering(Value value) {
  Operation *compare = findProducer(value, "stablehlo.compare", 2);
  if (!compare)
    return std::nullopt;
  StringRef direction = getDirection(compare);
  if (direction != "LT" && direction != "GT")
    return std::nullopt;
  for (unsigned left : {0, 1})
    if (isMirror(compare->getOperand(left), compare->getOperand(1 - left)))
      return Key{compare->getOperand(left), (direction == "GT") == (left == 0),
                 isTotalOrder(compare)};
  return std::nullopt;
}

bool KeyFinder::isTest(Value value, StringRef direction, const Key &key) {
  Operation *compare = findProducer(value, "stablehlo.compare", 2);
  return compare && getDirection(compare) == direction &&
         isTotalOrder(compare) == key.isTotalOrder &&
         compare->getOperand(0) == key.value &&
         isMirror(key.value, compare->getOperand(1));
}

std::optional<Key> KeyFinder::takeKey(Value &value) {
  if (Operation *either = findProducer(value, "stablehlo.or", 2)) {
    std::optional<Key> key = matchOrdering(either->getOperand(0));
    Operation *both = findProducer(either->getOperand(1), "stablehlo.and", 2);
    if (!key || !both || !isTest(both->getOperand(0), "EQ", *key))
      return std::nullopt;
    value = both->getOperand(1);
    return key;
  }
  if (Operation *select = findProducer(value, "stablehlo.select", 3)) {
    for (unsigned ordering : {1, 2}) {
      std::optional<Key> key = matchOrdering(select->getOperand(ordering));
      if (!key ||
          !isTest(select->getOperand(0), ordering == 1 ? "NE" : "EQ", *key))
        continue;
      value = select->getOperand(3 - ordering);
      return key;
    }
    return std::nullopt;
  }
  return matchOrdering(std::exchange(value, nullptr));
}

SmallVector<Key> KeyFinder::findKeys() {
  SmallVector<Key> keys;
  for (Value rest = comparator.back().getOperand(0); rest;) {
    std::optional<Key> key = takeKey(rest);
    if (!key || key->value.getParentBlock() != &comparator ||
        keys.size() == kMaxComparatorDepth)
      return {};
    keys.push_back(*key);
  }
  return keys;
}

/// JAX compares `isnan(x) ? NaN : x == 0 ? 0 : x` in total order, which is how
/// `nn.sort` orders `x`. Gives `x` for that expression, and else null.
static Value stripCanonicalization(SourceOp &op, Value key) {
  auto isConstant = [&](Value original, auto predicate) {
    APFloat constant(0.0);
    Value converted = op.lookup(original);
    return converted && matchPattern(converted, m_ConstantFloat(&constant)) &&
           predicate(constant);
  };
  auto isZero = [](const APFloat &value) { return value.isZero(); };
  auto isTopNan = [](const APFloat &value) {
    return value.isNaN() && !value.isNegative();
  };
  auto findTest = [](Operation *select, StringRef direction) -> Operation * {
    Operation *test =
        findProducer(select->getOperand(0), "stablehlo.compare", 2);
    return test && getDirection(test) == direction && !isTotalOrder(test)
               ? test
               : nullptr;
  };

  Operation *nans = findProducer(key, "stablehlo.select", 3);
  Operation *zeros =
      nans ? findProducer(nans->getOperand(2), "stablehlo.select", 3) : nullptr;
  if (!zeros)
    return nullptr;
  Value x = zeros->getOperand(2);
  Operation *nanTest = findTest(nans, "NE"), *zeroTest = findTest(zeros, "EQ");
  bool matches = nanTest && zeroTest && nanTest->getOperand(0) == x &&
                 nanTest->getOperand(1) == x && zeroTest->getOperand(0) == x &&
                 isConstant(zeroTest->getOperand(1), isZero) &&
                 isConstant(zeros->getOperand(1), isZero) &&
                 isConstant(nans->getOperand(1), isTopNan);
  return matches ? x : nullptr;
}

/// The tensor that `nn.sort` orders as `key` says. The comparator has just been
/// applied to the operands.
static Value buildKey(SourceOp &op, HloBuilder &b, const Key &key) {
  Type type = getElementTypeOrSelf(key.value);
  bool isTotal = key.isTotalOrder && isa<FloatType>(type);
  Value plain = isTotal ? stripCanonicalization(op, key.value) : nullptr;
  Value tensor = op.lookup(plain ? plain : key.value);
  if (getRank(tensor) == 0)
    tensor = b.broadcast(tensor, {}, getShape(op[0]));
  if (isTotal && !plain)
    return b.toTotalOrder(tensor);
  return type.isUnsignedInteger() ? b.flipSignBit(tensor) : tensor;
}

/// Applies the comparator to each element of `left` and its like in `right`.
static Value compare(SourceOp &op, HloBuilder &b, ValueRange left,
                     ValueRange right) {
  Values arguments;
  for (auto [first, second] : llvm::zip_equal(left, right))
    arguments.append({first, second});
  Values results = op.mapRegion(0, arguments, b);
  require(results.size() == 1 && getElementTypeOrSelf(results[0]).isInteger(1),
          "its comparator must return one bool");
  return results[0];
}

/// For each element, how many the comparator puts before it.
static Value countPredecessors(SourceOp &op, HloBuilder &b, ValueRange operands,
                               int64_t dim) {
  Shape pairs = getShape(op[0]);
  Size length = pairs[dim];
  pairs.push_back(length);
  int64_t last = pairs.size() - 1;
  Ints ownDims = getOtherDims({}, last), otherDims = ownDims;
  otherDims[dim] = last;
  Values own, others;
  for (Value operand : operands) {
    own.push_back(b.broadcast(operand, ownDims, pairs));
    others.push_back(b.broadcastInDim(operand, otherDims, pairs));
  }
  Value isBefore = compare(op, b, others, own);
  return b.reduce(Combiner::Sum,
                  b.cast(isBefore, b.getI1Type(), b.getI64Type()), last);
}

//===----------------------------------------------------------------------===//
// sort
//===----------------------------------------------------------------------===//

static bool isIota(Value original, int64_t dim) {
  Operation *iota = findProducer(original, "stablehlo.iota", 0);
  auto along =
      iota ? iota->getAttrOfType<IntegerAttr>("iota_dimension") : nullptr;
  return along && along.getValue() == dim;
}

/// Sorts the first `count` operands.
static Values buildSort(SourceOp &op, HloBuilder &b, size_t count,
                        int64_t dim) {
  int64_t rank = checkRank(op[0]);
  ArrayRef<Value> operands = op.getOperands().take_front(count);
  require(dim >= -rank && dim < rank,
          "'dimension' is " + Twine(dim) + ", but the rank is " + Twine(rank));
  dim = wrapDim(dim, op[0]);
  for (Value operand : operands)
    requireShape(operand, getShape(op[0]), "an operand");

  // This checks the comparator, and builds every value in it for all elements.
  compare(op, b, operands, operands);
  SmallVector<std::pair<Value, bool>> keys;
  for (const Key &key : KeyFinder(op.getBody(0)).findKeys())
    keys.emplace_back(buildKey(op, b, key), key.isDescending);
  if (keys.empty())
    keys.emplace_back(countPredecessors(op, b, operands, dim), false);

  std::string along = Subscripts::forIndexingEach(rank, dim);
  Type indexType = getTensorType(getShape(op[0]), b.getI64Type());
  Value order, sortedKey;
  for (auto [key, isDescending] : llvm::reverse(keys)) {
    auto sort = SortOp::create(b, key.getType(), indexType,
                               order ? b.gather(along, key, order) : key, dim,
                               isDescending);
    sortedKey = sort.getValues();
    order =
        order ? b.gather(along, order, sort.getIndices()) : sort.getIndices();
  }

  Values results;
  for (auto [index, operand] : llvm::enumerate(operands)) {
    if (operand == keys.front().first)
      results.push_back(sortedKey);
    else if (isIota(op.getOperation()->getOperand(index), dim))
      results.push_back(
          b.cast(order, b.getI64Type(), op.getOperandElementType(index)));
    else
      results.push_back(b.gather(along, operand, order));
  }
  return results;
}

static Values convertSort(SourceOp &op, HloBuilder &b) {
  return buildSort(op, b, op.getOperands().size(),
                   op.findAttr("dimension") ? op.getInt("dimension") : -1);
}

//===----------------------------------------------------------------------===//
// top_k
//===----------------------------------------------------------------------===//

static Values buildTopK(SourceOp &op, HloBuilder &b, const Size &count,
                        bool isSmallest) {
  Shape shape = getShape(op[0]);
  require(checkRank(op[0]) > 0, "its operand cannot be a scalar");
  requireSize(op, count, shape.back(), "'k'");
  shape.back() = count;
  auto recode = [&](Value value) {
    return op.isUnsigned(0) ? b.flipSignBit(value) : value;
  };
  Type element = getElementTypeOrSelf(op[0]);
  auto top = TopKOp::create(b, getTensorType(shape, element),
                            getTensorType(shape, b.getI64Type()), recode(op[0]),
                            static_cast<int64_t>(shape.size() - 1), isSmallest,
                            /*total_order=*/isa<FloatType>(element));
  return {recode(top.getValues()),
          b.cast(top.getIndices(), b.getI64Type(), b.getI32Type())};
}

static Values convertTopK(SourceOp &op, HloBuilder &b) {
  return buildTopK(op, b, op.getInt("k"), /*isSmallest=*/false);
}

static Values convertDynamicTopK(SourceOp &op, HloBuilder &b) {
  return buildTopK(op, b, getSizeList(op, b, 1, 1).front(),
                   /*isSmallest=*/false);
}

static int64_t getEntry(DictionaryAttr attributes, StringRef name) {
  auto entry = attributes.getAs<IntegerAttr>(name);
  std::optional<int64_t> value =
      entry ? entry.getValue().trySExtValue() : std::nullopt;
  require(value && *value >= 0, "'" + name + "' is missing or malformed");
  return *value;
}

/// The exact answer meets any target of recall.
static Values convertApproximateTopK(SourceOp &op, HloBuilder &b) {
  int64_t dim = getEntry(op.getAttr<DictionaryAttr>("mhlo.backend_config"),
                         "reduction_dim");
  require(op.getNumResults() > 0, "it has too few results");
  Values results = buildSort(op, b, op.getNumResults(), dim);
  auto type = cast<RankedTensorType>(op.getOperation()->getResult(0).getType());
  require(dim < type.getRank() && !type.isDynamicDim(dim),
          "the number of elements that it takes must be constant");
  requireSize(op, type.getDimSize(dim), getShape(op[0])[dim], "'top_k'");
  for (Value &result : results)
    result = b.slice(result, dim, 0, type.getDimSize(dim));
  return results;
}

/// Older exports have this in the place of a composite.
static Values convertTopKCall(SourceOp &op, HloBuilder &b) {
  auto attributes = op.getAttr<DictionaryAttr>("mhlo.attributes");

  auto largest = attributes.getAs<BoolAttr>("largest");

  return buildTopK(op, b, getEntry(attributes, "k"),
                   largest && !largest.getValue());
}

namespace shardc::stablehlo {
void addSortConverters(ConverterTable &table) {
  table.add("stablehlo.sort", ConverterTable::kVariadic, convertSort,
            /*numRegions=*/1);
  table.add("chlo.top_k", 1, convertTopK);
  table.add("@ApproxTopK", ConverterTable::kVariadic, convertApproximateTopK,
            /*numRegions=*/1);
  table.add("@mhlo.topk", 1, convertTopKCall);
  table.add("@stablehlo.dynamic_top_k", 2, convertDynamicTopK);
}
} // namespace shardc::stablehlo
