//===- RankWeights.cpp - The tensors that stay on a rank ------------------===//

#include "Execution/RankWeights.h"

#include "Base/MemoryLayout.h"
#include "Base/TensorType.h"
#include "Execution/Steps/QuantizedOperand.h"

namespace shardc::runtime {

static std::optional<MatrixStack> findPacked(const format::Tensor &tensor,
                                             int64_t bytes, RankSizes sizes) {
  const format::PackedMatrices *packed = tensor.packed();
  if (!packed || bytes == 0)
    return std::nullopt;
  MatrixStack stack = {0, sizes[packed->rows()], sizes[packed->columns()],
                       packed->transposed(),
                       getElementBytes(convert(tensor.element_type()))};
  if (stack.rows > 0 && stack.columns > 0)
    stack.count = bytes / stack.elementBytes / stack.rows / stack.columns;
  if (stack.getBytes() != bytes)
    failMalformed("the matrices of '", convert(tensor.name()),
                  "' do not fill its region");
  return stack;
}

RankWeights::RankWeights(const format::Program &program, const Sizes &sizes,
                         RankContext &context)
    : context(context), device(context.device) {
  MemoryLayout layout;
  int64_t spareBytes = 0, relayBytes = 0;
  for (const format::Tensor *tensor : *program.weights()) {
    TensorPart part(*tensor, context);
    part.plan(sizes);
    bool isShared = tensor->role() == format::TensorRole::Parameter &&
                    !tensor->is_trained() && !part.isPartial() &&
                    context.device.usesHostMemory() && !part.writesToWhole();
    weights.push_back(
        {part, isShared,
         findPacked(*tensor, part.getBytes(), sizes.on(context.rank)),
         std::nullopt});
    if (tensor->quantization() && device.usesHostMemory())
      weights.back().interleaved =
          measureQuantizedPart(*tensor, sizes.on(context.rank));
    if (part.isPartial())
      spareBytes = std::max(spareBytes, part.getBytes());
    relayBytes = std::max(relayBytes, part.getRelayBytes());
  }
  std::vector<int64_t> offsets(weights.size(), -1);
  if (program.adjacent_weights())
    for (const format::AdjacentWeights *run : *program.adjacent_weights()) {
      int64_t bytes = 0;
      for (uint32_t i : *run->weights())
        offsets[i] = layout.getTotalBytes() +
                     std::exchange(bytes, bytes + weights[i].part.getBytes());
      layout.reserve(bytes);
    }
  for (size_t i = 0; i < weights.size(); ++i)
    if (offsets[i] < 0)
      offsets[i] =
          weights[i].isShared
              ? 0
              : layout.reserve(program.weights()->Get(i)->max_local_bytes());
  int64_t spareOffset = layout.reserve(spareBytes);
  int64_t relayOffset = layout.reserve(relayBytes);

  memory = context.device.allocate(layout.getTotalBytes());
  spare = memory.get() + spareOffset;
  relay = memory.get() + relayOffset;
  for (size_t i = 0; i < weights.size(); ++i)
    weights[i].data = memory.get() + offsets[i];
}

void RankWeights::share(FunctionRef<const RankWeights &(int)> getWeights) {
  for (size_t i = 0; i < weights.size(); ++i)
    if (weights[i].isShared)
      weights[i].data = getWeights(weights[i].part.getFirstHolder()).getData(i);
}

void RankWeights::set(size_t weight, const std::byte *whole) {
  write(weights[weight],
        [&](std::byte *dense) { weights[weight].part.scatter(whole, dense); });
}

void RankWeights::load(size_t weight, const StoredWeight &stored) {
  write(weights[weight],
        [&](std::byte *dense) { weights[weight].part.scatter(stored, dense); });
}

void RankWeights::load(size_t weight, std::span<const StoredPart> parts) {
  write(weights[weight],
        [&](std::byte *dense) { weights[weight].part.scatter(parts, dense); });
}

void RankWeights::setFromFirstRank(size_t weight, const std::byte *whole) {
  broadcast(weights[weight], [&](const Region &chunk) {
    device.copyIn({.runBytes = chunk.getBytes()},
                  whole + *chunk.getContiguousOffset(), relay);
  });
}

void RankWeights::loadFromFirstRank(size_t weight, const StoredWeight &stored) {
  broadcast(weights[weight], [&](const Region &chunk) {
    stored.read(chunk, [&](const Box &box, const std::byte *source) {
      device.copyIn(box, source, relay);
    });
  });
}

void RankWeights::broadcast(const Weight &weight,
                            FunctionRef<void(const Region &)> read) {
  // Both are whole elements, and the same on all ranks.
  int64_t maxBytes = std::min<int64_t>(weight.part.getRelayBytes(), 16 << 20);
  int64_t wholeBytes = weight.part.getWholeBytes();
  write(weight, [&](std::byte *dense) {
    for (int64_t start = 0; start < wholeBytes && maxBytes; start += maxBytes) {
      int64_t bytes = std::min(maxBytes, wholeBytes - start);
      Region chunk = Region::getRange(wholeBytes, start, bytes);
      if (context.rank == 0)
        read(chunk);
      context.getWorld().broadcast(/*root=*/0, relay, bytes, context.rank == 0);
      weight.part.scatter(chunk, relay, dense);
    }
  });
}

void RankWeights::write(const Weight &weight,
                        FunctionRef<void(std::byte *)> fill) {
  if (weight.isShared)
    return;
  if (!weight.packed) {
    fill(weight.data);
    if (weight.interleaved)
      interleave(weight.interleaved->at(weight.data));
    return;
  }
  DeviceMemory dense = device.allocate(weight.part.getBytes());
  fill(dense.get());
  device.pack(*weight.packed, dense.get(), weight.data);
  device.synchronize();
}

DeviceMemory RankWeights::unpack(const Weight &weight) {
  if (!weight.packed && !weight.interleaved)
    return nullptr;
  DeviceMemory dense = device.allocate(weight.part.getBytes());
  if (weight.packed) {
    device.unpack(*weight.packed, weight.data, dense.get());
  } else {
    device.copy({.runBytes = weight.part.getBytes()}, weight.data, dense.get());
    deinterleave(weight.interleaved->at(dense.get()));
  }
  return dense;
}

void RankWeights::get(size_t weight, std::byte *whole) {
  Weight &held = weights[weight];
  DeviceMemory dense = held.isShared ? nullptr : unpack(held);
  held.part.gather(dense ? dense.get() : held.data, spare, relay, whole);
  if (dense)
    device.synchronize();
}

void RankWeights::readPart(
    size_t weight, bool isWanted,
    FunctionRef<void(std::span<const std::byte>)> visit) {
  Weight &held = weights[weight];
  int64_t bytes = held.part.getBytes();
  DeviceMemory unpacked =
      isWanted || held.part.isPartial() ? unpack(held) : nullptr;
  const std::byte *dense = unpacked ? unpacked.get() : held.data;
  if (held.part.isPartial()) {
    held.part.combine(dense, spare);
    dense = spare;
  }
  device.synchronize();
  if (!isWanted)
    return;
  if (device.usesHostMemory())
    return visit({dense, size_t(bytes)});
  std::vector<std::byte> piece(std::min<int64_t>(bytes, 16 << 20));
  for (int64_t start = 0; start < bytes; start += std::ssize(piece)) {
    int64_t count = std::min(std::ssize(piece), bytes - start);
    device.copyOut({.runBytes = count}, dense + start, piece.data());
    device.synchronize();
    visit({piece.data(), size_t(count)});
  }
}

} // namespace shardc::runtime
