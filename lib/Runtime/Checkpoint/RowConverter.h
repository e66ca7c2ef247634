//===- RowConverter.h - Converts a weight as it is read ---------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_ROWCONVERTER_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_ROWCONVERTER_H

#include "Checkpoint/GgufBlocks.h"
#include "Checkpoint/TensorFile.h"

namespace shardc::runtime {

/// Whether it is f32, f16 or bf16, which convert to each other.
bool isConvertible(std::optional<shardrt_dtype> dtype);

void convertElements(shardrt_dtype from, const std::byte *source,
                     shardrt_dtype to, std::byte *destination, int64_t count);

/// The shape of the floats that a weight is, or stands for.
std::vector<int64_t> getFloatShape(const shardrt_tensor_info &weight);

/// Gives a weight's bytes from a tensor that needs more than a change of dtype:
/// one of the two is quantized, or the tensor's rows are in another order. It
/// serves one thread, and holds a few rows at a time.
class RowConverter {
public:
  /// Fills its span from an offset within the tensor.
  using Reader = FunctionRef<void(uint64_t, std::span<std::byte>)>;

  /// Whether `tensor` needs a converter to become `weight`, and has the shape.
  static bool applies(const StoredTensor &tensor,
                      const shardrt_tensor_info &weight);

  RowConverter(const StoredTensor &tensor, const shardrt_tensor_info &weight,
               Reader reader);

  /// Fills `bytes` from `offset` within the weight.
  void read(int64_t offset, std::span<std::byte> bytes);

  /// A finite value that is too large for the weight, or 0. Ranges that
  /// together cover the weight look at all values.
  float findOverflow(int64_t offset, int64_t bytes);

private:
  /// `first` counts the tensor's own elements or groups, in the file's order.
  void readFloats(int64_t first, int64_t count, float *floats);
  void
  readGroups(int64_t first, int64_t count,
             FunctionRef<void(int64_t index, const QuantizedGroup &)> visit);
  int64_t findRowStart(int64_t row) const;
  const float *readColumn(int64_t row);
  /// Converts `count` units of one of the weight's rows, from `first` on.
  void convert(int64_t row, int64_t first, int64_t count, std::byte *units);

  const StoredTensor &tensor;
  const shardrt_tensor_info &weight;
  Reader reader;
  /// Null if the weight has floats.
  const format::QuantizationInfo *info;
  /// Whether the tensor's groups are the weight's, so that none is rounded.
  bool keepsGroups;
  /// A *unit* is one of the weight's groups, or else one of its elements.
  int64_t unitElements, unitBytes, rowElements;

  std::vector<std::byte> stored, converted;
  std::vector<float> floats;
  /// Some of the tensor's columns, if those are the weight's rows.
  std::vector<float> strip;
  int64_t stripStart = 0, stripEnd = 0;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_ROWCONVERTER_H
