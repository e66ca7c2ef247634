//===- RowConverter.cpp - Converts a weight as it is read -----------------===//

#include "Checkpoint/RowConverter.h"

#include "Base/Encodings.h"
#include "Base/TensorType.h"

#include <algorithm>

namespace shardc::runtime {

using format::kGroupSize;

bool isConvertible(std::optional<shardrt_dtype> dtype) {
  return dtype == SHARDRT_F16 || dtype == SHARDRT_BF16 || dtype == SHARDRT_F32;
}

template <typename Callback>
static void withConvertible(shardrt_dtype dtype, Callback callback) {
  if (dtype == SHARDRT_F16)
    return callback(Float16());
  return dtype == SHARDRT_BF16 ? callback(BFloat16())
                               : callback(Native<float>());
}

void convertElements(shardrt_dtype from, const std::byte *source,
                     shardrt_dtype to, std::byte *destination, int64_t count) {
  withConvertible(from, [&]<typename From>(From) {
    withConvertible(to, [&]<typename To>(To) {
      const auto *input = reinterpret_cast<const From::Stored *>(source);
      auto *output = reinterpret_cast<To::Stored *>(destination);
      for (int64_t i = 0; i < count; ++i)
        output[i] = To::narrow(From::widen(input[i]));
    });
  });
}

std::vector<int64_t> getFloatShape(const shardrt_tensor_info &weight) {
  std::vector<int64_t> shape(weight.max_shape,
                             weight.max_shape + weight.num_dims);
  if (!weight.quantization)
    return shape;
  shape.pop_back();
  shape.back() *= kGroupSize;
  if (weight.groups_columns)
    std::swap(shape.back(), shape.end()[-2]);
  return shape;
}

bool RowConverter::applies(const StoredTensor &tensor,
                           const shardrt_tensor_info &weight) {
  return (weight.quantization || tensor.blocks || tensor.pairedHeadRows) &&
         (weight.quantization || isConvertible(weight.dtype)) &&
         (tensor.blocks || isConvertible(tensor.dtype)) &&
         tensor.shape == getFloatShape(weight);
}

RowConverter::RowConverter(const StoredTensor &tensor,
                           const shardrt_tensor_info &weight, Reader reader)
    : tensor(tensor), weight(weight), reader(reader),
      info(weight.quantization ? format::findQuantization(weight.quantization)
                               : nullptr),
      keepsGroups(tensor.blocks && tensor.blocks->info == info &&
                  !weight.groups_columns),
      unitElements(info ? kGroupSize : 1),
      unitBytes(info ? info->getBytes() : getElementBytes(weight.dtype)),
      rowElements(tensor.shape.size() < 2 ? 1
                  : weight.groups_columns ? tensor.shape.end()[-2]
                                          : tensor.shape.back()) {}

void RowConverter::readGroups(
    int64_t first, int64_t count,
    FunctionRef<void(int64_t, const QuantizedGroup &)> visit) {
  const GgufBlockType &type = *tensor.blocks;
  int64_t skipped = first % type.numGroups;
  stored.resize((skipped + count + type.numGroups - 1) / type.numGroups *
                type.bytes);
  reader(first / type.numGroups * type.bytes, stored);
  const auto *blocks = reinterpret_cast<const uint8_t *>(stored.data());
  for (int64_t index = 0; index < count; ++index) {
    auto [block, inBlock] = std::div(skipped + index, type.numGroups);
    visit(index, type.readGroup(blocks + block * type.bytes, int(inBlock)));
  }
}

void RowConverter::readFloats(int64_t first, int64_t count, float *floats) {
  if (tensor.dtype) {
    int64_t bytes = getElementBytes(*tensor.dtype);
    stored.resize(count * bytes);
    reader(first * bytes, stored);
    return convertElements(*tensor.dtype, stored.data(), SHARDRT_F32,
                           reinterpret_cast<std::byte *>(floats), count);
  }
  int64_t skipped = first % kGroupSize;
  readGroups(first / kGroupSize,
             (skipped + count + kGroupSize - 1) / kGroupSize,
             [&](int64_t index, const QuantizedGroup &group) {
               float values[kGroupSize];
               dequantizeGroup(*tensor.blocks->info, group, values);
               int64_t start = index * kGroupSize - skipped;
               int64_t begin = std::max<int64_t>(start, 0);
               std::copy_n(values + (begin - start),
                           std::min(start + kGroupSize, count) - begin,
                           floats + begin);
             });
}

/// The element at which the file has this row of the tensor.
int64_t RowConverter::findRowStart(int64_t row) const {
  if (int64_t rows = tensor.pairedHeadRows) {
    auto [half, inHalf] = std::div(row % rows, rows / 2);
    row += 2 * inHalf + half - row % rows;
  }
  return row * (tensor.shape.size() == 1 ? 1 : tensor.shape.back());
}

const float *RowConverter::readColumn(int64_t row) {
  constexpr int64_t kStripColumns = 256;
  if (row < stripStart || row >= stripEnd) {
    auto [matrix, column] = std::div(row, tensor.shape.back());
    int64_t count = std::min(kStripColumns, tensor.shape.back() - column);
    strip.resize(count * rowElements);
    floats.resize(count);
    for (int64_t i = 0; i < rowElements; ++i) {
      readFloats(findRowStart(matrix * rowElements + i) + column, count,
                 floats.data());
      for (int64_t j = 0; j < count; ++j)
        strip[j * rowElements + i] = floats[j];
    }
    stripStart = row;
    stripEnd = row + count;
  }
  return &strip[(row - stripStart) * rowElements];
}

void RowConverter::convert(int64_t row, int64_t first, int64_t count,
                           std::byte *units) {
  if (keepsGroups)
    return readGroups(findRowStart(row) / kGroupSize + first, count,
                      [&](int64_t index, const QuantizedGroup &group) {
                        packGroup(*info, group, units + index * unitBytes);
                      });
  const float *values;
  if (weight.groups_columns) {
    values = readColumn(row) + first * unitElements;
  } else {
    floats.resize(count * unitElements);
    readFloats(findRowStart(row) + first * unitElements, std::ssize(floats),
               floats.data());
    values = floats.data();
  }
  if (!info)
    return convertElements(SHARDRT_F32,
                           reinterpret_cast<const std::byte *>(values),
                           weight.dtype, units, count);
  for (int64_t index = 0; index < count; ++index)
    packGroup(*info, quantizeGroup(*info, values + index * kGroupSize),
              units + index * unitBytes);
}

void RowConverter::read(int64_t offset, std::span<std::byte> bytes) {
  int64_t rowUnits = rowElements / unitElements;
  while (!bytes.empty()) {
    auto [unit, skipped] = std::div(offset, unitBytes);
    auto [row, first] = std::div(unit, rowUnits);
    int64_t count =
        std::min((skipped + std::ssize(bytes) + unitBytes - 1) / unitBytes,
                 rowUnits - first);
    converted.resize(count * unitBytes);
    convert(row, first, count, converted.data());
    int64_t taken =
        std::min(std::ssize(converted) - skipped, std::ssize(bytes));
    std::copy_n(converted.begin() + skipped, taken, bytes.begin());
    offset += taken;
    bytes = bytes.subspan(taken);
  }
}

float RowConverter::findOverflow(int64_t offset, int64_t bytes) {
  if (keepsGroups || weight.dtype == SHARDRT_F32 ||
      tensor.dtype == SHARDRT_F16 || tensor.dtype == weight.dtype)
    return 0;
  // The least magnitudes that round to infinity. A group's header is of f16.
  float limit = weight.dtype == SHARDRT_BF16 ? 0x1.ffp127f : 65520.0f;
  int64_t first = offset / unitBytes, end = (offset + bytes) / unitBytes;
  floats.resize((end - first) * unitElements);
  readFloats(first * unitElements, std::ssize(floats), floats.data());
  auto overflows = [&](float value) {
    return std::abs(value) >= limit && std::abs(value) < INFINITY;
  };
  // Counting has no early exit, and so is vectorized.
  if (std::ranges::count_if(floats, overflows) == 0)
    return 0;
  return *std::ranges::find_if(floats, overflows);
}

} // namespace shardc::runtime
