//===- GgufBlocks.cpp - GGUF's quantized types ----------------------------===//
//
// Each function's comment lists the fields of its block, with their bytes.
//
//===----------------------------------------------------------------------===//

#include "Checkpoint/GgufBlocks.h"

namespace shardc::runtime {

using format::findQuantization;
using format::kGroupSize;

static uint16_t readWord(const uint8_t *bytes) {
  return bytes[0] | bytes[1] << 8;
}

/// Adds `bits` bits of each of 32 bytes, from bit `from` up, at bit `to`.
static void addBits(QuantizedGroup &group, const uint8_t *bytes, int from,
                    int bits, int to) {
  for (int i = 0; i < kGroupSize; ++i)
    group.integers[i] |= (bytes[i] >> from & ((1 << bits) - 1)) << to;
}

/// The low nibbles of 16 bytes come first, and then the high ones.
static QuantizedGroup readNibbles(const uint8_t *block,
                                  const uint8_t *nibbles) {
  constexpr int kHalf = kGroupSize / 2;
  QuantizedGroup group = {{}, {readWord(block)}};
  for (int i = 0; i < kHalf; ++i) {
    group.integers[i] = nibbles[i] & 15;
    group.integers[i + kHalf] = nibbles[i] >> 4;
  }
  return group;
}

/// Four bytes of fifth bits come before the nibbles.
static QuantizedGroup readFiveBits(const uint8_t *block, const uint8_t *bits) {
  QuantizedGroup group = readNibbles(block, bits + 4);
  for (int i = 0; i < kGroupSize; ++i)
    group.integers[i] |= (bits[i / 8] >> i % 8 & 1) << 4;
  return group;
}

/// d (2), signed integers (32).
static QuantizedGroup readQ80(const uint8_t *block, int) {
  QuantizedGroup group = {{}, {readWord(block)}};
  for (int i = 0; i < kGroupSize; ++i)
    group.integers[i] = block[2 + i] ^ 0x80;
  return group;
}

/// d (2), nibbles (16).
static QuantizedGroup readQ40(const uint8_t *block, int) {
  return readNibbles(block, block + 2);
}

/// d (2), fifth bits (4), nibbles (16).
static QuantizedGroup readQ50(const uint8_t *block, int) {
  return readFiveBits(block, block + 2);
}

/// The block's second word is an offset to add.
static QuantizedGroup withOffset(QuantizedGroup group, const uint8_t *block) {
  group.header[1] = readWord(block + 2) ^ 0x8000;
  group.header[2] = 0x0101;
  return group;
}

/// d (2), offset (2), nibbles (16).
static QuantizedGroup readQ41(const uint8_t *block, int) {
  return withOffset(readNibbles(block, block + 4), block);
}

/// d (2), offset (2), fifth bits (4), nibbles (16).
static QuantizedGroup readQ51(const uint8_t *block, int) {
  return withOffset(readFiveBits(block, block + 4), block);
}

/// d (2), dmin (2), and two factors of six bits for each group (12). Those of
/// the last four groups have their top bits above those of the first four.
static QuantizedGroup readFactors(const uint8_t *block, int index) {
  const uint8_t *bytes = block + 4 + index % 4;
  int scale = bytes[0] & 63, offset = bytes[4] & 63;
  if (index >= 4) {
    scale = (bytes[8] & 15) | bytes[0] >> 6 << 4;
    offset = bytes[8] >> 4 | bytes[4] >> 6 << 4;
  }
  return {
      {},
      {readWord(block), readWord(block + 2), uint16_t(scale | offset << 8)}};
}

/// Factors (16), nibbles (128). Two groups share 32 bytes.
static QuantizedGroup readQ4K(const uint8_t *block, int index) {
  QuantizedGroup group = readFactors(block, index);
  addBits(group, block + 16 + ptrdiff_t(index / 2) * 32, index % 2 * 4, 4, 0);
  return group;
}

/// Factors (16), fifth bits (32), nibbles (128).
static QuantizedGroup readQ5K(const uint8_t *block, int index) {
  QuantizedGroup group = readFactors(block, index);
  addBits(group, block + 48 + ptrdiff_t(index / 2) * 32, index % 2 * 4, 4, 0);
  addBits(group, block + 16, index, 1, 4);
  return group;
}

/// Nibbles (128), top bits (64), signed scales (16), d (2). Four groups share
/// 64 bytes of the first and 32 of the second.
static QuantizedGroup readQ6K(const uint8_t *block, int index) {
  ptrdiff_t half = index / 4, side = index % 2;
  QuantizedGroup group = {
      {},
      {readWord(block + 208), readWord(block + 192 + ptrdiff_t(index) * 2)}};
  addBits(group, block + half * 64 + side * 32, index % 4 / 2 * 4, 4, 0);
  addBits(group, block + 128 + half * 32, index % 4 * 2, 2, 4);
  return group;
}

std::span<const GgufBlockType> getGgufBlockTypes() {
  // Files that are named for Q4_0 or Q5_K may have tensors of Q4_1 or Q5_1.
  static constexpr GgufBlockType kTypes[] = {
      {8, 1, 34, findQuantization("q8_0"), readQ80},
      {2, 1, 18, findQuantization("q4_0"), readQ40},
      {3, 1, 20, findQuantization("q4_k"), readQ41},
      {6, 1, 22, findQuantization("q5_0"), readQ50},
      {7, 1, 24, findQuantization("q5_k"), readQ51},
      {12, 8, 144, findQuantization("q4_k"), readQ4K},
      {13, 8, 176, findQuantization("q5_k"), readQ5K},
      {14, 8, 210, findQuantization("q6_k"), readQ6K}};
  return kTypes;
}

} // namespace shardc::runtime
