//===- Options.cpp - The command line of shard-run ------------------------===//

#include "Options.h"

#include <stdexcept>

namespace shardc::run {

const char *const kUsage = R"(usage: shard-run PROGRAM.shard [options]

Runs a compiled program once, on whole tensors in safetensors files. They are
named as in the program. A program is native code: trust it as you would a
library.

  --inputs FILE        the inputs, unless the entry point has none
  --outputs FILE       where to write the outputs
  --weights FILE       default: PROGRAM.safetensors
  --entry NAME         default: main, or else the only entry point
  --transport NAME     default: threads
  --print-collectives  list what the call sends; without --outputs, run nothing
  --check              compare with one rank, and name the first op that differs
  -h, --help           print this
)";

static std::optional<std::string> &findValue(Options &options,
                                             const std::string &flag) {
  if (flag == "--inputs")
    return options.inputs;
  if (flag == "--outputs")
    return options.outputs;
  if (flag == "--weights")
    return options.weights;
  if (flag == "--entry")
    return options.entry;
  if (flag == "--transport")
    return options.transport;
  throw std::invalid_argument("unknown option '" + flag + "'");
}

/// Parses `--flag=value` or `--flag value`, and drops it from `arguments`.
static void parseValue(Options &options, std::span<char *const> &arguments) {
  std::string argument = arguments.front();
  arguments = arguments.subspan(1);
  size_t equals = argument.find('=');
  std::string flag = argument.substr(0, equals);
  std::optional<std::string> &value = findValue(options, flag);
  if (value)
    throw std::invalid_argument(flag + " is given twice");
  if (equals != std::string::npos) {
    value = argument.substr(equals + 1);
  } else if (!arguments.empty() &&
             !std::string_view(arguments.front()).starts_with("--")) {
    value = arguments.front();
    arguments = arguments.subspan(1);
  }
  if (!value || value->empty())
    throw std::invalid_argument(flag + " needs a value");
}

Options parseOptions(std::span<char *const> arguments) {
  Options options;
  while (!arguments.empty()) {
    std::string argument = arguments.front();
    if (argument == "--help" || argument == "-h") {
      options.help = true;
      return options;
    }
    if (argument == "--print-collectives") {
      options.printCollectives = true;
    } else if (argument == "--check") {
      options.check = true;
    } else if (argument.starts_with('-')) {
      parseValue(options, arguments);
      continue;
    } else if (options.program.empty()) {
      options.program = argument;
    } else {
      throw std::invalid_argument("unexpected argument '" + argument + "'");
    }
    arguments = arguments.subspan(1);
  }
  if (options.program.empty())
    throw std::invalid_argument("no program is given");
  if (!options.outputs && !options.printCollectives && !options.check)
    throw std::invalid_argument("--outputs is missing");
  return options;
}

} // namespace shardc::run
