//===- VerifyProgram.cpp - Checks that a module can be compiled -----------===//

#include "Checkpoints.h"
#include "shardc/Dialect/NN/IR/Dtypes.h"
#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/NN/Transforms/BlockingOps.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"
#include "shardc/Support/SizeLimits.h"
#include "shardc/Support/SizeProof.h"

#include "llvm/ADT/StringSet.h"

namespace shardc::nn {
#define GEN_PASS_DEF_VERIFYPROGRAMPASS
#include "shardc/Dialect/NN/Transforms/Passes.h.inc"
} // namespace shardc::nn

using namespace shardc;
using namespace shardc::nn;

static constexpr int64_t kMaxElements = int64_t{1} << 48;

static ArrayRef<Size> getSizesIn(Attribute attr) {
  if (auto size = dyn_cast<SizeAttr>(attr))
    return size.getValue();
  auto sizes = dyn_cast<SizesAttr>(attr);
  return sizes ? sizes.getSizes() : ArrayRef<Size>();
}

static bool isSupportedOp(Operation *op) {
  return op->hasTrait<MovesShards>() || op->hasTrait<RunsPerRank>() ||
         isa<CheckpointBeginOp, CheckpointEndOp, CustomGradientOp, ForOp>(op) ||
         findShardingRule(op);
}

namespace {
/// Checks the ops and the tensors of one entry point.
class BodyVerifier {
public:
  explicit BodyVerifier(func::FuncOp function)
      : function(function), ranges(getSymbolRanges(function)) {}

  LogicalResult verify() {
    if (!function.getBody().hasOneBlock())
      return emitError(function.getLoc())
             << "function @" << function.getName()
             << " must have a body, and no branches";
    for (BlockArgument argument : function.getArguments())
      if (failed(noteGivenSymbol(argument)))
        return failure();
    for (BlockArgument argument : function.getArguments())
      noteSymbolSources(argument);
    for (BlockArgument argument : function.getArguments())
      if (failed(verifyTensor(
              argument, getArgumentName(function, argument.getArgNumber()))))
        return failure();
    // The ops in a spmd.per_rank have their turn once they are inlined.
    WalkResult result =
        function.front().walk<WalkOrder::PreOrder>([&](Operation *op) {
          if (failed(verifyOp(op)))
            return WalkResult::interrupt();
          return op->hasTrait<OpTrait::IsIsolatedFromAbove>()
                     ? WalkResult::skip()
                     : WalkResult::advance();
        });
    return failure(result.wasInterrupted() ||
                   failed(verifyCheckpoints(function)));
  }

private:
  /// Localization keeps what was proved of the whole program, in a form that
  /// can be too hard to prove again.
  bool mayBeNegative(const Size &size) const {
    Verdict verdict = proveNonNegative(size, ranges);
    return verdict == Verdict::Refuted ||
           (verdict == Verdict::Undecided && !isPerRank(function));
  }

  LogicalResult noteGivenSymbol(BlockArgument argument) {
    StringAttr name = getGivenSymbol(function, argument.getArgNumber());
    if (!name)
      return success();
    if (name.getValue().starts_with(kRankSymbolPrefix) ||
        !boundSymbols.insert(name).second)
      return emitError(argument.getLoc())
             << "symbol '" << name.getValue() << "' already has a value";
    return verifySymbols(argument.getLoc(), Size::symbol(name.getValue()));
  }

  void noteSymbolSources(BlockArgument argument) {
    if (getRole(function, argument.getArgNumber()) != ArgumentRole::Input ||
        !hasKnownShape(argument.getType()))
      return;
    for (const Size &size : getShape(argument))
      if (std::optional<SymbolSource> source = matchSymbolSource(size))
        boundSymbols.insert(source->symbol);
  }

  LogicalResult verifyOp(Operation *op) {
    std::string owner = ("the result of " + op->getName().getStringRef()).str();
    for (Value result : op->getResults())
      if (failed(verifyTensor(result, owner)))
        return failure();

    for (NamedAttribute attr : op->getAttrs())
      for (const Size &size : getSizesIn(attr.getValue()))
        if (failed(verifySymbols(op->getLoc(), size)))
          return failure();
    if (auto slice = dyn_cast<SliceOp>(op);
        slice && (mayBeNegative(slice.getStart().getValue()) ||
                  mayBeNegative(slice.getSlack())))
      return op->emitOpError(
          "may read outside its input, given the ranges of the symbols");
    if (auto loop = dyn_cast<ForOp>(op);
        loop && mayBeNegative(loop.getTripCount()))
      return op->emitOpError("may have a negative number of trips, given the "
                             "ranges of the symbols");
    return success();
  }

  LogicalResult verifyTensor(Value value, StringRef name) {
    Type type = value.getType();
    if (!verifiedTypes.insert(type).second)
      return success();
    auto refuse = [&]() -> InFlightDiagnostic {
      return emitError(value.getLoc()) << name << " has the type " << type;
    };
    if (!isSupportedTensor(type))
      return refuse() << ", but must be a tensor of i1, i8 to i64, f16, bf16, "
                         "f32 or f64, with an #nn.dims size for each '?'";
    if (getRank(value) > kMaxRank)
      return refuse() << ", which has more than " << kMaxRank << " dimensions";
    if (hasTooManyTerms(getShape(type)))
      return refuse() << ", whose dimensions' product has more than "
                      << kMaxTerms << " terms";

    Size elements = 1;
    for (const Size &size : getShape(type)) {
      if (failed(verifySymbols(value.getLoc(), size)))
        return failure();
      if (mayBeNegative(size))
        return refuse() << ", in which " << size.str() << " may be negative";
      // An empty tensor's other dimensions still make strides.
      elements *= std::max<int64_t>(size.getBounds(ranges).max, 1);
    }
    if (elements.getConstantTerm() > kMaxElements)
      return refuse() << ", which may have more than 2^48 elements";
    return success();
  }

  LogicalResult verifySymbols(Location loc, const Size &size) {
    LogicalResult result = success();
    size.forEachSymbol([&](StringRef name) {
      if (failed(result))
        return;
      if (!ranges.contains(name))
        result = emitError(loc)
                 << "symbol '" << name << "' is not in the module's nn.symbols";
      // A rank's symbols follow from whole shapes, which its types do not show.
      else if (!boundSymbols.contains(name) && !isPerRank(function))
        result = emitError(loc)
                 << "symbol '" << name
                 << "' must be the size of a dimension of an input of @"
                 << function.getName()
                 << ", up to a factor and an offset, or an input's nn.symbol";
    });
    return result;
  }

  func::FuncOp function;
  SymbolRanges ranges;
  llvm::StringSet<> boundSymbols;
  DenseSet<Type> verifiedTypes;
};

struct VerifyProgramPass : nn::impl::VerifyProgramPassBase<VerifyProgramPass> {
  void runOnOperation() override;
};
} // namespace

static LogicalResult verifyUniqueNames(func::FuncOp function) {
  llvm::StringSet<> arguments, results;
  for (BlockArgument argument : function.getArguments())
    if (std::string name = getArgumentName(function, argument.getArgNumber());
        !arguments.insert(name).second)
      return emitError(argument.getLoc())
             << "two arguments have the name '" << name << "'";
  for (unsigned result : llvm::seq(function.getNumResults()))
    if (std::string name = getResultName(function, result);
        !results.insert(name).second)
      return emitError(function.getLoc())
             << "two results have the name '" << name << "'";
  return success();
}

static ArgumentRole getRoleOf(BlockArgument argument) {
  return getRole(cast<func::FuncOp>(argument.getOwner()->getParentOp()),
                 argument.getArgNumber());
}

static const format::ElementTypeInfo *getDtypeOf(BlockArgument argument) {
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return findDtype(argument.getType(),
                   function.getArgAttrDict(argument.getArgNumber()));
}

static LogicalResult verifyWeights(func::FuncOp function,
                                   llvm::StringMap<BlockArgument> &weights) {
  for (BlockArgument argument : function.getArguments()) {
    if (getRoleOf(argument) == ArgumentRole::Input)
      continue;
    std::string name = getArgumentName(function, argument.getArgNumber());
    if (!cast<ShapedType>(argument.getType()).hasStaticShape() &&
        !isPerRank(function))
      return emitError(argument.getLoc())
             << "weight '" << name << "' must have a static shape";
    BlockArgument first = weights.try_emplace(name, argument).first->second;
    if (first.getType() != argument.getType() ||
        getDtypeOf(first) != getDtypeOf(argument) ||
        getRoleOf(first) != getRoleOf(argument)) {
      InFlightDiagnostic error =
          emitError(argument.getLoc())
          << "weight '" << name
          << "' must have one type and one role in all entry points";
      error.attachNote(first.getLoc()) << "it is first declared here";
      return error;
    }
  }
  return success();
}

LogicalResult nn::verifyProgram(ModuleOp module) {
  if (module.getBody()->empty())
    return emitError(module.getLoc(), "the module has no public function");
  if (failed(reportBlockingOps(module, isSupportedOp)))
    return failure();
  llvm::StringMap<BlockArgument> weights;
  for (Operation &op : *module.getBody()) {
    auto function = dyn_cast<func::FuncOp>(op);
    if (!function)
      return op.emitOpError("is not supported: a module holds only functions");
    if (failed(BodyVerifier(function).verify()) ||
        failed(verifyUniqueNames(function)) ||
        failed(verifyWeights(function, weights)))
      return failure();
  }
  return success();
}

/// MLIR lets attributes of unknown dialects pass, so a misspelt
/// `spmd.placement` would do nothing without a word.
static void warnOfUnknownAttributes(func::FuncOp function) {
  SmallVector<DictionaryAttr> all;
  function.getAllArgAttrs(all);
  function.getAllResultAttrs(all);
  for (DictionaryAttr attrs : all)
    for (NamedAttribute attr : attrs)
      if (!attr.getNameDialect())
        emitWarning(function.getLoc())
            << "the attribute " << attr.getName() << " is ignored";
}

void VerifyProgramPass::runOnOperation() {
  if (failed(verifyProgram(getOperation())))
    return signalPassFailure();
  getOperation().walk(warnOfUnknownAttributes);
  markAllAnalysesPreserved();
}
