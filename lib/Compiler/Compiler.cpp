//===- Compiler.cpp - From a model's text to a .shard file ----------------===//

#include "shardc/Compiler/Compiler.h"

#include "Diagnostics.h"
#include "shardc/Compiler/CompilePipeline.h"
#include "shardc/Dialect/Exec/Analysis/Arena.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Support/Printing.h"
#include "shardc/Target/Shard/ProgramFile.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/SourceMgr.h"

using namespace shardc;
using namespace shardc::codegen;

/// Turns an error that has no place in the source into a diagnostic.
template <typename T>
static FailureOr<T> report(llvm::Expected<T> result, Location loc) {
  if (!result)
    return LogicalResult(emitError(loc) << toString(result.takeError()));
  return std::move(*result);
}

static void
forEachResource(Operation *module,
                function_ref<void(DenseResourceElementsHandle)> visit) {
  AttrTypeWalker walker;
  walker.addWalk(
      [&](DenseResourceElementsAttr attr) { visit(attr.getRawHandle()); });
  module->walk([&](Operation *op) { walker.walk(op->getAttrDictionary()); });
}

namespace {
struct StageReporter : PassInstrumentation {
  explicit StageReporter(const CompileOptions &options) : options(options) {}

  void runBeforePass(Pass *pass, Operation *) override {
    if (!pass->getArgument().empty())
      options.onStage(pass->getArgument());
  }

  const CompileOptions &options;
};

/// Prints the module as one pass leaves it.
struct Snapshot : PassInstrumentation {
  Snapshot(Pass *after, Source &source) : after(after), source(source) {}

  void runAfterPass(Pass *pass, Operation *module) override {
    if (pass != after)
      return;
    source.text = printLosslessly(module, /*withResources=*/false);
    forEachResource(module, [&](DenseResourceElementsHandle resource) {
      if (const AsmResourceBlob *blob = resource.getBlob())
        source.resources[resource.getKey()] = blob->getData();
    });
  }

  Pass *after;
  Source &source;
};

/// Takes the memory limit out of the options that one pass leaves.
struct LimitRemover : PassInstrumentation {
  explicit LimitRemover(Pass *after) : after(after) {}

  void runAfterPass(Pass *pass, Operation *module) override {
    if (pass != after)
      return;
    NamedAttrList options(
        module->getAttrOfType<DictionaryAttr>(spmd::kOptionsAttrName));
    options.erase("memory_limit");
    module->setAttr(spmd::kOptionsAttrName,
                    options.getDictionary(module->getContext()));
  }

  Pass *after;
};
} // namespace

static bool hasLoops(ModuleOp module) {
  WalkResult found = module.walk([](Operation *op) {
    bool isLoop = isa<LoopLikeOpInterface>(op) ||
                  op->getName().getStringRef() == "stablehlo.while";
    return isLoop ? WalkResult::interrupt() : WalkResult::advance();
  });
  return found.wasInterrupted() || spmd::getOptions(module).microbatches > 1;
}

/// Under a memory limit, a loop gathers and scatters on each trip. That is
/// settled long before memory is counted, so only a trial on a copy can tell
/// whether the program would have fitted anyway.
static bool hasIdleLimit(ModuleOp module, const CompileOptions &options,
                         const AttachTargetPassOptions &target) {
  MLIRContext *context = module.getContext();
  // The compilation that follows reports all that is wrong.
  ScopedDiagnosticHandler silence(context, [](Diagnostic &) {});
  OwningOpRef<ModuleOp> copy = module.clone();
  auto configuring = PassManager::on<ModuleOp>(context);
  configuring.addPass(spmd::createConfigurePass(options.module));
  if (failed(configuring.run(*copy)))
    return false;
  std::optional<int64_t> limit = spmd::getOptions(*copy).memoryLimit;
  if (!limit || !hasLoops(*copy))
    return false;

  options.onStage("trial without the memory limit");
  copy = module.clone();
  std::unique_ptr<Pass> configure = spmd::createConfigurePass(options.module);
  auto pm = PassManager::on<ModuleOp>(context);
  pm.addInstrumentation(std::make_unique<LimitRemover>(configure.get()));
  llvm::cantFail(
      buildCompilePipeline(pm, std::move(configure), target, options.trace));
  if (failed(pm.run(*copy)))
    return false;
  return llvm::all_of(copy->getOps<func::FuncOp>(), [&](func::FuncOp function) {
    auto arena =
        function->getAttrOfType<IntegerAttr>(exec::kArenaBytesAttrName);
    return !arena || exec::countBytesOutsideArena(function) + arena.getInt() <=
                         uint64_t(*limit);
  });
}

static llvm::Expected<std::string> emit(ModuleOp module, const Target &target,
                                        Target::Output output,
                                        const Source &source) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> kernels = translateModuleToLLVMIR(
      module.lookupSymbol(exec::kKernelModuleName), context, "kernels");
  if (!kernels)
    return llvm::createStringError("cannot translate the kernels to LLVM IR");
  if (output != Target::Output::Program)
    return target.compile(*kernels, output);

  TargetCode code = target.describe();
  if (!kernels->empty())
    if (llvm::Error error =
            target.compile(*kernels, output).moveInto(code.code))
      return error;
  return writeProgramFile(module, code, source);
}

Compilation::Compilation(llvm::MemoryBufferRef input, CompileOptions options)
    : input(input), options(std::move(options)),
      context(createRegistry(), MLIRContext::Threading::DISABLED) {
  // nn-verify-program then lists such ops with all others that block a module.
  context.allowUnregisteredDialects();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    bool isJson = this->options.diagnosticFormat == DiagnosticFormat::Json;
    this->options.onDiagnostic(isJson ? formatAsJson(diagnostic, this->input)
                                      : formatAsText(diagnostic, this->input));
  });
}

LogicalResult Compilation::parse() {
  auto text = llvm::MemoryBuffer::getMemBuffer(input);
  FailureOr<Origin> origin = Origin();
  if (isProgramFile(input.getBuffer())) {
    auto path = StringAttr::get(&context, input.getBufferIdentifier());
    origin = report(readOrigin(input.getBuffer()), NameLoc::get(path));
    if (failed(origin))
      return failure();
    text = llvm::MemoryBuffer::getMemBufferCopy(
        origin->source.text, input.getBufferIdentifier() + " (source)");
    if (!options.target && options.cpu.empty())
      options.target = origin->target;
  }
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(text), {});
  module = parseSourceFile<ModuleOp>(sources, &context);
  if (!module)
    return failure();
  forEachResource(*module, [&](DenseResourceElementsHandle resource) {
    if (origin->source.resources.contains(resource.getKey()))
      resource.getResource()->setBlob(
          HeapAsmResourceBlob::allocateAndCopyWithAlign(
              origin->source.resources[resource.getKey()],
              alignof(std::max_align_t)));
  });
  return success();
}

std::optional<std::string> Compilation::run(TimingScope &timing) {
  Location nowhere = UnknownLoc::get(&context);
  AttachTargetPassOptions chosen{options.target.value_or("cpu"), options.cpu};
  FailureOr<std::unique_ptr<Target>> target =
      report(createTarget(chosen.target, chosen.cpu), nowhere);
  if (failed(target))
    return std::nullopt;

  // The source that a file keeps has the options, for when it is compiled
  // again, but not yet the target, which may then be another.
  Source source;
  std::unique_ptr<Pass> configure = spmd::createConfigurePass(options.module);
  auto pm = PassManager::on<ModuleOp>(&context);
  // After a pass, these run in reverse, so the snapshot still has the limit.
  if (hasIdleLimit(*module, options, chosen))
    pm.addInstrumentation(std::make_unique<LimitRemover>(configure.get()));
  pm.addInstrumentation(std::make_unique<Snapshot>(configure.get(), source));
  pm.addInstrumentation(std::make_unique<StageReporter>(options));
  llvm::cantFail(
      buildCompilePipeline(pm, std::move(configure), chosen, options.trace));
  pm.enableTiming(timing);
  if (failed(options.onPipeline(pm)) || failed(pm.run(*module)))
    return std::nullopt;

  options.onStage("machine code");
  TimingScope machineCode = timing.nest("Machine code");
  return report(emit(*module, **target, options.output, source), nowhere);
}
