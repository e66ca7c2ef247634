//===- shard-compile.cpp - Compiles a model to a .shard file --------------===//

#include "shardc/Codegen/Compiler.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;
using shardc::codegen::CompileOptions;

static int fail(const Twine &message) {
  errs() << "error: " << message << '\n';
  return EXIT_FAILURE;
}

/// Renames a finished temporary file, so that no part of one is left behind.
static std::error_code writeFile(StringRef path, StringRef contents) {
  bool isSpecial = sys::fs::exists(path) && !sys::fs::is_regular_file(path);
  if (path != "-" && !isSpecial)
    return errorToErrorCode(writeToOutput(path, [&](raw_ostream &stream) {
      stream << contents;
      return Error::success();
    }));

  // A pipe or a device must not be replaced.
  std::error_code error;
  raw_fd_ostream stream(path, error);
  if (error)
    return error;
  stream << contents;
  stream.flush();
  error = stream.error();
  stream.clear_error();
  return error;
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
  cl::opt<std::string> outputPath("o", cl::Required, cl::cat(category),
                                  cl::desc("The file to write, or -"),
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
  auto wireFormat = moduleOption("wire-format", "native|e4m3|e5m2",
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
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(
      argc, argv, "Compiles a model into the program that every rank runs\n");

  // The linker resets all command-line options when it runs.
  std::string destination = std::move(outputPath.getValue());

  auto input = MemoryBuffer::getFileOrSTDIN(inputPath);
  if (!input)
    return fail("cannot read '" + inputPath +
                "': " + input.getError().message());
  CompileOptions options{
      std::nullopt,
      cpu,
      output,
      trace,
      {wireFormat, memoryLimit, latency, bandwidth, bucketBytes, overlap}};
  if (target.getNumOccurrences())
    options.target = target;
  std::optional<std::string> compiled =
      shardc::codegen::compile(**input, options, errs());
  if (!compiled)
    return EXIT_FAILURE;

  if (std::error_code error = writeFile(destination, *compiled))
    return fail("cannot write '" + destination + "': " + error.message());
  return EXIT_SUCCESS;
}
