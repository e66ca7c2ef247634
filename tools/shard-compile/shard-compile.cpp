//===- shard-compile.cpp - Compiles a model to a .shard file --------------===//

#include "Common/ParserGuard.h"
#include "Common/ToolFiles.h"
#include "shardc/Compiler/CompilePipeline.h"
#include "shardc/Compiler/Compiler.h"
#include "shardc/Support/ProgressLine.h"

#include "mlir/IR/AsmState.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace shardc;
using codegen::CompileOptions;

/// A .shard file is its own, which loses nothing since it keeps its source.
static std::string getDefaultOutput(StringRef input,
                                    CompileOptions::Output output) {
  if (input == "-" || output != CompileOptions::Output::Program)
    return "-";
  SmallString<128> path(input);
  sys::path::replace_extension(path, "shard");
  return std::string(path);
}

/// --help lists the ones that most people want.
static void addMLIRFlags(cl::OptionCategory &shown) {
  // --mlir-print-ir-after takes the names of registered passes.
  codegen::registerAllPasses();
  mlir::registerAsmPrinterCLOptions();
  mlir::registerPassManagerCLOptions();
  mlir::registerDefaultTimingManagerCLOptions();
  for (auto [name, option] : cl::getRegisteredOptions())
    if (name.starts_with("mlir-print-ir-") || name.starts_with("mlir-timing") ||
        name.starts_with("mlir-pass-statistics"))
      option->addCategory(shown);
}

static std::optional<std::string> compileWithProgress(MemoryBufferRef input,
                                                      CompileOptions options) {
  // This prints its report when it dies, after the line of progress is gone.
  mlir::DefaultTimingManager timer;
  mlir::applyDefaultTimingManagerCLOptions(timer);
  mlir::TimingScope timing = timer.getRootScope();

  ProgressLine progress("compiling");
  options.onStage = [&](StringRef stage) {
    progress.setStage(("compiling: " + stage).str());
  };
  options.onDiagnostic = [&](StringRef message) { progress.print(message); };
  codegen::Compilation compilation(input, std::move(options));
  {
    mlir::TimingScope parsing = timing.nest("Parser");
    mlir::DialectRegistry registry = codegen::createRegistry();
    tools::ParserGuard guard(input, registry);
    if (failed(compilation.parse()))
      return std::nullopt;
  }
  return compilation.run(timing);
}

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  setBugReportMsg(
      "shard-compile crashed. Please report this, with its input.\n");
  using Output = CompileOptions::Output;
  cl::OptionCategory category("Options");
  cl::opt<std::string> inputPath(cl::Positional, cl::Required,
                                 cl::cat(category),
                                 cl::desc("<model.mlir, old.shard or ->"));
  cl::opt<std::string> outputPath(
      "o", cl::cat(category),
      cl::desc("The file to write, or -. The default is the input's name with "
               ".shard"),
      cl::value_desc("file"));
  cl::opt<std::string> target(
      "target", cl::cat(category),
      cl::desc("cpu or cuda. The default is that of a .shard file, or cpu"),
      cl::value_desc("name"));
  cl::opt<std::string> cpu(
      "cpu", cl::cat(category), cl::value_desc("name"),
      cl::desc("LLVM's name for the processor, if it is not this one"));
  cl::opt<Output> output(
      "emit", cl::init(Output::Program), cl::cat(category),
      cl::desc("What to write"),
      cl::values(clEnumValN(Output::Program, "shard", "the program (default)"),
                 clEnumValN(Output::LLVMIR, "llvm", "its kernels' LLVM IR"),
                 clEnumValN(Output::Assembly, "asm", "its kernels' assembly")));
  using shardc::spmd::Trace;
  cl::opt<Trace> trace(
      "trace", cl::init(Trace::None), cl::Hidden,
      cl::desc("For shard-run --check: return every op's value"),
      cl::values(clEnumValN(Trace::Sharded, "sharded", "on the module's mesh"),
                 clEnumValN(Trace::OneRank, "one-rank", "on one rank")));
  auto moduleOption = [&](StringRef name, StringRef value, StringRef help) {
    return cl::opt<std::string>(name, cl::cat(category), cl::value_desc(value),
                                cl::desc(help));
  };
  auto wireFormat = moduleOption("wire-format", "native|bf16|e4m3|e5m2",
                                 "How collectives send floats");
  auto memoryLimit =
      moduleOption("memory-limit", "bytes", "The most that a rank may hold");
  auto latency =
      moduleOption("latency", "microseconds", "Of any collective (10)");
  auto bandwidth =
      moduleOption("bandwidth", "GB/s",
                   "Of a rank's link (100), or by axis as in dp=25,tp=400");
  auto bucketBytes =
      moduleOption("bucket-bytes", "bytes",
                   "The size up to which collectives are merged (32 MiB)");
  auto overlap = moduleOption("overlap", "true|false",
                              "Whether collectives run behind compute (true)");
  cl::opt<cl::boolOrDefault> strict(
      "strict", cl::cat(category),
      cl::desc("Make it an error if a split tensor is gathered unasked"));
  auto bounds = moduleOption(
      "bounds", "sizes",
      "The largest value of each '?', or by name as in arg0.0=8,b=2:128");
  auto microbatches =
      moduleOption("microbatches", "count",
                   "How many slices of the batch run one after another (1)");
  auto lossChunk = moduleOption(
      "loss-chunk", "tokens",
      "How many tokens' logits a rank holds at once, or 0 for all");
  auto mesh = moduleOption("mesh", "axes", "The ranks, as in dp=2,tp=4");
  cl::list<std::string> placements(
      "placements", cl::cat(category), cl::value_desc("name=placement;..."),
      cl::desc("Places arguments, results and dense_resource constants, as in "
               "arg0=shard(0),replicate"));
  cl::list<std::string> grad(
      "grad", cl::cat(category), cl::value_desc("name,..."),
      cl::desc("The arguments by which to differentiate the first result"));
  auto metadata = moduleOption("metadata", "text",
                               "The nn.metadata of a module that has none");
  auto optimizer = moduleOption("optimizer", "adamw|adam|sgd",
                                "Each call trains the parameters in --grad");
  auto optimizerOptions = moduleOption("optimizer-options", "name=value,...",
                                       "As in lr=3e-4,amsgrad=true");
  auto optimizerInputs =
      moduleOption("optimizer-inputs", "name,...",
                   "The optimizer's numbers that each call gives, such as lr");
  auto optimizerPlacements = moduleOption(
      "optimizer-placements", "name=placement;...",
      "Places parameters' gradients and state, as in layers.*=shard(0)");
  auto maxGradNorm = moduleOption(
      "max-grad-norm", "norm", "The global norm that gradients are clipped to");
  auto computeDtype = moduleOption("compute-dtype", "bf16|f16",
                                   "What products with f32 parameters run in");
  using codegen::DiagnosticFormat;
  cl::opt<DiagnosticFormat> diagnostics(
      "diagnostics", cl::init(DiagnosticFormat::Text), cl::cat(category),
      cl::desc("How to write errors and warnings"),
      cl::values(
          clEnumValN(DiagnosticFormat::Text, "text", "for people (default)"),
          clEnumValN(DiagnosticFormat::Json, "json", "an object a line")));
  cl::opt<bool> dumpPipeline("dump-pass-pipeline", cl::cat(category),
                             cl::desc("Print the passes that will run"));
  addMLIRFlags(category);
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(
      argc, argv, "Compiles a model into the program that every rank runs\n");

  CompileOptions options{.cpu = cpu,
                         .output = output,
                         .trace = trace,
                         .module = {wireFormat,
                                    memoryLimit,
                                    latency,
                                    bandwidth,
                                    bucketBytes,
                                    overlap,
                                    strict == cl::BOU_UNSET  ? ""
                                    : strict == cl::BOU_TRUE ? "true"
                                                             : "false",
                                    bounds,
                                    microbatches,
                                    lossChunk,
                                    mesh,
                                    join(placements, ";"),
                                    join(grad, ","),
                                    metadata,
                                    optimizer,
                                    optimizerOptions,
                                    optimizerInputs,
                                    optimizerPlacements,
                                    maxGradNorm,
                                    computeDtype}};
  if (target.getNumOccurrences())
    options.target = target;
  options.diagnosticFormat = diagnostics;
  options.onPipeline = [&](mlir::PassManager &pm) {
    if (dumpPipeline)
      pm.dump();
    return mlir::applyPassManagerCLOptions(pm);
  };
  // The linker resets all command-line options when it runs.
  std::string source = std::move(inputPath.getValue());
  std::string destination = outputPath.empty()
                                ? getDefaultOutput(source, output)
                                : outputPath.getValue();

  ExitOnError exitOnError("error: ");
  tools::Input input =
      exitOnError(tools::readInput(source, codegen::createRegistry()));
  bool migrates = codegen::isProgramFile(input.contents->getBuffer()) &&
                  output == Output::Program && trace == Trace::None;
  if (!migrates)
    exitOnError(tools::checkOutput(destination, source));
  exitOnError(tools::checkLogFiles({argv, argv + argc}, source));
  std::optional<std::string> compiled =
      compileWithProgress(*input.contents, options);
  if (!compiled) {
    if (input.wasBytecode)
      errs() << "note: the module is from '" << source << "'\n";
    return EXIT_FAILURE;
  }
  exitOnError(tools::writeOutput(destination, *compiled));
  return EXIT_SUCCESS;
}
