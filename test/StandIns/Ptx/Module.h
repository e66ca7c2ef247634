//===- Module.h - A PTX module ----------------------------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_MODULE_H
#define SHARDC_TEST_STANDINS_PTX_MODULE_H

#include "Kernel.h"

#include <map>
#include <memory>

namespace shardc::ptx {

struct Function {
  bool isEntry = false;
  std::vector<Variable> results, parameters;
  uint32_t maxThreads = 1024;
  std::optional<Dim3> requiredBlock;
  /// At the opening brace. Absent if the function is only declared.
  std::optional<Lexer> body;
};

struct ModuleVariable {
  Variable variable;
  /// Into `Module::globals`, for a variable in global memory.
  size_t offset;
};

/// Parses all but the bodies of functions, which wait until they are needed.
/// Errors are thrown as `Fault`s.
class Module {
public:
  explicit Module(std::string source);
  Module(const Module &) = delete;

  /// Null if there is no such entry.
  const Kernel *getKernel(std::string_view name);

  const std::string text;
  /// 78 for PTX 7.8, and 80 for sm_80.
  int version = 0, target = 0;
  /// As sm_90a is, whose code runs on no later GPU.
  bool isTargetExact = false;
  std::map<std::string_view, Function> functions;
  std::map<std::string_view, ModuleVariable> variables;
  /// What the variables in global memory start as.
  std::vector<std::byte> globals;

private:
  void parseHeader(Lexer &lexer);
  void parseFunction(Lexer &lexer);
  void parseVariable(Lexer &lexer);

  std::map<std::string_view, Kernel> kernels;
};

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_MODULE_H
