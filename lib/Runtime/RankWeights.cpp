//===- RankWeights.cpp - The tensors that stay on a rank ------------------===//

#include "RankWeights.h"

#include "MemoryLayout.h"

namespace shardc::runtime {

RankWeights::RankWeights(const format::Program &program, const Sizes &sizes,
                         RankContext &context) {
  MemoryLayout layout;
  std::vector<int64_t> offsets;
  int64_t spareBytes = 0, relayBytes = 0;
  for (const format::Tensor *tensor : *program.weights()) {
    TensorPart part(*tensor, context);
    part.plan(sizes);
    bool isShared = tensor->role() == format::TensorRole::Parameter &&
                    !part.isPartial() && context.device.usesHostMemory() &&
                    !part.writesToWhole();
    weights.push_back({part, isShared});
    offsets.push_back(isShared ? 0 : layout.reserve(tensor->max_local_bytes()));
    if (part.isPartial())
      spareBytes = std::max(spareBytes, part.getBytes());
    relayBytes = std::max(relayBytes, part.getRelayBytes());
  }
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
  if (const auto &[part, isShared, data] = weights[weight]; !isShared)
    part.scatter(whole, data);
}

void RankWeights::load(size_t weight, const StoredWeight &stored) {
  if (const auto &[part, isShared, data] = weights[weight]; !isShared)
    part.scatter(stored, data);
}

void RankWeights::get(size_t weight, std::byte *whole) {
  weights[weight].part.gather(weights[weight].data, spare, relay, whole);
}

} // namespace shardc::runtime
