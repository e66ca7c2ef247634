//===- ApplyOptimizer.cpp - Turns gradients into updates ------------------===//
//
// Take a replicated weight w, whose gradient g is placed as [8<dp:2>], with SGD
// and momentum. The result g gives way to these ops, which get their layouts
// here, since propagation has run:
//
//   op                                          layout
//   squares = reduce sum (g * g)                [] sum<dp:2>
//   norm = sqrt(squares + those of the others)  []
//   finite = norm < inf                         []
//   m' = select(finite, 0.9 * m + g, m)         [8<dp:2>], as is the state m
//   w' = select(finite, w - lr * m', w)         [8<dp:2>], but w is [8]
//
// Resharding then adds the collectives of ZeRO: a reduce-scatter of g, an
// all-reduce of one number, and an all-gather of w'. Each select reads the one
// before it, so all of them become one kernel that works in place.
//
//===----------------------------------------------------------------------===//

#include "UpdateRules.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSet.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_APPLYOPTIMIZERPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

static constexpr StringLiteral kOptimizerPrefix = "optimizer.";
/// What PyTorch's `clip_grad_norm_` adds to the norm that it divides by.
static constexpr double kClippingEpsilon = 1e-6;

namespace {
struct TrainedParameter {
  BlockArgument weight;
  std::string name;
  unsigned group;
  Value gradient;
  /// Of the gradient, the state and the update.
  Layout layout;
};

/// Rewrites one entry point. The function's type and attributes are stale until
/// `run` ends.
class StepBuilder : UpdateContext {
public:
  StepBuilder(func::FuncOp function, nn::OptimizerAttr optimizer)
      : function(function), optimizer(optimizer),
        terminator(function.front().getTerminator()),
        builder(function.getLoc(), terminator) {}

  void run(ArrayRef<TrainedParameter> parameters);

private:
  Value spread(Value perGroup) override;
  Value updateState(StringRef name,
                    function_ref<Value(Value)> compute) override;

  Value buildNorm(ArrayRef<TrainedParameter> parameters);
  void buildScalars(Value norm);
  void updateParameter(UpdateRule &rule, const TrainedParameter &parameter);
  Value selectIfFinite(Value next, Value old);

  Value addArgument(StringRef role, const Twine &name, Type type,
                    const Layout &layout);
  void addResult(StringRef role, const Twine &name, Value value,
                 const Layout &layout);
  void placeNewOps(const Layout &layout);
  void placeNewOps() { placeNewOps(Layout::replicated({})); }

  func::FuncOp function;
  nn::OptimizerAttr optimizer;
  Operation *terminator;
  nn::TensorBuilder builder;
  SmallVector<DictionaryAttr> argumentAttrs, resultAttrs;
  SmallVector<Value> results;
  /// Scalars. The second is null without clipping.
  Value isFinite, clipFactor;
  /// The parameter that is being updated, and the type that that happens in.
  const TrainedParameter *current = nullptr;
  Type updateType;
  DenseMap<std::pair<Value, Type>, Value> convertedVectors;
};
} // namespace

//===----------------------------------------------------------------------===//
// Arguments, results and layouts
//===----------------------------------------------------------------------===//

static DictionaryAttr describeTensor(Builder &builder, StringRef role,
                                     const Twine &name, const Layout &layout) {
  return builder.getDictionaryAttr(
      {{role, builder.getStringAttr(name)},
       {kLayoutAttrName, builder.getAttr<LayoutAttr>(layout)}});
}

Value StepBuilder::addArgument(StringRef role, const Twine &name, Type type,
                               const Layout &layout) {
  argumentAttrs.push_back(
      describeTensor(builder, role, kOptimizerPrefix + name, layout));
  return function.front().addArgument(type, builder.getLoc());
}

void StepBuilder::addResult(StringRef role, const Twine &name, Value value,
                            const Layout &layout) {
  resultAttrs.push_back(describeTensor(builder, role, name, layout));
  results.push_back(value);
}

static void setLayouts(Value result, const Layouts &operands,
                       const Layout &layout) {
  result.getDefiningOp()->setAttr(
      kShardingAttrName,
      ShardingAttr::get(result.getContext(), operands, {layout}));
}

/// Gives layouts to the ops that have been built since the last that has some.
/// Tensors of the shape of `layout` get it, and all others are replicated.
void StepBuilder::placeNewOps(const Layout &layout) {
  Shape placedShape = layout.getShape();
  auto place = [&](Value value) {
    Shape shape = nn::getShape(value);
    return shape == placedShape ? layout : Layout::replicated(shape);
  };
  for (Operation *op = terminator->getPrevNode(); op && !getSharding(op);
       op = op->getPrevNode())
    setLayouts(op->getResult(0),
               Layouts(llvm::map_range(op->getOperands(), place)),
               place(op->getResult(0)));
}

//===----------------------------------------------------------------------===//
// The norm
//===----------------------------------------------------------------------===//

/// Each rank adds up the squares that it holds. The sums are partial along
/// different axes, and are all made partial along every one of those, so that
/// one collective finishes them and all ranks get the same bits.
Value StepBuilder::buildNorm(ArrayRef<TrainedParameter> parameters) {
  bool needsF64 = llvm::any_of(parameters, [](const TrainedParameter &each) {
    return getElementTypeOrSelf(each.gradient).isF64();
  });
  Type type = needsF64 ? builder.getF64Type() : builder.getF32Type();
  auto sumAlong = [](const Axes &axes) {
    return Layout::replicated({}).withPartial({axes, Combiner::Sum});
  };
  auto accumulate = [&](Value &sum, Value term, const Layout &layout) {
    if (sum)
      setLayouts(term = builder.add(sum, term), Layouts(2, layout), layout);
    sum = term;
  };

  SmallVector<std::pair<Axes, Value>> sums;
  for (const TrainedParameter &parameter : parameters) {
    builder.setLoc(parameter.weight.getLoc());
    Value gradient = builder.convert(parameter.gradient, type);
    Value squares = builder.mul(gradient, gradient);
    placeNewOps(parameter.layout);
    Axes axes = normalize(parameter.layout.getSplitAxes());
    auto dims = llvm::to_vector(llvm::seq<int64_t>(nn::getRank(squares)));
    Value term = builder.reduce(Combiner::Sum, squares, dims);
    if (term != squares)
      setLayouts(term, {parameter.layout}, sumAlong(axes));
    auto *sum = llvm::find_if(
        sums, [&](const auto &each) { return each.first == axes; });
    if (sum == sums.end())
      sum = &sums.emplace_back(axes, nullptr);
    accumulate(sum->second, term, sumAlong(axes));
  }

  builder.setLoc(function.getLoc());
  Axes all = getMesh(function).axes;
  llvm::erase_if(all, [&](const Axis &axis) {
    return llvm::none_of(
        sums, [&](const auto &each) { return overlaps(axis, each.first); });
  });
  Value total;
  for (Value sum : llvm::make_second_range(sums))
    accumulate(total, sum, sumAlong(all));
  return math::SqrtOp::create(builder, total);
}

void StepBuilder::buildScalars(Value norm) {
  auto constant = [&](double value) {
    return builder.fill(norm.getType(), value);
  };
  if (FloatAttr limit = optimizer.getMaxGradNorm()) {
    Value divisor = builder.add(norm, constant(kClippingEpsilon));
    Value ratio = builder.div(constant(limit.getValueAsDouble()), divisor);
    clipFactor = arith::MinimumFOp::create(builder, ratio, constant(1));
  }
  isFinite = builder.less(norm, constant(INFINITY));
  isFinite.getDefiningOp()->setAttr(nn::kCommitsAttrName,
                                    builder.getUnitAttr());
}

//===----------------------------------------------------------------------===//
// Updates
//===----------------------------------------------------------------------===//

Value StepBuilder::selectIfFinite(Value next, Value old) {
  return builder.select(builder.broadcastLeading(isFinite, old), next, old);
}

Value StepBuilder::spread(Value perGroup) {
  placeNewOps(current->layout);
  Value &vector = convertedVectors[{perGroup, updateType}];
  if (!vector)
    vector = isa<FloatType>(getElementTypeOrSelf(perGroup))
                 ? builder.convert(perGroup, updateType)
                 : perGroup;
  Value scalar =
      builder.reshape(builder.slice(vector, 0, current->group, 1), {});
  placeNewOps();
  return builder.broadcastLeading(scalar, current->weight);
}

Value StepBuilder::updateState(StringRef name,
                               function_ref<Value(Value)> compute) {
  std::string path = (name + "." + current->name).str();
  Type type = nn::getTensorType(nn::getShape(current->weight), updateType);
  Value old = addArgument("nn.state", path, type, current->layout);
  Value next = selectIfFinite(compute(old), old);
  addResult(nn::kUpdatesAttrName, kOptimizerPrefix + path, next,
            current->layout);
  return next;
}

void StepBuilder::updateParameter(UpdateRule &rule,
                                  const TrainedParameter &parameter) {
  builder.setLoc(parameter.weight.getLoc());
  Value weight = builder.widen(parameter.weight);
  current = &parameter;
  updateType = getElementTypeOrSelf(weight);
  Value gradient = builder.widen(parameter.gradient);
  if (clipFactor)
    gradient = builder.mul(
        gradient, builder.broadcastLeading(
                      builder.convert(clipFactor, updateType), gradient));

  Value next;
  if (weight == parameter.weight) {
    next = rule.apply(*this, parameter.group, weight, gradient);
  } else {
    // Most updates are below half a unit in the last place of bf16. Keeping
    // what rounding drops is the same as keeping a master copy in f32.
    updateState("residual", [&](Value residual) {
      Value master = rule.apply(*this, parameter.group,
                                builder.add(weight, residual), gradient);
      next = builder.convertLike(master, parameter.weight);
      // An infinite weight has no residual: the difference would be NaN.
      Value rounded = builder.widen(next);
      Value size = math::AbsFOp::create(builder, rounded);
      Value hasResidual =
          builder.less(size, builder.fill(size.getType(), INFINITY));
      Value dropped = builder.sub(master, rounded);
      return builder.select(hasResidual, dropped,
                            builder.zeros(dropped.getType()));
    });
  }
  addResult(nn::kUpdatesAttrName, parameter.name,
            selectIfFinite(next, parameter.weight),
            *getArgumentLayout(function, parameter.weight.getArgNumber()));
  placeNewOps(parameter.layout);
}

static bool isConsumedByOptimizer(func::FuncOp function, unsigned result) {
  std::optional<unsigned> source =
      nn::getDifferentiatedArgument(function, result);
  return source && nn::isOptimized(function, *source);
}

void StepBuilder::run(ArrayRef<TrainedParameter> parameters) {
  function.getAllArgAttrs(argumentAttrs);
  Value norm = buildNorm(parameters);
  buildScalars(norm);

  Shape perGroup{int64_t{nn::countGroups(optimizer)}};
  Layout whole = Layout::replicated(perGroup);
  llvm::StringMap<Value> inputs;
  if (ArrayAttr names = optimizer.getInputs())
    for (StringRef name : names.getAsValueRange<StringAttr>())
      inputs[name] =
          addArgument(nn::kNameAttrName, name,
                      nn::getTensorType(perGroup, builder.getF64Type()), whole);
  Value counts =
      addArgument("nn.state", "step",
                  nn::getTensorType(perGroup, builder.getI64Type()), whole);
  UpdateRule rule(builder, optimizer, std::move(inputs), counts);
  Value nextCounts = selectIfFinite(rule.getNextCounts(), counts);
  placeNewOps();

  for (auto [number, result] : llvm::enumerate(terminator->getOperands())) {
    if (isConsumedByOptimizer(function, number))
      continue;
    resultAttrs.push_back(function.getResultAttrDict(number));
    results.push_back(result);
    if (auto buffer = nn::getUpdatedArgument(function, number)) {
      results.back() = selectIfFinite(result, function.getArgument(*buffer));
      placeNewOps(getResultLayout(function, number)->withPartial({}));
    }
  }
  addResult(nn::kNameAttrName, kOptimizerPrefix + "grad_norm", norm,
            Layout::replicated({}));
  addResult(nn::kUpdatesAttrName, kOptimizerPrefix + "step", nextCounts, whole);
  for (const TrainedParameter &parameter : parameters)
    updateParameter(rule, parameter);

  terminator->setOperands(results);
  function.setFunctionType(builder.getFunctionType(
      function.front().getArgumentTypes(), terminator->getOperandTypes()));
  function.setAllArgAttrs(argumentAttrs);
  function.setAllResultAttrs(resultAttrs);
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

static SmallVector<TrainedParameter> findTrained(func::FuncOp function) {
  SmallVector<TrainedParameter> parameters;
  for (auto [number, gradient] :
       llvm::enumerate(function.front().getTerminator()->getOperands())) {
    if (!isConsumedByOptimizer(function, number))
      continue;
    unsigned source = *nn::getDifferentiatedArgument(function, number);
    parameters.push_back({function.getArgument(source),
                          nn::getArgumentName(function, source),
                          nn::getGroup(function, source), gradient,
                          getResultLayout(function, number)->withPartial({})});
  }
  return parameters;
}

static LogicalResult verifyTrainable(func::FuncOp function,
                                     ArrayRef<TrainedParameter> parameters) {
  for (BlockArgument argument : function.getArguments())
    if (std::string name =
            nn::getArgumentName(function, argument.getArgNumber());
        StringRef(name).starts_with(kOptimizerPrefix))
      return emitError(argument.getLoc())
             << "'" << name << "' has a name that is kept for the optimizer";

  unsigned numGroups = nn::countGroups(nn::getOptimizer(function));
  llvm::StringSet<> seen;
  for (const TrainedParameter &parameter : parameters) {
    unsigned number = parameter.weight.getArgNumber();
    auto refuse = [&]() -> InFlightDiagnostic {
      return emitError(parameter.weight.getLoc())
             << "parameter '" << parameter.name << "' cannot be trained: ";
    };
    if (parameter.group >= numGroups)
      return refuse() << "it is in group " << parameter.group
                      << ", but the optimizer has " << numGroups
                      << ", counted from 0";
    if (getElementTypeOrSelf(parameter.weight).isF16())
      return refuse() << "it is stored in float16, in which gradients "
                         "underflow without loss scaling. Store it in float32 "
                         "or bfloat16";
    if (getArgumentLayout(function, number)->partial)
      return refuse() << "it is placed as partial";
    if (parameter.gradient.getType() != parameter.weight.getType() ||
        !seen.insert(parameter.name).second)
      return refuse() << "it needs one gradient, of its own type";
    if (nn::isUpdated(function, number))
      return refuse() << "the function updates it itself";
  }
  return success();
}

namespace {
struct ApplyOptimizerPass
    : spmd::impl::ApplyOptimizerPassBase<ApplyOptimizerPass> {
  void runOnOperation() override {
    if (nn::OptimizerAttr optimizer = nn::getOptimizer(getOperation());
        optimizer && failed(apply(getOperation(), optimizer)))
      signalPassFailure();
  }

  static LogicalResult apply(ModuleOp module, nn::OptimizerAttr optimizer) {
    if (nn::isPerRank(module))
      return emitError(module.getLoc(), "the module is already partitioned, so "
                                        "it takes no optimizer");
    bool trains = false;
    for (func::FuncOp function : module.getOps<func::FuncOp>()) {
      if (failed(verifyPropagated(function)))
        return failure();
      SmallVector<TrainedParameter> parameters = findTrained(function);
      if (parameters.empty())
        continue;
      if (failed(verifyTrainable(function, parameters)))
        return failure();
      StepBuilder(function, optimizer).run(parameters);
      trains = true;
    }
    if (!trains)
      return emitError(module.getLoc(),
                       "there is nothing to train: the first result depends on "
                       "no parameter that requires a gradient");
    module->removeAttr(nn::kOptimizerAttrName);
    return success();
  }
};
} // namespace
