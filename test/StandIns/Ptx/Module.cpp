//===- Module.cpp - A PTX module ------------------------------------------===//

#include "Module.h"

#include "Decoder.h"
#include "Fault.h"

#include <algorithm>
#include <cstdio>

using namespace shardc::ptx;

std::string shardc::ptx::describePosition(std::string_view text,
                                          const char *position) {
  std::string_view before = text.substr(0, position - text.data());
  std::string_view rest = text.substr(before.size());
  std::string statement(
      rest.substr(0, std::min<size_t>(rest.find_first_of(";\n"), 100)));
  std::ranges::replace(statement, '\t', ' ');
  return concat("line ", 1 + std::ranges::count(before, '\n'), " (", statement,
                ")");
}

Module::Module(std::string source) : text(std::move(source)) {
  Lexer lexer(text);
  const char *position = text.data();
  try {
    parseHeader(lexer);
    while (!lexer.peek().empty()) {
      std::string_view word = lexer.peek();
      position = word.data();
      if (word == ".visible" || word == ".extern" || word == ".weak" ||
          word == ".common")
        lexer.take();
      else if (word == ".file")
        lexer.skipLine();
      else if (word == ".section")
        lexer.skipPast("}");
      else if (word == ".pragma")
        lexer.skipPast(";");
      else if (word == ".entry" || word == ".func")
        parseFunction(lexer);
      else
        parseVariable(lexer);
    }
  } catch (const Fault &fault) {
    reject(describePosition(text, position), ": ", fault.what());
  }
}

void Module::parseHeader(Lexer &lexer) {
  int major, minor;
  lexer.expect(".version");
  if (std::sscanf(std::string(lexer.take()).c_str(), "%d.%d", &major, &minor) !=
      2)
    reject("expected a version");
  version = major * 10 + minor;

  lexer.expect(".target");
  std::string name(lexer.take());
  if (std::sscanf(name.c_str(), "sm_%d", &target) != 1)
    reject("unknown target '", name, "'");
  isTargetExact = name.ends_with('a');
  while (lexer.consume(","))
    lexer.take();
  int needed = target >= 100 ? 86 : target >= 89 ? 78 : target >= 80 ? 70 : 0;
  if (version < needed)
    reject("PTX ", major, ".", minor, " does not know ", name);

  lexer.expect(".address_size");
  lexer.expect("64");
}

static std::vector<Variable> parseParameters(Lexer &lexer) {
  std::vector<Variable> parameters;
  if (!lexer.consume("("))
    return parameters;
  while (!lexer.consume(")")) {
    if (!parameters.empty())
      lexer.expect(",");
    parameters.push_back(Variable::parse(lexer));
  }
  return parameters;
}

void Module::parseFunction(Lexer &lexer) {
  Function function;
  function.isEntry = lexer.take() == ".entry";
  function.results = parseParameters(lexer);
  std::string_view name = lexer.take();
  if (name.find('.') != name.npos)
    reject("a name cannot have a dot in it");
  function.parameters = parseParameters(lexer);

  while (lexer.peek().starts_with('.')) {
    std::string_view directive = lexer.take();
    if (directive == ".maxntid" || directive == ".reqntid") {
      Dim3 block = {1, 1, 1};
      int dim = 0;
      do
        block[dim] = lexer.takeInteger();
      while (++dim < 3 && lexer.consume(","));
      function.maxThreads = block[0] * block[1] * block[2];
      if (directive == ".reqntid")
        function.requiredBlock = block;
    } else if (directive == ".minnctapersm" || directive == ".maxnreg") {
      lexer.takeInteger();
    } else if (directive != ".noreturn") {
      reject("unknown directive '", directive, "'");
    }
  }
  if (!lexer.consume(";")) {
    function.body = lexer;
    lexer.skipBlock();
  }

  Function &known = functions[name];
  if (known.body && function.body)
    reject("'", name, "' is defined twice");
  if (!known.body)
    known = std::move(function);
}

void Module::parseVariable(Lexer &lexer) {
  Variable variable = Variable::parse(lexer);
  lexer.expect(";");
  size_t offset = 0;
  if (variable.space == Space::Global) {
    offset = alignTo(globals.size(), variable.alignment);
    globals.resize(offset + variable.bytes);
    std::ranges::copy(variable.initializer, globals.begin() + offset);
  }
  variables[variable.name] = {variable, offset};
}

const Kernel *Module::getKernel(std::string_view name) {
  auto function = functions.find(name);
  if (function == functions.end() || !function->second.isEntry ||
      !function->second.body)
    return nullptr;
  auto kernel = kernels.find(name);
  if (kernel == kernels.end())
    kernel = kernels.emplace(function->first, decodeKernel(*this, name)).first;
  return &kernel->second;
}
