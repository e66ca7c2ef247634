//===- Target.h - Machine code for a CPU ------------------------*- C++ -*-===//

#ifndef SHARDC_LIB_CODEGEN_CPU_TARGET_H
#define SHARDC_LIB_CODEGEN_CPU_TARGET_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace shardc::codegen {
using namespace mlir;

/// An x86-64 or AArch64 processor that runs Linux.
class CPUTarget {
public:
  enum class Output { LLVMIR, Assembly, Object };

  /// `name` is one of LLVM's, of either architecture, or empty for the host.
  static llvm::Expected<CPUTarget> get(StringRef name);

  std::string getArchitecture() const;
  /// All that the code may rely on, by LLVM's names.
  std::vector<std::string> getFeatures() const;
  bool hasNativeF16() const;

  /// Optimizes and compiles a module in the LLVM dialect. Each function in it
  /// is exported as a kernel, with the signature that Program.fbs gives.
  llvm::Expected<std::string> compile(ModuleOp kernels, Output output) const;

private:
  std::shared_ptr<llvm::TargetMachine> machine;
};

} // namespace shardc::codegen

#endif // SHARDC_LIB_CODEGEN_CPU_TARGET_H
