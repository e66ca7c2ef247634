//===- TensorPart.cpp - A rank's part of a caller's tensor ----------------===//

#include "Execution/TensorPart.h"

#include "Base/Combine.h"
#include "Base/Error.h"
#include "Base/TensorType.h"
#include "Program/RankGroup.h"

namespace shardc::runtime {

TensorPart::TensorPart(const format::Tensor &tensor, RankContext &context)
    : tensor(tensor), context(context),
      partialGroup(context.getPartialCommunicator(tensor)) {
  if (context.isMultiProcess) {
    world = &context.getWorld();
    regions.resize(context.numRanks);
    counts.resize(context.numRanks);
  }
}

void TensorPart::plan(const Sizes &sizes) {
  auto getRegion = [&](int rank) {
    return sizes.on(rank).getRegion(*tensor.region(), tensor.element_type());
  };
  region = getRegion(context.rank);
  firstHolder = 0;
  while (getRegion(firstHolder) != region)
    ++firstHolder;

  uint64_t wholeBytes = getElementBytes(convert(tensor.element_type()));
  for (uint32_t size : *tensor.shape())
    wholeBytes *= sizes.on(context.rank)[size];
  auto check = [&](const Region &region) {
    if (uint64_t(region.getWholeBytes()) != wholeBytes ||
        uint64_t(region.getBytes()) > tensor.max_local_bytes())
      failMalformed("the region of '", convert(tensor.name()),
                    "' does not fit its shape or its bound");
  };
  check(region);
  for (size_t rank = 0; rank < regions.size(); ++rank)
    check(regions[rank] = getRegion(rank));

  gap = 0;
  if (tensor.run_length() && region.getFactors().size() == 2 && !isPartial() &&
      context.device.usesHostMemory()) {
    Factor run = region.getFactors().back();
    int64_t bytes = getElementBytes(convert(tensor.element_type()));
    if (run.extent / bytes == sizes.on(context.rank)[*tensor.run_length()])
      gap = (run.size - run.extent) / bytes;
  }
}

std::byte *TensorPart::findRunsIn(std::byte *whole) const {
  std::span<const Factor> factors = region.getFactors();
  return whole + factors[0].start * factors[1].size + factors[1].start;
}

std::byte *TensorPart::findIn(std::byte *whole) const {
  std::optional<int64_t> offset = region.getContiguousOffset();
  if (!offset || getBytes() == 0 || holdsIdentity() ||
      !context.device.canWorkOn(whole + *offset))
    return nullptr;
  return whole + *offset;
}

void TensorPart::scatter(const std::byte *whole, std::byte *part) const {
  if (holdsIdentity())
    return fillWithIdentity(part);
  copyIn(region.getWhole(), whole, part);
}

void TensorPart::scatter(const StoredWeight &whole, std::byte *part) const {
  if (holdsIdentity())
    return fillWithIdentity(part);
  whole.read(region, [&](const Box &box, const std::byte *source) {
    context.device.copyIn(box, source, part);
  });
}

void TensorPart::scatter(std::span<const StoredPart> whole,
                         std::byte *part) const {
  if (holdsIdentity())
    return fillWithIdentity(part);
  for (const auto &[has, stored] : whole)
    stored.readOverlap(has, region,
                       [&](const Box &box, const std::byte *source) {
                         context.device.copyIn(box, source, part);
                       });
}

void TensorPart::scatter(const Region &chunk, const std::byte *source,
                         std::byte *part) const {
  if (holdsIdentity())
    return fillWithIdentity(part);
  forEachOverlap(chunk, region, [&](const Box &box) {
    context.device.copy(box, source, part);
  });
}

void TensorPart::gather(const std::byte *part, std::byte *spare,
                        std::byte *relay, std::byte *whole) {
  combine(part, spare);
  copyToWhole(isPartial() ? spare : part, relay, whole);
}

void TensorPart::combine(const std::byte *part, std::byte *combined) {
  if (partialGroup)
    partialGroup->allReduce(getComputeType(convert(tensor.element_type())),
                            convert(tensor.combiner()), part, combined,
                            getBytes());
}

void TensorPart::copyToWhole(const std::byte *part, std::byte *relay,
                             std::byte *whole) {
  std::optional<int64_t> offset = region.getContiguousOffset();
  bool isInPlace = offset && getBytes() > 0 && part == whole + *offset;
  if (writesToWhole() && !isInPlace)
    copyOut(region, part, whole);
  if (needsOtherProcesses())
    gatherFromProcesses(part, relay, whole);
}

bool TensorPart::needsOtherProcesses() const {
  return world && std::ranges::count(regions, region) < context.numRanks;
}

/// The first holders send in turn, so that one part's memory will do.
void TensorPart::gatherFromProcesses(const std::byte *part, std::byte *relay,
                                     std::byte *whole) {
  for (int sender = 0; sender < context.numRanks; ++sender) {
    const Region &sent = regions[sender];
    if (std::ranges::find(regions, sent) != regions.begin() + sender)
      continue;
    std::ranges::fill(counts, 0);
    counts[sender] = sent.getBytes();
    world->wait(world->start({.kind = SHARDRT_ALL_GATHER,
                              .send = part,
                              .sendCounts = {&counts[context.rank], 1},
                              .receive = relay,
                              .receiveCounts = counts,
                              .location = convert(tensor.location())}));
    if (sent != region)
      copyOut(sent, relay, whole);
  }
}

void TensorPart::copyOut(const Region &has, const std::byte *source,
                         std::byte *whole) const {
  forEachOverlap(has, has.getWhole(), [&](const Box &box) {
    context.device.copyOut(box, source, whole);
  });
}

void TensorPart::copyIn(const Region &has, const std::byte *source,
                        std::byte *part) const {
  forEachOverlap(has, region, [&](const Box &box) {
    context.device.copyIn(box, source, part);
  });
}

bool TensorPart::holdsIdentity() const {
  return (tensor.combiner() == format::Combiner::Sum ||
          tensor.combiner() == format::Combiner::Prod) &&
         !isFirstOfGroup(*tensor.partial(), context.rank);
}

void TensorPart::fillWithIdentity(std::byte *part) const {
  context.device.fill(
      getIdentity(convert(tensor.element_type()), convert(tensor.combiner())),
      part, getBytes());
}

} // namespace shardc::runtime
