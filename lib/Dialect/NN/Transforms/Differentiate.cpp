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
  explicit Differentiator(func::FuncOp function)
      : function(function), body(function.front()) {
    for (BlockArgument argument : body.getArguments())
      if (function.getArgAttr(argument.getArgNumber(), kRequiresGradAttrName))
        sources.push_back(argument);
  }

  LogicalResult run() {
    if (sources.empty())
      return success();
    if (failed(verifyRequest()))
      return failure();
    findActiveValues();

    Operation *terminator = body.getTerminator();
    auto forward =
        llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
    Value loss = terminator->getOperand(0);
    gradients[loss] =
        TensorBuilder(loss.getLoc(), terminator).fill(loss.getType(), 1.0);
    for (Operation *op : llvm::reverse(forward))
      if (failed(propagateBack(op)))
        return failure();
    returnGradients();
    return success();
  }

private:
  LogicalResult verifyRequest() {
    if (isPerRank(function))
      return emitError(function.getLoc(),
                       "a per-rank module cannot be differentiated");
    for (BlockArgument source : sources)
      if (!isFloat(source))
        return emitError(source.getLoc())
               << "'" << getArgumentName(function, source.getArgNumber())
               << "' has no gradient, since its type is " << source.getType();
    ValueRange results = body.getTerminator()->getOperands();
    if (results.empty() || !isFloat(results[0]) || getRank(results[0]) != 0)
      return emitError(function.getLoc())
             << "to take gradients, the first result of @" << function.getName()
             << " must be a float scalar";
    return success();
  }

  bool readsActiveValue(Operation *op) const {
    return !isa<DetachOp>(op) && llvm::any_of(op->getOperands(), [&](Value v) {
      return active.contains(v);
    });
  }

  /// Finds the floats that depend on a source. On the way it opens up the
  /// composites among them that have no gradient of their own.
  void findActiveValues() {
    active.insert_range(sources);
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
      if (!gradient && op->hasTrait<MovesShards>())
        continue;
      if (!gradient)
        return op->emitOpError()
               << "has no gradient for operand " << use.getOperandNumber();
      Value &sum = gradients[use.get()];
      sum = sum ? builder.add(sum, gradient) : gradient;
    }
    return success();
  }

  void returnGradients() {
    Operation *terminator = body.getTerminator();
    SmallVector<DictionaryAttr> argumentAttrs, resultAttrs;
    function.getAllArgAttrs(argumentAttrs);
    function.getAllResultAttrs(resultAttrs);
    for (BlockArgument source : sources) {
      TensorBuilder builder(source.getLoc(), terminator);
      Value gradient = gradients.lookup(source);
      terminator->insertOperands(terminator->getNumOperands(),
                                 gradient ? gradient
                                          : builder.zeros(source.getType()));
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

  func::FuncOp function;
  Block &body;
  SmallVector<BlockArgument> sources;
  DenseSet<Value> active;
  DenseMap<Value, Value> gradients;
};

struct DifferentiatePass : nn::impl::DifferentiatePassBase<DifferentiatePass> {
  void runOnOperation() override {
    if (failed(verifyProgram(getOperation())))
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (failed(Differentiator(function).run()))
        return signalPassFailure();
    getOperation().walk([](DetachOp detach) {
      detach.replaceAllUsesWith(detach.getInput());
      detach.erase();
    });
  }
};
} // namespace
