//===- Optimizer.cpp - How a module asks to be trained --------------------===//

#include "shardc/Dialect/NN/IR/Optimizer.h"

#include "shardc/Dialect/NN/IR/Signature.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace shardc;
using namespace shardc::nn;

namespace {
struct OptimizerOption {
  enum Kind : uint8_t { Number, Fraction, Flag };

  StringLiteral name;
  Kind kind;
  double byDefault;
};
} // namespace

static SmallVector<OptimizerOption> listOptions(OptimizerKind kind) {
  using enum OptimizerOption::Kind;
  if (kind == OptimizerKind::SGD)
    return {{"lr", Number, 1e-3},     {"momentum", Number, 0},
            {"dampening", Number, 0}, {"weight_decay", Number, 0},
            {"nesterov", Flag, 0},    {"maximize", Flag, 0}};
  bool isAdamW = kind == OptimizerKind::AdamW;
  return {{"lr", Number, 1e-3},
          {"beta1", Fraction, 0.9},
          {"beta2", Fraction, 0.999},
          {"eps", Number, 1e-8},
          {"weight_decay", Number, isAdamW ? 1e-2 : 0},
          {"amsgrad", Flag, 0},
          {"maximize", Flag, 0},
          {"decoupled_weight_decay", Flag, isAdamW ? 1.0 : 0.0}};
}

static std::optional<OptimizerOption> findOption(OptimizerKind kind,
                                                 StringRef name) {
  for (const OptimizerOption &option : listOptions(kind))
    if (option.name == name)
      return option;
  return std::nullopt;
}

/// NaN for what is neither a number nor a flag.
static double readOptionValue(Attribute value) {
  if (auto real = dyn_cast<FloatAttr>(value))
    return real.getValueAsDouble();
  if (auto integer = dyn_cast<IntegerAttr>(value))
    return integer.getValue().roundToDouble(!isa<BoolAttr>(value));
  return std::nan("");
}

static LogicalResult verifyOption(function_ref<InFlightDiagnostic()> emitError,
                                  OptimizerKind kind, NamedAttribute given) {
  std::optional<OptimizerOption> option = findOption(kind, given.getName());
  if (!option) {
    auto names = llvm::map_to_vector(listOptions(kind), [](const auto &each) {
      return StringRef(each.name);
    });
    return emitError() << stringifyEnum(kind) << " has no option "
                       << given.getName() << ", only "
                       << llvm::join(names, ", ");
  }
  auto refuse = [&](StringRef wanted) {
    return emitError() << "the optimizer's " << option->name << " must be "
                       << wanted << ", not " << given.getValue();
  };
  bool isFlag = isa<BoolAttr>(given.getValue());
  double value = readOptionValue(given.getValue());
  if (option->kind == OptimizerOption::Flag)
    return isFlag ? success() : refuse("true or false");
  if (isFlag || !std::isfinite(value) || value < 0)
    return refuse("a number from 0 on");
  if (option->kind == OptimizerOption::Fraction && value >= 1)
    return refuse("below 1");
  return success();
}

LogicalResult
OptimizerAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                      OptimizerKind kind, ArrayAttr groups, ArrayAttr inputs,
                      FloatAttr maxGradNorm) {
  if (groups) {
    if (groups.empty() || !llvm::all_of(groups, llvm::IsaPred<DictionaryAttr>))
      return emitError() << "the optimizer's groups must look like "
                            "[{lr = 1.0e-3}, {}]";
    for (DictionaryAttr group : groups.getAsRange<DictionaryAttr>())
      for (NamedAttribute option : group)
        if (failed(verifyOption(emitError, kind, option)))
          return failure();
  }
  for (Attribute input : inputs ? inputs.getValue() : ArrayRef<Attribute>()) {
    auto name = dyn_cast<StringAttr>(input);
    auto option = name ? findOption(kind, name) : std::nullopt;
    if (!option || option->kind == OptimizerOption::Flag)
      return emitError() << input << " cannot be an input, since it is no "
                         << "number of " << stringifyEnum(kind);
    if (llvm::count(inputs, input) > 1)
      return emitError() << input << " is among the optimizer's inputs twice";
  }
  if (maxGradNorm && !(maxGradNorm.getValueAsDouble() > 0))
    return emitError() << "max_grad_norm must be above 0";
  return success();
}

OptimizerAttr nn::getOptimizer(Operation *op) {
  return getModule(op)->getAttrOfType<OptimizerAttr>(kOptimizerAttrName);
}

bool nn::isOptimized(func::FuncOp function, unsigned argument) {
  return getOptimizer(function) &&
         getRole(function, argument) == ArgumentRole::Parameter;
}

bool nn::isUpdated(func::FuncOp function, unsigned argument) {
  return llvm::any_of(llvm::seq(function.getNumResults()),
                      [&](unsigned result) {
                        return getUpdatedArgument(function, result) == argument;
                      });
}

unsigned nn::countGroups(OptimizerAttr optimizer) {
  return optimizer.getGroups() ? optimizer.getGroups().size() : 1;
}

unsigned nn::getGroup(func::FuncOp function, unsigned argument) {
  auto group = function.getArgAttrOfType<IntegerAttr>(argument, kGroupAttrName);
  return group ? group.getValue().getLimitedValue(UINT_MAX) : 0;
}

double nn::getOption(OptimizerAttr optimizer, unsigned group, StringRef name) {
  if (ArrayAttr groups = optimizer.getGroups())
    if (Attribute own = cast<DictionaryAttr>(groups[group]).get(name))
      return readOptionValue(own);
  return findOption(optimizer.getKind(), name)->byDefault;
}
