//===- ToolFiles.h - The compiler's input and output files ------*- C++ -*-===//

#ifndef SHARDC_SUPPORT_TOOLFILES_H
#define SHARDC_SUPPORT_TOOLFILES_H

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace shardc {

/// Reads a file, or for "-" standard input. Text comes back as UTF-8 without a
/// byte-order mark, and is refused if it would overflow the parser's stack.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
readInput(llvm::StringRef path);

/// Replaces a file whole or not at all, or for "-" writes standard output.
llvm::Error writeOutput(llvm::StringRef path, llvm::StringRef contents);

} // namespace shardc

#endif // SHARDC_SUPPORT_TOOLFILES_H
