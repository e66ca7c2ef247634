//===- Compiler.cpp - From a model's text to a .shard file ----------------===//

#include "shardc/Codegen/Compiler.h"

#include "Diagnostics.h"
#include "ProgramFile.h"
#include "Target.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"
#include "shardc/Registration.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/Passes.h"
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

static llvm::Expected<std::unique_ptr<Target>>
findTarget(const CompileOptions &options) {
  if (options.target == "cpu")
    return createCPUTarget(options.cpu);
  if (options.target != "cuda")
    return llvm::createStringError("unknown target '" + options.target +
                                   "'; expected 'cpu' or 'cuda'");
  if (!options.cpu.empty())
    return llvm::createStringError("--cpu does not go with the target 'cuda'");
  return createCUDATarget();
}

static OwningOpRef<ModuleOp> parse(llvm::MemoryBufferRef input,
                                   MLIRContext &context) {
  std::unique_ptr<llvm::MemoryBuffer> text;
  if (isProgramFile(input.getBuffer())) {
    StringRef path = input.getBufferIdentifier();
    FailureOr<std::string> source =
        report(readEmbeddedSource(input.getBuffer()),
               NameLoc::get(StringAttr::get(&context, path)));
    if (failed(source))
      return nullptr;
    text = llvm::MemoryBuffer::getMemBufferCopy(*source, path + " (source)");
  } else {
    text = llvm::MemoryBuffer::getMemBuffer(input);
  }
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(text), {});
  return parseSourceFile<ModuleOp>(sources, &context);
}

static std::string printWithLocations(ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, OpPrintingFlags().enableDebugInfo().assumeVerified());
  return text;
}

static LogicalResult runPasses(ModuleOp module, const Target &target,
                               spmd::Trace trace) {
  PassManager pm(module.getContext());
  spmd::buildPartitionPipeline(pm, trace);
  pm.addPass(
      nn::createDecomposePass({{nn::AttendOp::getOperationName().str()}}));
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
  target.buildPipeline(pm);
  return pm.run(module);
}

static llvm::Expected<std::string> emit(ModuleOp module, const Target &target,
                                        Target::Output output,
                                        StringRef source) {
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

std::optional<std::string> codegen::compile(llvm::MemoryBufferRef input,
                                            const CompileOptions &options,
                                            raw_ostream &errors) {
  DialectRegistry registry;
  registerInputDialects(registry);
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    printDiagnostic(diagnostic, input, errors);
  });

  Location nowhere = UnknownLoc::get(&context);
  FailureOr<std::unique_ptr<Target>> target =
      report(findTarget(options), nowhere);
  if (failed(target))
    return std::nullopt;
  OwningOpRef<ModuleOp> module = parse(input, context);
  if (!module)
    return std::nullopt;
  std::string source = printWithLocations(*module);
  if (failed(runPasses(*module, **target, options.trace)))
    return std::nullopt;
  return report(emit(*module, **target, options.output, source), nowhere);
}
