//===- ToolFiles.cpp - The compiler's input and output files --------------===//

#include "shardc/Support/ToolFiles.h"

#include "shardc/Format/Envelope.h"
#include "shardc/Support/Nesting.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"

using namespace llvm;

static constexpr size_t kMaxNesting = 256;

Expected<std::unique_ptr<MemoryBuffer>> shardc::readInput(StringRef path) {
  auto refuse = [&](const Twine &reason) {
    return createStringError("cannot read '" + path + "': " + reason);
  };
  auto file = MemoryBuffer::getFileOrSTDIN(path);
  if (!file)
    return refuse(file.getError().message());
  StringRef text = (*file)->getBuffer();
  if (mlir::isBytecode(**file) || format::hasMagic(arrayRefFromStringRef(text)))
    return std::move(*file);

  std::string converted;
  if (ArrayRef bytes(text.data(), text.size()); hasUTF16ByteOrderMark(bytes)) {
    if (!convertUTF16ToUTF8String(bytes, converted))
      return refuse("it is not valid UTF-16");
    text = converted;
  }
  text.consume_front("\xEF\xBB\xBF");
  if (std::optional<size_t> offset = findDeepNesting(text, kMaxNesting))
    return refuse("in line " + Twine(1 + text.take_front(*offset).count('\n')) +
                  ", brackets are nested more than " + Twine(kMaxNesting) +
                  " deep");
  if (text.data() == (*file)->getBufferStart())
    return std::move(*file);
  return MemoryBuffer::getMemBufferCopy(text, (*file)->getBufferIdentifier());
}

/// A stream that still has an error would end the process.
static std::error_code writeAll(raw_fd_ostream &stream, StringRef contents) {
  stream << contents;
  stream.flush();
  std::error_code error = stream.error();
  stream.clear_error();
  return error;
}

static std::error_code write(StringRef path, StringRef contents) {
  // A pipe or a device must not be replaced.
  if (path == "-" ||
      (sys::fs::exists(path) && !sys::fs::is_regular_file(path))) {
    std::error_code error;
    raw_fd_ostream stream(path, error);
    return error ? error : writeAll(stream, contents);
  }
  // Nor must a link.
  SmallString<128> target;
  if (!sys::fs::real_path(path, target))
    path = target;
  auto draft = sys::fs::TempFile::create(path + ".%%%%%%.tmp");
  if (!draft)
    return errorToErrorCode(draft.takeError());
  raw_fd_ostream stream(draft->FD, /*shouldClose=*/false);
  if (std::error_code error = writeAll(stream, contents)) {
    consumeError(draft->discard());
    return error;
  }
  return errorToErrorCode(draft->keep(path));
}

Error shardc::writeOutput(StringRef path, StringRef contents) {
  if (std::error_code error = write(path, contents))
    return createStringError("cannot write '" + path + "': " + error.message());
  return Error::success();
}
