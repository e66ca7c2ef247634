//===- Compiler.cpp - From a model's text to a .shard file ----------------===//

#include "shardc/Codegen/Compiler.h"

#include "CPU/Link.h"
#include "CPU/Target.h"
#include "Diagnostics.h"
#include "ProgramFile.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"
#include "shardc/Registration.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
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

static FailureOr<CPUTarget> findTarget(const CompileOptions &options,
                                       Location nowhere) {
  if (options.target == "cpu")
    return report(CPUTarget::get(options.cpu), nowhere);
  if (options.target == "cuda")
    return emitError(nowhere, "the target 'cuda' is not in this build");
  return emitError(nowhere) << "unknown target '" << options.target
                            << "'; expected 'cpu' or 'cuda'";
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

static LogicalResult runPasses(ModuleOp module, const CPUTarget &target,
                               spmd::Trace trace) {
  PassManager pm(module.getContext());
  spmd::buildPartitionPipeline(pm, trace);
  pm.addPass(nn::createDecomposePass());
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
  buildKernelPipeline(pm);
  buildCPUPipeline(pm, target.hasNativeF16());
  return pm.run(module);
}

static llvm::Expected<std::string>
emitProgram(ModuleOp module, const CPUTarget &target, StringRef source) {
  TargetCode code{"cpu", target.getArchitecture(), target.getFeatures(), ""};
  ModuleOp kernels = exec::getKernelModule(module);
  if (!kernels.getBody()->empty()) {
    std::string object;
    if (llvm::Error error =
            target.compile(kernels, CPUTarget::Output::Object).moveInto(object))
      return error;
    if (llvm::Error error = linkSharedObject(object).moveInto(code.code))
      return error;
  }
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
  FailureOr<CPUTarget> target = findTarget(options, nowhere);
  if (failed(target))
    return std::nullopt;
  OwningOpRef<ModuleOp> module = parse(input, context);
  if (!module)
    return std::nullopt;
  std::string source = printWithLocations(*module);
  if (failed(runPasses(*module, *target, options.trace)))
    return std::nullopt;

  using enum CompileOptions::Output;
  if (options.output == Program)
    return report(emitProgram(*module, *target, source), nowhere);
  return report(target->compile(exec::getKernelModule(*module),
                                options.output == Assembly
                                    ? CPUTarget::Output::Assembly
                                    : CPUTarget::Output::LLVMIR),
                nowhere);
}
