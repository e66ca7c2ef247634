//===- RegionConverter.cpp - Runs the converters over a block -------------===//

#include "RegionConverter.h"

#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/NN/Transforms/BlockingOps.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace shardc;
using namespace shardc::nn;
using namespace shardc::stablehlo;

bool stablehlo::isSourceOp(Operation *op) {
  StringRef dialect = op->getName().getDialectNamespace();
  return dialect == "stablehlo" || dialect == "chlo" || dialect == "sdy";
}

Type stablehlo::convertType(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return nullptr;
  Type converted = tensor.clone(getSignless(tensor.getElementType()));
  return isSupportedTensor(converted) ? converted : nullptr;
}

bool stablehlo::isWellFormed(Region &region) {
  return region.hasOneBlock() && !region.front().empty() &&
         region.front().back().getName().stripDialect() == "return";
}

SmallVector<Value> stablehlo::getCaptures(Region &region) {
  llvm::SetVector<Value> captures;
  getUsedValuesDefinedAbove(region, region, captures);
  return SmallVector<Value>(captures.getArrayRef());
}

//===----------------------------------------------------------------------===//
// Checks
//===----------------------------------------------------------------------===//

static std::string formatType(Type type) {
  std::string text;
  llvm::raw_string_ostream(text) << type;
  return text;
}

static void requireSupported(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    refuse("it has the type " + formatType(type) +
           ", which is no ranked tensor");
  require(tensor.getRank() <= kMaxRank,
          "a tensor has more than " + Twine(kMaxRank) + " dimensions");
  Type element = tensor.getElementType();
  if (!convertType(RankedTensorType::get({}, element)))
    refuse("it has elements of the type " + formatType(element));
}

/// Refuses unless `value` can stand for one of the type `declared`. With
/// `shape`, it holds a scalar of that type for each element of the shape.
static void requireFits(Value value, Type declared, const Twine &role,
                        const Shape *shape = nullptr) {
  requireSupported(declared);
  auto expected = cast<RankedTensorType>(declared);
  auto actual = cast<RankedTensorType>(value.getType());
  auto fitsDim = [](int64_t size, int64_t declaredSize) {
    return size == declaredSize || ShapedType::isDynamic(declaredSize);
  };
  bool fits =
      shape ? expected.getRank() == 0 && getShape(value) == *shape
            : llvm::equal(actual.getShape(), expected.getShape(), fitsDim);
  if (!fits ||
      actual.getElementType() != getSignless(expected.getElementType()))
    refuse(role + " has the type " + formatType(declared) + ", but must be " +
           formatType(shape ? getTensorType({}, actual.getElementType())
                            : actual));
}

static void requireCount(size_t count, int expected, StringRef what) {
  require(expected == ConverterTable::kVariadic || int(count) == expected,
          "the number of its " + what + " must be " + Twine(expected) +
              ", not " + Twine(count));
}

static const ConverterTable::Entry &getConverter(Operation *op) {
  StringRef name = op->getName().getStringRef();
  auto target = op->getAttrOfType<StringAttr>("call_target_name");
  if (name == "stablehlo.custom_call" && target) {
    const auto *entry = ConverterTable::get().find("@" + target.str());
    require(entry, "there is no conversion for '" + target.getValue() + "'");
    return *entry;
  }
  const auto *entry = ConverterTable::get().find(name);
  require(entry, "there is no conversion for it");
  return *entry;
}

namespace {
/// The ops that a builder has added since this was made.
class NewOps {
public:
  explicit NewOps(HloBuilder &b)
      : block(b.getInsertionBlock()), end(b.getInsertionPoint()),
        before(end == block->begin() ? nullptr : &*std::prev(end)) {}

  void requireValid() const {
    std::string message;
    ScopedDiagnosticHandler handler(block->getParentOp()->getContext(),
                                    [&](Diagnostic &diagnostic) {
                                      if (message.empty())
                                        message = diagnostic.str();
                                    });
    for (Operation &op : get())
      if (failed(verify(&op)))
        refuse("its operands, attributes and results do not fit together: " +
               message);
  }

  void erase() const {
    while (!get().empty())
      std::prev(end)->erase();
  }

private:
  llvm::iterator_range<Block::iterator> get() const {
    return {before ? std::next(before->getIterator()) : block->begin(), end};
  }

  Block *block;
  Block::iterator end;
  Operation *before;
};
} // namespace

//===----------------------------------------------------------------------===//
// Conversion
//===----------------------------------------------------------------------===//

static Value spread(HloBuilder &b, Value value, const Shape &shape) {
  return getRank(value) == 0 ? b.broadcast(value, {}, shape) : value;
}

/// Gives the operands of an elementwise op one shape.
static void alignOperands(Operation *op, Values &operands, HloBuilder &b,
                          const Shape *mapped) {
  StringRef name = op->getName().getStringRef();
  bool takesScalars = name == "stablehlo.select" || name == "stablehlo.clamp";
  Shape shape = mapped ? *mapped : getShape(operands[takesScalars ? 1 : 0]);
  for (Value &operand : operands) {
    if (mapped || takesScalars)
      operand = spread(b, operand, shape);
    if (getShape(operand) != shape)
      refuse("its operands have the shapes " + formatShape(shape) + " and " +
             formatShape(getShape(operand)) + ", which must be equal");
  }
}

Values RegionConverter::convert(Operation *op, HloBuilder &b,
                                const std::optional<Shape> &shape) {
  const ConverterTable::Entry &entry = getConverter(op);
  requireCount(op->getNumOperands(), entry.numOperands, "operands");
  requireCount(op->getNumRegions(), entry.numRegions, "regions");
  require(!shape || op->getNumRegions() == 0,
          "in a region on scalars, an op cannot have regions of its own");
  llvm::for_each(op->getOperandTypes(), requireSupported);
  llvm::for_each(op->getResultTypes(), requireSupported);

  Values operands;
  const Shape *mapped = nullptr;
  for (Value original : op->getOperands()) {
    Value operand = operands.emplace_back(lookup(original));
    require(bool(operand), "it uses a value before that is defined");
    require(isSupportedTensor(operand.getType()),
            isa<BlockArgument>(operand) ? "the size of a '?' is not known"
                                        : "");
    if (shape && getRank(operand) != getRank(original))
      mapped = &*shape;
  }

  NewOps built(b);
  if (entry.isElementwise)
    alignOperands(op, operands, b, mapped);
  else
    require(!mapped, "in this region, only elementwise ops are supported");
  SourceOp source(op, operands, *this);
  Values results = entry.convert(source, b);
  built.requireValid();
  source.requireAttrsRead();
  // A body that was only matched has its ops checked too. A branch, which takes
  // no arguments, may be left out because it is for another platform.
  if (op->getNumRegions() > 0 && op->getRegion(0).getNumArguments() > 0) {
    size_t before = numRefused;
    checkRegions(op, b);
    require(numRefused == before, "");
  }
  requireCount(op->getNumResults(), results.size(), "results");
  for (auto [result, declared] : llvm::zip_equal(results, op->getResultTypes()))
    requireFits(result, declared, "a result", mapped);
  return results;
}

static Value buildCast(HloBuilder &b, Type type, ValueRange inputs) {
  if (inputs.size() == 1 && inputs.front().getType() == type)
    return inputs.front();
  return UnrealizedConversionCastOp::create(b, type, inputs).getResult(0);
}

/// The converted type if there is one.
static Type tryConvertType(Type type) {
  Type converted = convertType(type);
  return converted ? converted : type;
}

/// Marks what else would block `op`, inside it.
void RegionConverter::checkRegions(Operation *op, HloBuilder &b) {
  for (Region &region : op->getRegions()) {
    if (!isWellFormed(region) || visited.contains(&region.front()))
      continue;
    NewOps built(b);
    Values arguments;
    for (Type type : region.getArgumentTypes())
      arguments.push_back(buildCast(b, tryConvertType(type), {}));
    convertBlock(region.front(), arguments, b, std::nullopt);
    built.erase();
  }
}

/// Copies `op`, with casts between its types and the converted ones.
void RegionConverter::keep(Operation *op, HloBuilder &b) {
  llvm::SetVector<Value> used(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  IRMapping captured;
  for (Value original : used) {
    Value converted = lookup(original);
    captured.map(original,
                 buildCast(b, original.getType(),
                           converted ? ValueRange(converted) : ValueRange()));
  }
  Operation *copy = b.clone(*op, captured);
  for (auto [original, result] :
       llvm::zip_equal(op->getResults(), copy->getResults()))
    values.map(original,
               buildCast(b, tryConvertType(result.getType()), result));
}

void RegionConverter::convertOrKeep(Operation *op, HloBuilder &b,
                                    const std::optional<Shape> &shape) {
  if (!isSourceOp(op) && !shape)
    return keep(op, b);
  NewOps built(b);
  try {
    OpBuilder::InsertionGuard guard(b);
    values.map(op->getResults(), convert(op, b, shape));
  } catch (const Refusal &refusal) {
    built.erase();
    ++numRefused;
    if (refusal.reason.empty())
      markBlockedByOthers(op);
    else
      markUnsupported(op, refusal.reason);
    checkRegions(op, b);
    keep(op, b);
  }
}

Values RegionConverter::convertBlock(Block &block, ValueRange arguments,
                                     HloBuilder &b,
                                     const std::optional<Shape> &shape) {
  visited.insert(&block);
  // An earlier conversion of the block may have been erased.
  for (Operation &op : block)
    for (Value result : op.getResults())
      values.erase(result);
  values.map(block.getArguments(), arguments);
  for (Operation &op : llvm::drop_end(block)) {
    HloBuilder here(op.getLoc(), b.getInsertionBlock(), b.getInsertionPoint());
    convertOrKeep(&op, here, shape);
  }
  Values results;
  for (Value result : block.back().getOperands())
    results.push_back(lookup(result));
  return results;
}

Values RegionConverter::convertRegion(Block &block, ValueRange arguments,
                                      HloBuilder &b,
                                      const std::optional<Shape> &shape) {
  requireCount(block.getNumArguments(), arguments.size(), "region's arguments");
  for (auto [argument, type] :
       llvm::zip_equal(arguments, block.getArgumentTypes()))
    requireFits(argument, type, "an argument of its region",
                shape ? &*shape : nullptr);
  size_t before = numRefused;
  Values results = convertBlock(block, arguments, b, shape);
  require(numRefused == before, "");
  for (auto [result, type] :
       llvm::zip_equal(results, block.back().getOperandTypes())) {
    require(result && isSupportedTensor(result.getType()),
            "its region must return tensors with known shapes");
    if (shape) {
      result = spread(b, result, *shape);
      requireFits(result, type, "a result of its region", &*shape);
    }
  }
  return results;
}
