//===- StoredWeight.cpp - Reads parts of a weight from a file -------------===//

#include "Checkpoint/StoredWeight.h"

#include "Base/Encodings.h"
#include "Base/TensorType.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace shardc::runtime {

static constexpr int64_t kPieceBytes = 256 << 10;
/// Runs that start this close to each other are read with the gaps between
/// them, which takes less time than a system call for each.
static constexpr int64_t kNearBytes = 256;

static bool isConvertible(std::optional<shardrt_dtype> dtype) {
  return dtype == SHARDRT_F16 || dtype == SHARDRT_BF16 || dtype == SHARDRT_F32;
}

template <typename Callback>
static void withConvertible(shardrt_dtype dtype, Callback callback) {
  if (dtype == SHARDRT_F16)
    return callback(Float16());
  return dtype == SHARDRT_BF16 ? callback(BFloat16())
                               : callback(Native<float>());
}

static void convertElements(shardrt_dtype from, const std::byte *source,
                            shardrt_dtype to, std::byte *destination,
                            int64_t count) {
  withConvertible(from, [&]<typename From>(From) {
    withConvertible(to, [&]<typename To>(To) {
      const auto *input = reinterpret_cast<const From::Stored *>(source);
      auto *output = reinterpret_cast<To::Stored *>(destination);
      for (int64_t i = 0; i < count; ++i)
        output[i] = To::narrow(From::widen(input[i]));
    });
  });
}

StoredWeight::StoredWeight(const SafetensorsReader &file,
                           const StoredTensor &tensor,
                           const shardrt_tensor_info &expected)
    : file(&file), tensor(&tensor), dtype(expected.dtype) {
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

void StoredWeight::read(int64_t offset, std::span<std::byte> bytes) const {
  read(Region::getRange(getBytes(), offset, std::ssize(bytes)),
       [&](const Box &box, const std::byte *source) {
         copyOnHost(box, source, bytes.data());
       });
}

int64_t StoredWeight::getBytes() const {
  return countBytes(dtype, tensor->shape);
}

void StoredWeight::checkNoOverflow(int64_t offset, int64_t bytes) const {
  if (!isConvertible(dtype) || dtype == SHARDRT_F32 || tensor->dtype == dtype ||
      tensor->dtype == SHARDRT_F16)
    return;
  // The least magnitudes that round to infinity.
  float limit = dtype == SHARDRT_F16 ? 65520.0f : 0x1.ffp127f;
  withConvertible(*tensor->dtype, [&]<typename From>(From) {
    std::vector<typename From::Stored> values(bytes / getElementBytes(dtype));
    file->read(*tensor, toStored(offset),
               std::as_writable_bytes(std::span(values)));
    auto overflows = [&](From::Stored value) {
      float magnitude = std::abs(From::widen(value));
      return magnitude >= limit && magnitude < INFINITY;
    };
    // Counting has no early exit, and so is vectorized.
    if (std::ranges::count_if(values, overflows) == 0)
      return;
    std::ostringstream value;
    value << From::widen(*std::ranges::find_if(values, overflows));
    failArgument("tensor '", tensor->name, "' in '", file->getPath(),
                 "' has the value ", value.str(), ", which overflows ",
                 getName(dtype), "; compile the program in ",
                 tensor->dtypeName);
  });
}

} // namespace shardc::runtime
