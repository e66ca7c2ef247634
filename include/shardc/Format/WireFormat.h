//===- WireFormat.h - The room that fp8 takes -------------------*- C++ -*-===//
//
// Elements travel in blocks of up to 128, and each transfer begins a block:
//
//   | scale: f32 | code | code | ... | zeros, up to a multiple of 4 bytes |
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_FORMAT_WIREFORMAT_H
#define SHARDC_FORMAT_WIREFORMAT_H

#include <stdint.h>

namespace shardc::fp8 {

inline constexpr int kBlockElements = 128;
inline constexpr int kScaleBytes = sizeof(float);
inline constexpr int kBlockBytes = kScaleBytes + kBlockElements;

constexpr int64_t countBlocks(int64_t numElements) {
  return (numElements + kBlockElements - 1) / kBlockElements;
}

constexpr int64_t countWireBytes(int64_t numElements) {
  return (countBlocks(numElements) +
          (numElements + kScaleBytes - 1) / kScaleBytes) *
         kScaleBytes;
}

enum class Pattern { AllReduce, ReduceScatter, Move };

/// The most memory that a member needs for codes, if its messages have up to
/// `numSent` and `numReceived` elements in all.
constexpr int64_t boundScratchBytes(Pattern pattern, int64_t numMembers,
                                    int64_t numTransfers, int64_t numSent,
                                    int64_t numReceived) {
  // In each message, each transfer may end in a block of one element.
  auto boundBlocks = [&](int64_t numElements, int64_t numMessages) {
    return numElements / kBlockElements + __int128(numMessages) * numTransfers;
  };
  __int128 numBlocks = 0;
  if (pattern == Pattern::AllReduce)
    numBlocks = boundBlocks(numSent, 1) +
                (boundBlocks(numSent, 1) / numMembers + 1) * (numMembers + 1);
  else if (pattern == Pattern::ReduceScatter)
    numBlocks = boundBlocks(numSent, numMembers) +
                boundBlocks(numReceived, 1) * numMembers;
  else
    numBlocks =
        boundBlocks(numSent, numMembers) + boundBlocks(numReceived, numMembers);
  constexpr int64_t kMaxBlocks = INT64_MAX / 2 / kBlockBytes;
  return (numBlocks < kMaxBlocks ? numBlocks : kMaxBlocks) * kBlockBytes;
}

} // namespace shardc::fp8

#endif // SHARDC_FORMAT_WIREFORMAT_H
