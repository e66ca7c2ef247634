//===- Differentiate.cpp - Reverse-mode differentiation -------------------===//

#include "ElementwiseGradients.h"
#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"

namespace shardc::nn {
#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "shardc/Dialect/NN/Transforms/Passes.h.inc"
} // namespace shardc::nn

using namespace shardc;
using namespace shardc::nn;

static bool isFloat(Value value) {
  return isa<FloatType>(getElementTypeOrSelf(value));
}

namespace {
class Differentiator {
public:
  Differentiator(Block &body, ArrayRef<BlockArgument> sources)
      : body(body), sources(sources), active(llvm::from_range, sources) {}

  FailureOr<SmallVector<Value>> run(ValueRange seeds) {
    findActiveValues();
    Operation *terminator = body.getTerminator();
    auto forward =
        llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
    for (auto [result, seed] : llvm::zip(terminator->getOperands(), seeds))
      if (TensorBuilder builder(result.getLoc(), terminator); seed)
        accumulate(builder, result, seed);
    for (Operation *op : llvm::reverse(forward))
      if (failed(propagateBack(op)))
        return failure();
    return SmallVector<Value>(
        llvm::map_range(sources, [&](BlockArgument source) {
          Value gradient = gradients.lookup(source);
          return gradient ? gradient
                          : TensorBuilder(source.getLoc(), terminator)
                                .zeros(source.getType());
        }));
  }

private:
  bool readsActiveValue(Operation *op) const {
    return !isa<DetachOp>(op) && llvm::any_of(op->getOperands(), [&](Value v) {
      return active.contains(v);
    });
  }

  /// Finds the floats that depend on a source. On the way it opens up the
  /// composites among them that have no gradient of their own.
  void findActiveValues() {
    for (auto next = body.begin(); next != body.end();) {
      Operation *op = &*next++;
      if (!readsActiveValue(op))
        continue;
      auto composite = dyn_cast<CompositeOpInterface>(op);
      if (!composite || isa<DifferentiableOpInterface>(op)) {
        active.insert_range(llvm::make_filter_range(op->getResults(), isFloat));
        continue;
      }
      TensorBuilder builder(op->getLoc(), &body, next);
      op->replaceAllUsesWith(composite.decompose(builder));
      next = std::next(op->getIterator());
      op->erase();
    }
  }

  LogicalResult propagateBack(Operation *op) {
    auto incoming = llvm::map_to_vector(
        op->getResults(), [&](Value value) { return gradients.lookup(value); });
    if (!readsActiveValue(op) || llvm::all_of(incoming, std::logical_not()))
      return success();

    TensorBuilder builder(op->getLoc(), body.getTerminator());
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

  void accumulate(TensorBuilder &builder, Value value, Value gradient) {
    Value &sum = gradients[value];
    sum = sum ? builder.add(sum, gradient) : gradient;
  }

  Block &body;
  ArrayRef<BlockArgument> sources;
  DenseSet<Value> active;
  DenseMap<Value, Value> gradients;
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
                            ValueRange gradients) {
  Block &body = function.front();
  Operation *terminator = body.getTerminator();
  SmallVector<DictionaryAttr> argumentAttrs, resultAttrs;
  function.getAllArgAttrs(argumentAttrs);
  function.getAllResultAttrs(resultAttrs);
  terminator->insertOperands(terminator->getNumOperands(), gradients);
  Builder builder(function);
  for (BlockArgument source : sources) {
    resultAttrs.push_back(builder.getDictionaryAttr(builder.getNamedAttr(
        kGradientOfAttrName,
        builder.getI64IntegerAttr(source.getArgNumber()))));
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
  FailureOr<SmallVector<Value>> gradients =
      buildGradients(function.front(), sources, one);
  if (succeeded(gradients))
    returnGradients(function, sources, *gradients);
  return gradients;
}

namespace {
struct DifferentiatePass : nn::impl::DifferentiatePassBase<DifferentiatePass> {
  void runOnOperation() override {
    if (failed(verifyProgram(getOperation())))
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (failed(differentiate(function)))
        return signalPassFailure();
    getOperation().walk([](DetachOp detach) {
      detach.replaceAllUsesWith(detach.getInput());
      detach.erase();
    });
  }
};
} // namespace
