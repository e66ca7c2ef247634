//===- StoredWeight.cpp - Reads parts of a weight from a file -------------===//

#include "Checkpoint/StoredWeight.h"

#include "Base/TensorType.h"
#include "Checkpoint/RowConverter.h"

#include <algorithm>
#include <functional>
#include <sstream>

namespace shardc::runtime {

static constexpr int64_t kPieceBytes = 256 << 10;
/// Runs that start this close to each other are read with the gaps between
/// them, which takes less time than a system call for each.
static constexpr int64_t kNearBytes = 256;

StoredWeight::StoredWeight(const TensorFile &file, const StoredTensor &tensor,
                           const shardrt_tensor_info &expected)
    : file(&file), tensor(&tensor), dtype(expected.dtype) {
  if (RowConverter::applies(tensor, expected)) {
    converted = &expected;
    return;
  }
  if (expected.quantization && tensor.dtype != dtype)
    failArgument(describe("weight", expected), " must be floats of the shape ",
                 formatType("", getFloatShape(expected)), ", but is ",
                 formatType(tensor.dtypeName, tensor.shape), " in '",
                 file.getPath(), "'");
  bool converts = isConvertible(tensor.dtype) && isConvertible(dtype);
  bool hasSameBits =
      tensor.dtype == dtype ||
      (file.isSignless() && tensor.dtype == getComputeType(dtype));
  if ((!hasSameBits && !converts) || !hasStaticSizes(expected, tensor.shape))
    failArgument(describe("weight", expected), " must be ",
                 formatType(expected), ", but is ",
                 formatType(tensor.dtypeName, tensor.shape), " in '",
                 file.getPath(), "'");
}

int64_t StoredWeight::toStored(int64_t bytes) const {
  return bytes / getElementBytes(dtype) * getElementBytes(*tensor->dtype);
}

/// Returns the end of what it has written.
std::byte *StoredWeight::readRuns(std::span<const Box::Loop> loops,
                                  int64_t offset, int64_t runBytes,
                                  std::byte *destination) const {
  if (loops.empty()) {
    file->read(*tensor, offset, std::span(destination, runBytes));
    return destination + runBytes;
  }
  int64_t count = loops.front().count;
  int64_t stride = toStored(loops.front().stride[Source]);
  if (loops.size() > 1 || stride > kNearBytes) {
    for (int64_t i = 0; i < count; ++i)
      destination = readRuns(loops.subspan(1), offset + i * stride, runBytes,
                             destination);
    return destination;
  }
  std::vector<std::byte> window((count - 1) * stride + runBytes);
  file->read(*tensor, offset, window);
  for (int64_t i = 0; i < count; ++i)
    destination = std::copy_n(&window[i * stride], runBytes, destination);
  return destination;
}

void StoredWeight::read(
    const Region &part,
    FunctionRef<void(const Box &, const std::byte *)> copy) const {
  readOverlap(part.getWhole(), part, copy);
}

void StoredWeight::readOverlap(
    const Region &has, const Region &part,
    FunctionRef<void(const Box &, const std::byte *)> copy) const {
  if (converted)
    return readConverted(has, part, copy);
  int64_t maxBytes = std::min(kPieceBytes, part.getBytes());
  std::vector<std::byte> stored(toStored(maxBytes));
  bool converts = tensor->dtype != dtype && isConvertible(dtype);
  std::vector<std::byte> converted(converts ? maxBytes : 0);
  auto readPiece = [&](const Box &piece) {
    readRuns(piece.getLoops(), toStored(piece.offset[Source]),
             toStored(piece.runBytes), stored.data());
    if (!converted.empty())
      convertElements(*tensor->dtype, stored.data(), dtype, converted.data(),
                      piece.getBytes() / getElementBytes(dtype));
    copy(piece.withDense(Source, 0),
         converted.empty() ? stored.data() : converted.data());
  };
  forEachOverlap(has, part, [&](const Box &box) {
    // Fewer short runs, so that a window with their gaps stays small too.
    int64_t bytes =
        std::min(box.runBytes, kNearBytes) * (kPieceBytes / kNearBytes);
    box.forEachPiece(bytes, box.numLoops, readPiece);
  });
}

static void forEachRun(std::span<const Box::Loop> loops, int64_t offset,
                       FunctionRef<void(int64_t offset)> visit) {
  if (loops.empty())
    return visit(offset);
  for (int64_t i = 0; i < loops.front().count; ++i)
    forEachRun(loops.subspan(1), offset + i * loops.front().stride[Source],
               visit);
}

void StoredWeight::readConverted(
    const Region &has, const Region &part,
    FunctionRef<void(const Box &, const std::byte *)> copy) const {
  auto read = std::bind_front(&TensorFile::read, file, std::cref(*tensor));
  RowConverter converter(*tensor, *converted, read);
  std::vector<std::byte> bytes(std::min(kPieceBytes, part.getBytes()));
  auto readPiece = [&](const Box &piece) {
    std::span<std::byte> rest = bytes;
    forEachRun(piece.getLoops(), piece.offset[Source], [&](int64_t offset) {
      converter.read(offset, rest.first(piece.runBytes));
      rest = rest.subspan(piece.runBytes);
    });
    copy(piece.withDense(Source, 0), bytes.data());
  };
  forEachOverlap(has, part, [&](const Box &box) {
    box.forEachPiece(kPieceBytes, box.numLoops, readPiece);
  });
}

void StoredWeight::read(int64_t offset, std::span<std::byte> bytes) const {
  read(Region::getRange(getBytes(), offset, std::ssize(bytes)),
       [&](const Box &box, const std::byte *source) {
         copyOnHost(box, source, bytes.data());
       });
}

int64_t StoredWeight::getBytes() const {
  if (converted)
    return countBytes(dtype, {converted->max_shape, converted->num_dims});
  return countBytes(dtype, tensor->shape);
}

void StoredWeight::checkNoOverflow(int64_t offset, int64_t bytes) const {
  if (!converted && !isConvertible(dtype))
    return;
  shardrt_tensor_info plain = {};
  plain.dtype = dtype;
  auto read = std::bind_front(&TensorFile::read, file, std::cref(*tensor));
  float large = RowConverter(*tensor, converted ? *converted : plain, read)
                    .findOverflow(offset, bytes);
  if (large == 0)
    return;
  std::ostringstream value;
  value << large;
  failArgument("tensor '", tensor->name, "' in '", file->getPath(),
               "' has the value ", value.str(), ", which ",
               isConvertible(dtype)
                   ? concat("overflows ", getName(dtype),
                            "; compile the program in ",
                            tensor->dtype ? tensor->dtypeName : "f32")
                   : "is too large to quantize");
}

} // namespace shardc::runtime
