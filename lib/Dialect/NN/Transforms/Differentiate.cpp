//===- Differentiate.cpp - Reverse-mode differentiation -------------------===//
//
// The backward pass is appended to the forward one. A loop's is a second loop,
// which takes the trips in reverse order. See LoopResiduals.cpp for how it gets
// the values of each.
//
//===----------------------------------------------------------------------===//

#include "Checkpoints.h"
#include "LoopResiduals.h"
#include "shardc/Dialect/NN/IR/ElementwiseGradients.h"
#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/Optimizer.h"
#include "shardc/Dialect/NN/IR/Reassociation.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace shardc::nn {
#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "shardc/Dialect/NN/Transforms/Passes.h.inc"
} // namespace shardc::nn

using namespace shardc;
using namespace shardc::nn;

static bool isFloat(Value value) {
  return isa<FloatType>(getElementTypeOrSelf(value));
}

/// Whether the gradient of `op` is better added where it was read, than made
/// as a whole tensor. The updates must then reach every rank, so this leaves
/// out lookups by many indices that come from data, which may be split.
static bool readsFewOrKnownPlaces(GatherOp op) {
  return llvm::all_of(op.getIndices(), [](Value indices) {
    auto isSpread = [](Value value) {
      return multiplyAll(getShape(value)) != 1;
    };
    return llvm::none_of(findSources(indices, isSpread),
                         llvm::IsaPred<BlockArgument>);
  });
}

namespace {
class Differentiator {
public:
  Differentiator(Block &body, ArrayRef<BlockArgument> sources)
      : body(body), sources(sources), active(llvm::from_range, sources) {}

  FailureOr<SmallVector<Value>> run(ValueRange seeds) {
    findActiveValues(body);
    Operation *terminator = body.getTerminator();
    SmallVector<Value> seeded;
    for (auto [result, seed] : llvm::zip(terminator->getOperands(), seeds))
      if (seed)
        seeded.push_back(result);
    needed = findSources(seeded, [&](Value v) { return active.contains(v); });
    if (failed(propagateBack(body, seeds, terminator)))
      return failure();
    return getGradients(ValueRange(sources), terminator);
  }

  /// Whether `run` has found a gradient, and has not just given zeros.
  bool hasGradient(Value source) const { return gradients.contains(source); }

private:
  bool readsActiveValue(Operation *op) const {
    auto isActive = [&](Value value) { return active.contains(value); };
    if (auto custom = dyn_cast<CustomGradientOp>(op))
      return llvm::any_of(custom.getInputs(), isActive);
    return !isa<DetachOp>(op) && llvm::any_of(listInputs(op), isActive);
  }

  /// Finds the floats that depend on a source. On the way it opens up the
  /// composites among them that have no gradient of their own.
  void findActiveValues(Block &block) {
    for (auto next = block.begin(); next != block.end();) {
      Operation *op = &*next++;
      if (!readsActiveValue(op))
        continue;
      if (auto loop = dyn_cast<ForOp>(op)) {
        findActiveValues(loop);
        continue;
      }
      auto composite = dyn_cast<CompositeOpInterface>(op);
      if (!composite || isa<DifferentiableOpInterface>(op)) {
        active.insert_range(llvm::make_filter_range(op->getResults(), isFloat));
        continue;
      }
      TensorBuilder builder(op->getLoc(), &block, next);
      op->replaceAllUsesWith(composite.decompose(builder));
      next = std::next(op->getIterator());
      op->erase();
    }
  }

  void findActiveValues(ForOp loop) {
    auto activateCarries = [&] {
      size_t before = active.size();
      for (const Carry &carry : listCarries(loop))
        if (active.contains(carry.getInitial().get()) ||
            active.contains(carry.getYielded().get()))
          active.insert_range(
              ArrayRef<Value>{carry.getArgument(), carry.getResult()});
      return active.size() != before;
    };
    activateCarries();
    do
      findActiveValues(*loop.getBody());
    while (activateCarries());
  }

  /// Builds the backward pass of `block` in front of `end`.
  LogicalResult propagateBack(Block &block, ValueRange seeds, Operation *end) {
    auto forward =
        llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
    for (auto [result, seed] :
         llvm::zip(block.getTerminator()->getOperands(), seeds))
      if (TensorBuilder builder(result.getLoc(), end);
          seed && active.contains(result))
        accumulate(builder, result, seed);
    for (Operation *op : llvm::reverse(forward)) {
      checkpoints.visit(op, end);
      if (failed(propagateBack(op, end)))
        return failure();
    }
    return success();
  }

  LogicalResult propagateBack(Operation *op, Operation *end) {
    auto incoming = llvm::map_to_vector(
        op->getResults(), [&](Value value) { return gradients.lookup(value); });
    if (!readsActiveValue(op) || llvm::all_of(incoming, std::logical_not()))
      return success();
    if (auto loop = dyn_cast<ForOp>(op))
      return propagateThroughLoop(loop, end);
    if (auto custom = dyn_cast<CustomGradientOp>(op)) {
      inlineBackward(custom, end);
      return success();
    }
    if (op->getNumRegions() != 0 && !isa<DifferentiableOpInterface>(op))
      return op->emitOpError("has no gradient");

    TensorBuilder builder(op->getLoc(), end);
    if (auto gather = dyn_cast<GatherOp>(op);
        gather && op->getBlock() != &body &&
        gradients.contains(gather.getInput()) &&
        readsFewOrKnownPlaces(gather)) {
      Value &sum = gradients[gather.getInput()];
      sum = ScatterOp::create(builder, sum.getType(), gather.getSubscripts(),
                              sum, gather.getIndices(), incoming.front(),
                              builder.getAttr<CombinerAttr>(Combiner::Sum),
                              gather.getLenient());
      return success();
    }

    SmallVector<Value> outgoing;
    if (auto differentiable = dyn_cast<DifferentiableOpInterface>(op))
      outgoing = differentiable.differentiate(builder, incoming);
    else if (op->hasTrait<MovesShards>())
      outgoing = incoming;
    else
      outgoing = differentiateElementwise(builder, op, incoming.front());
    outgoing.resize(op->getNumOperands());

    for (auto [use, gradient] : zip_equal(op->getOpOperands(), outgoing)) {
      if (!active.contains(use.get()))
        continue;
      if (op->hasTrait<MovesShards>() && !incoming[use.getOperandNumber()])
        continue;
      if (!gradient)
        return op->emitOpError()
               << "has no gradient for operand " << use.getOperandNumber();
      accumulate(builder, use.get(), gradient);
    }
    return success();
  }

  void inlineBackward(CustomGradientOp op, Operation *end) {
    IRMapping mapping;
    mapping.map(op.getBody()->getArguments(),
                getGradients(op.getResults(), end));
    TensorBuilder builder(op.getLoc(), end);
    for (Operation &inner : op.getBody()->without_terminator())
      builder.clone(inner, mapping);
    for (auto [input, gradient] : llvm::zip_equal(
             op.getInputs(), op.getBody()->getTerminator()->getOperands()))
      if (active.contains(input))
        accumulate(builder, input, mapping.lookupOrDefault(gradient));
  }

  /// The backward loop carries the gradients of the carries, and the sums of
  /// those of the values from outside. Such a sum starts as what later ops have
  /// added up, so even nested loops update one tensor in place.
  LogicalResult propagateThroughLoop(ForOp loop, Operation *end) {
    SmallVector<Value> results, arguments, initial;
    SmallVector<unsigned> indices;
    for (const Carry &carry : listCarries(loop)) {
      if (!needed.contains(carry.getArgument()))
        continue;
      indices.push_back(carry.index);
      results.push_back(carry.getResult());
      arguments.push_back(carry.getArgument());
      initial.push_back(carry.getInitial().get());
    }
    SmallVector<Value> captured = llvm::filter_to_vector(
        llvm::drop_begin(listInputs(loop), loop.getNumOperands()),
        [&](Value value) { return needed.contains(value); });
    results.append(captured);
    arguments.append(captured);

    SmallVector<Value> before = getGradients(results, end);
    TensorBuilder builder(loop.getLoc(), end);
    auto backward = ForOp::create(builder, loop.getTripCount(), before);
    allowReassociation(backward);
    auto inside = TensorBuilder::atBlockEnd(loop.getLoc(), backward.getBody());
    auto yield = YieldOp::create(inside, backward.getCarried());
    SmallVector<Value> seeds(loop.getNumResults());
    for (auto [index, seed] : llvm::zip_first(indices, backward.getCarried()))
      seeds[index] = seed;
    setGradients(captured, backward.getCarried().take_back(captured.size()));
    if (failed(propagateBack(*loop.getBody(), seeds, yield)))
      return failure();
    yield->setOperands(getGradients(arguments, yield));

    // Gradients that nothing takes would ask for residuals.
    for (Operation &op :
         llvm::make_early_inc_range(llvm::reverse(*backward.getBody())))
      if (isOpTriviallyDead(&op))
        op.erase();
    supplyResiduals(loop, backward);
    setGradients(captured, backward.getResults().take_back(captured.size()));
    for (auto [value, sum] : llvm::zip_first(initial, backward.getResults()))
      if (active.contains(value))
        accumulate(builder, value, sum);
    return success();
  }

  void accumulate(TensorBuilder &builder, Value value, Value gradient) {
    Value &sum = gradients[value];
    sum = sum ? builder.add(sum, gradient) : gradient;
  }

  /// A value without a gradient gets zeros, built in front of `end`.
  SmallVector<Value> getGradients(ValueRange values, Operation *end) const {
    return llvm::map_to_vector(values, [&](Value value) {
      Value gradient = gradients.lookup(value);
      return gradient
                 ? gradient
                 : TensorBuilder(value.getLoc(), end).zeros(value.getType());
    });
  }

  void setGradients(ValueRange values, ValueRange sums) {
    for (auto [value, sum] : llvm::zip_equal(values, sums))
      gradients[value] = sum;
  }

  Block &body;
  ArrayRef<BlockArgument> sources;
  /// The floats that depend on a source, and those of them that a seeded result
  /// depends on.
  DenseSet<Value> active, needed;
  DenseMap<Value, Value> gradients;
  CheckpointRecomputer checkpoints;
};
} // namespace

FailureOr<SmallVector<Value>>
nn::buildGradients(Block &body, ArrayRef<BlockArgument> sources,
                   ValueRange seeds) {
  return Differentiator(body, sources).run(seeds);
}

static LogicalResult verifyRequest(func::FuncOp function,
                                   ArrayRef<BlockArgument> sources) {
  if (isPerRank(function))
    return emitError(function.getLoc(),
                     "a per-rank module cannot be differentiated");
  for (BlockArgument source : sources)
    if (!isFloat(source))
      return emitError(source.getLoc())
             << "'" << getArgumentName(function, source.getArgNumber())
             << "' has no gradient, since its type is " << source.getType();
  ValueRange results = function.front().getTerminator()->getOperands();
  if (results.empty() || !isFloat(results[0]) || getRank(results[0]) != 0)
    return emitError(function.getLoc())
           << "to take gradients, the first result of @" << function.getName()
           << " must be a float scalar";
  return success();
}

static void returnGradients(func::FuncOp function,
                            ArrayRef<BlockArgument> sources,
                            ArrayRef<Value> gradients) {
  Block &body = function.front();
  Operation *terminator = body.getTerminator();
  SmallVector<DictionaryAttr> argumentAttrs, resultAttrs;
  function.getAllArgAttrs(argumentAttrs);
  function.getAllResultAttrs(resultAttrs);
  Builder builder(function);
  for (auto [source, gradient] : llvm::zip_equal(sources, gradients)) {
    if (gradient) {
      terminator->insertOperands(terminator->getNumOperands(), gradient);
      resultAttrs.push_back(builder.getDictionaryAttr(builder.getNamedAttr(
          kGradientOfAttrName,
          builder.getI64IntegerAttr(source.getArgNumber()))));
    }
    NamedAttrList attrs(argumentAttrs[source.getArgNumber()]);
    attrs.erase(kRequiresGradAttrName);
    argumentAttrs[source.getArgNumber()] =
        attrs.getDictionary(function.getContext());
  }
  function.setFunctionType(FunctionType::get(function.getContext(),
                                             body.getArgumentTypes(),
                                             terminator->getOperandTypes()));
  function.setAllArgAttrs(argumentAttrs);
  function.setAllResultAttrs(resultAttrs);
}

static LogicalResult differentiate(func::FuncOp function) {
  SmallVector<BlockArgument> sources;
  for (BlockArgument argument : function.getArguments())
    if (function.getArgAttr(argument.getArgNumber(), kRequiresGradAttrName))
      sources.push_back(argument);
  if (sources.empty())
    return success();
  if (failed(verifyRequest(function, sources)))
    return failure();

  Operation *terminator = function.front().getTerminator();
  Value loss = terminator->getOperand(0);
  Value one =
      TensorBuilder(loss.getLoc(), terminator).fill(loss.getType(), 1.0);
  Differentiator differentiator(function.front(), sources);
  FailureOr<SmallVector<Value>> gradients = differentiator.run(one);
  if (failed(gradients))
    return failure();
  // An optimizer skips such a parameter, where zeros would still decay it.
  for (auto [source, gradient] : llvm::zip_equal(sources, *gradients))
    if (!differentiator.hasGradient(source) &&
        isOptimized(function, source.getArgNumber()))
      gradient = nullptr;
  returnGradients(function, sources, *gradients);
  return success();
}

namespace {
struct DifferentiatePass : nn::impl::DifferentiatePassBase<DifferentiatePass> {
  void runOnOperation() override {
    if (failed(verifyProgram(getOperation())))
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (failed(differentiate(function)))
        return signalPassFailure();
    eraseCheckpointMarkers(getOperation());
    getOperation().walk([](DetachOp detach) {
      // An activation is differentiated when its op is localized.
      if (isa<ExpertsGradOp>(detach->getParentOp()))
        return;
      detach.replaceAllUsesWith(detach.getInput());
      detach.erase();
    });
    getOperation().walk([](CustomGradientOp custom) {
      custom.replaceAllUsesWith(custom.getValues());
      custom.erase();
    });
  }
};
} // namespace
