//===- Configure.cpp - Writes options into a module -----------------------===//

#include "shardc/Dialect/NN/IR/Optimizer.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/Support/GlobPattern.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_CONFIGUREPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

/// Text that is nothing else stays a string, for `verifyOptions` to judge.
static Attribute parseValue(StringRef text, Builder &builder) {
  text = text.trim();
  if (int64_t integer; !text.getAsInteger(10, integer))
    return builder.getI64IntegerAttr(integer);
  if (double real; !text.empty() && !text.getAsDouble(real))
    return builder.getF64FloatAttr(real);
  if (text == "true" || text == "false")
    return builder.getBoolAttr(text == "true");
  if (Interval range; !text.split(':').first.getAsInteger(10, range.min) &&
                      !text.split(':').second.getAsInteger(10, range.max))
    return builder.getI64ArrayAttr({range.min, range.max});
  if (!text.contains('='))
    return builder.getStringAttr(text);

  NamedAttrList entries;
  for (StringRef entry : llvm::split(text, ',')) {
    auto [name, value] = entry.split('=');
    if (name.trim().empty() || value.contains('=') ||
        entries.set(name.trim(), parseValue(value, builder)))
      return builder.getStringAttr(text);
  }
  return builder.getDictionaryAttr(entries);
}

/// Parses `#spmd.mnemonic<text>`. Returns null after an error.
static Attribute parseFlag(ModuleOp module, StringRef mnemonic,
                           StringRef text) {
  std::string reason = "it is not well formed";
  Attribute attr;
  if (text.find_first_of("<>[]{}") == StringRef::npos) {
    ScopedDiagnosticHandler handler(module.getContext(),
                                    [&](Diagnostic &d) { reason = d.str(); });
    attr = parseAttribute(("#spmd." + mnemonic + "<" + text + ">").str(),
                          module.getContext());
  }
  if (!attr)
    emitError(module.getLoc())
        << "cannot read the " << mnemonic << " '" << text << "': " << reason;
  return attr;
}

/// The arguments that `pattern` matches by name, or by their position among the
/// inputs.
static SmallVector<unsigned> findArguments(func::FuncOp function,
                                           StringRef text,
                                           const llvm::GlobPattern &pattern) {
  SmallVector<unsigned> found;
  unsigned position = 0;
  for (unsigned i : llvm::seq(function.getNumArguments())) {
    bool isInput = nn::getRole(function, i) == nn::ArgumentRole::Input;
    if ((isInput && text == std::to_string(position++)) ||
        pattern.match(nn::getArgumentName(function, i)))
      found.push_back(i);
  }
  return found;
}

static LogicalResult requireGradient(ModuleOp module, StringRef name) {
  auto pattern = llvm::GlobPattern::create(name);
  bool isFound = false;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!pattern || !function.isPublic())
      continue;
    for (unsigned i : findArguments(function, name, *pattern)) {
      function.setArgAttr(i, nn::kRequiresGradAttrName,
                          UnitAttr::get(module.getContext()));
      isFound = true;
    }
  }
  consumeError(pattern.takeError());
  if (isFound)
    return success();
  return emitError(module.getLoc()) << "cannot differentiate by '" << name
                                    << "': there is no such argument";
}

/// Places what `pattern` names in `function`, and returns how many there are.
static unsigned place(func::FuncOp function, StringRef text,
                      const llvm::GlobPattern &pattern, Attribute placement) {
  unsigned count = 0;
  for (unsigned i : findArguments(function, text, pattern)) {
    function.removeArgAttr(i, kLayoutAttrName);
    function.setArgAttr(i, kPlacementAttrName, placement);
    ++count;
  }
  for (unsigned i : llvm::seq(function.getNumResults())) {
    if (!pattern.match(nn::getResultName(function, i)))
      continue;
    function.removeResultAttr(i,
                              Builder(function).getStringAttr(kLayoutAttrName));
    function.setResultAttr(i, kPlacementAttrName, placement);
    ++count;
  }
  function.walk([&](arith::ConstantOp constant) {
    auto weight = dyn_cast<DenseResourceElementsAttr>(constant.getValue());
    if (!weight || !pattern.match(weight.getRawHandle().getKey()))
      return;
    ++count;
    if (constant->hasOneUse())
      if (auto earlier = dyn_cast<ConstrainOp>(*constant->user_begin()))
        return earlier.setTargetAttr(placement);
    OpBuilder builder(constant->getNextNode());
    auto constraint =
        ConstrainOp::create(builder, constant.getLoc(), constant, placement);
    constant.getResult().replaceAllUsesExcept(constraint, constraint);
  });
  return count;
}

/// Places the gradients of the parameters that `pattern` names, and with them
/// the optimizer's state.
static unsigned placeGradients(func::FuncOp function, StringRef text,
                               const llvm::GlobPattern &pattern,
                               Attribute placement) {
  SmallVector<unsigned> found = findArguments(function, text, pattern);
  llvm::erase_if(found, [&](unsigned i) {
    return nn::getRole(function, i) != nn::ArgumentRole::Parameter;
  });
  for (unsigned i : found)
    function.setArgAttr(i, kGradPlacementAttrName, placement);
  return found.size();
}

/// Applies one `name=placement`.
static LogicalResult place(ModuleOp module, StringRef entry,
                           bool isOfGradients) {
  auto [name, text] = entry.split('=');
  auto pattern = llvm::GlobPattern::create(name.trim());
  if (!pattern || text.empty()) {
    consumeError(pattern.takeError());
    return emitError(module.getLoc())
           << "the placement '" << entry
           << "' must look like arg0=shard(0),replicate";
  }
  Attribute placement = parseFlag(module, "placement", text);
  if (!placement)
    return failure();
  unsigned count = 0;
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic())
      count += isOfGradients
                   ? placeGradients(function, name.trim(), *pattern, placement)
                   : place(function, name.trim(), *pattern, placement);
  if (count == 0)
    return emitError(module.getLoc())
           << "cannot place '" << name.trim() << "': no "
           << (isOfGradients ? "parameter"
                             : "argument, result or dense_resource")
           << " has that name";
  return success();
}

/// Null `groups` stand for one with the defaults.
static ArrayAttr setInEachGroup(ArrayAttr groups, DictionaryAttr options) {
  if (!groups)
    return ArrayAttr::get(options.getContext(), options);
  SmallVector<Attribute> changed;
  for (DictionaryAttr group : groups.getAsRange<DictionaryAttr>()) {
    NamedAttrList all(group);
    for (NamedAttribute option : options)
      all.set(option.getName(), option.getValue());
    changed.push_back(all.getDictionary(options.getContext()));
  }
  return ArrayAttr::get(options.getContext(), changed);
}

/// JAX leaves the functions that its custom calls name public, although they
/// are no entry points.
static void hideCalledComputations(ModuleOp module) {
  SymbolTable symbols(module);
  module.walk([&](Operation *op) {
    auto called = op->getAttrOfType<ArrayAttr>("called_computations");
    if (!called)
      return;
    for (Attribute callee : called)
      if (auto name = dyn_cast<FlatSymbolRefAttr>(callee))
        if (auto function = symbols.lookup<func::FuncOp>(name.getAttr()))
          function.setPrivate();
  });
}

namespace {
struct ConfigurePass : spmd::impl::ConfigurePassBase<ConfigurePass> {
  using Base::Base;

  void runOnOperation() override {
    hideCalledComputations(getOperation());
    if (failed(writeMeshAndPlacements()) || failed(writeOptions()) ||
        failed(writeOptimizer()) || failed(writeComputeDtype()))
      return signalPassFailure();
    ModuleOp module = getOperation();
    for (StringRef name : llvm::split(grad, ','))
      if (!name.trim().empty() && failed(requireGradient(module, name.trim())))
        return signalPassFailure();
    if (!metadata.empty() && !module->hasAttr(nn::kMetadataAttrName))
      module->setAttr(nn::kMetadataAttrName,
                      StringAttr::get(&getContext(), metadata));
  }

  LogicalResult writeMeshAndPlacements() {
    ModuleOp module = getOperation();
    if ((!mesh.empty() || !placements.empty() ||
         !optimizerPlacements.empty()) &&
        nn::isPerRank(module))
      return emitError(module.getLoc())
             << "the module is already partitioned, so it takes no mesh or "
                "placements";
    if (!mesh.empty()) {
      Attribute attr = parseFlag(module, "mesh", mesh);
      if (!attr)
        return failure();
      module->setAttr(kMeshAttrName, attr);
    }
    for (const Option<std::string> *flag : {&placements, &optimizerPlacements})
      for (StringRef entry : llvm::split(*flag, ';'))
        if (!entry.trim().empty() &&
            failed(place(module, entry, flag == &optimizerPlacements)))
          return failure();
    return success();
  }

  LogicalResult writeOptimizer() {
    if (optimizer.empty() && optimizerOptions.empty() &&
        optimizerInputs.empty() && maxGradNorm.empty())
      return success();
    ModuleOp module = getOperation();
    Builder builder(module);
    auto refuse = [&] { return emitError(module.getLoc()); };
    nn::OptimizerAttr own = nn::getOptimizer(module);
    std::optional<nn::OptimizerKind> kind =
        own && optimizer.empty() ? own.getKind()
                                 : nn::symbolizeOptimizerKind(optimizer);
    if (!kind)
      return refuse() << "the optimizer must be adamw, adam or sgd, not '"
                      << optimizer << "'";

    ArrayAttr groups = own ? own.getGroups() : nullptr;
    if (!optimizerOptions.empty()) {
      auto given =
          dyn_cast<DictionaryAttr>(parseValue(optimizerOptions, builder));
      if (!given)
        return refuse() << "the optimizer's options '" << optimizerOptions
                        << "' must look like lr=3e-4,amsgrad=true";
      groups = setInEachGroup(groups, given);
    }
    ArrayAttr inputs = own ? own.getInputs() : nullptr;
    if (!optimizerInputs.empty())
      inputs = builder.getStrArrayAttr(
          llvm::to_vector(llvm::split(optimizerInputs, ',')));
    FloatAttr limit = own ? own.getMaxGradNorm() : nullptr;
    if (!maxGradNorm.empty()) {
      double value = 0;
      if (StringRef(maxGradNorm).getAsDouble(value))
        return refuse() << "max_grad_norm must be a number, not '"
                        << maxGradNorm << "'";
      limit = builder.getF64FloatAttr(value);
    }
    auto attr = nn::OptimizerAttr::getChecked(refuse, &getContext(), *kind,
                                              groups, inputs, limit);
    if (attr)
      module->setAttr(nn::kOptimizerAttrName, attr);
    return success(attr != nullptr);
  }

  LogicalResult writeComputeDtype() {
    if (computeDtype.empty())
      return success();
    ModuleOp module = getOperation();
    if (computeDtype != "bf16" && computeDtype != "f16")
      return emitError(module.getLoc())
             << "the compute dtype must be bf16 or f16, not '" << computeDtype
             << "'";
    module->setAttr(nn::kComputeDtypeAttrName,
                    parseAttribute(computeDtype, &getContext()));
    return success();
  }

  LogicalResult writeOptions() {
    ModuleOp module = getOperation();
    Builder builder(module);
    NamedAttrList options(
        module->getAttrOfType<DictionaryAttr>(kOptionsAttrName));
    for (const Option<std::string> *option :
         {&wireFormat, &memoryLimit, &latency, &bandwidth, &bucketBytes,
          &overlap, &strict, &bounds, &microbatches, &lossChunk}) {
      std::string name = option->getArgStr().str();
      llvm::replace(name, '-', '_');
      if (!option->empty())
        options.set(name, parseValue(*option, builder));
    }
    if (options.empty())
      return success();
    module->setAttr(kOptionsAttrName, builder.getDictionaryAttr(options));
    return verifyOptions(module);
  }
};
} // namespace
