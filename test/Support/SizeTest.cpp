//===- SizeTest.cpp - Tests of symbolic sizes -----------------------------===//

#include "shardc/Support/Size.h"
#include "shardc/Support/SizeProof.h"

#include <gtest/gtest.h>

using namespace shardc;

namespace {

const Size kA = Size::symbol("a");
const Size kB = Size::symbol("b");

int64_t evaluate(const Size &size, int64_t a, int64_t b = 0) {
  return *size.substitute([&](StringRef name) { return name == "a" ? a : b; })
              .getConstant();
}

TEST(Size, EqualPolynomialsAreEqual) {
  EXPECT_EQ((kA + kB) * (kA - kB), kA * kA - kB * kB);
  EXPECT_EQ(hash_value(kA * kB), hash_value(kB * kA));
  EXPECT_EQ(kA - kA, 0);
  EXPECT_NE(kA * 2, kB * 2);
}

TEST(Size, DividesOnlyExactly) {
  EXPECT_EQ((kA * kA - 1).divideExactly(kA + 1), kA - 1);
  EXPECT_EQ((kA * kB * 6).divideExactly(kB * 2), kA * 3);
  EXPECT_FALSE((kA * 2 + 1).divideExactly(2));
  EXPECT_FALSE(kA.divideExactly(kB));
  EXPECT_FALSE(kA.divideExactly(0));
}

TEST(Size, CommonDivisor) {
  EXPECT_EQ(findCommonDivisor(kA * 6, kA * kB * 4), kA * 2);
  EXPECT_EQ(findCommonDivisor(kA + 1, kA * kB + kB), kA + 1);
  EXPECT_EQ(findCommonDivisor(kA * 4 + 2, 8), 2);
  EXPECT_EQ(findCommonDivisor(0, kA), kA);
}

TEST(Size, ChunksLikeTorch) {
  auto cut = [](int64_t total, int64_t parts) {
    std::vector<int64_t> extents;
    for (int64_t i = 0; i < parts; ++i)
      extents.push_back(evaluate(Size::chunk(kA, parts, kB), total, i));
    return extents;
  };
  EXPECT_EQ(cut(10, 4), (std::vector<int64_t>{3, 3, 3, 1}));
  EXPECT_EQ(cut(5, 4), (std::vector<int64_t>{2, 2, 1, 0}));
  EXPECT_EQ(cut(0, 2), (std::vector<int64_t>{0, 0}));
  EXPECT_EQ(Size::chunk(kA * 8, 4, kB), kA * 2);
}

TEST(Size, FloorDivisionRoundsDown) {
  EXPECT_EQ(evaluate(Size::floorDiv(kA, 2), -3), -2);
  EXPECT_EQ(evaluate(Size::mod(kA, 2), -3), 1);
  EXPECT_EQ(evaluate(Size::floorDiv(kA, kB), 3, 0), 0);
}

TEST(Size, BoundsHoldEveryValue) {
  SymbolRanges ranges{{"a", {0, 9}}, {"b", {0, 3}}};
  for (const Size &size :
       {kA * kB - kA, Size::floorDiv(kA - 4, kB), Size::floorDiv(kA, kB + 1),
        Size::min(kA, kB) - Size::max(kA, 5), Size::chunk(kA, 4, kB) * 3,
        Size::chunkStart(kA, 4, kB)}) {
    Interval bounds = size.getBounds(ranges);
    for (int64_t a = 0; a <= 9; ++a) {
      for (int64_t b = 0; b <= 3; ++b) {
        EXPECT_LE(bounds.min, evaluate(size, a, b)) << size.str();
        EXPECT_GE(bounds.max, evaluate(size, a, b)) << size.str();
      }
    }
  }
  EXPECT_EQ(Size::chunk(kA, 4, kB).getBounds(ranges).max, 3);
}

TEST(Size, SaturatesInsteadOfOverflowing) {
  Size large = int64_t{1} << 40;
  EXPECT_EQ(large * large, std::numeric_limits<int64_t>::max());
}

TEST(SizeProof, SeesThroughRepeatedSymbols) {
  SymbolRanges ranges{{"a", {1, 1 << 20}}, {"b", {1, 1 << 20}}};
  EXPECT_EQ(proveNonNegative(kA * kB - kB, ranges), Verdict::Proved);
  EXPECT_EQ(proveNonNegative(kA - Size::floorDiv(kA, 2), ranges),
            Verdict::Proved);
  EXPECT_EQ(proveNonNegative(kA - Size::floorDiv(kA, 2) * 2, ranges),
            Verdict::Proved);
  EXPECT_EQ(proveNonNegative(kA - Size::min(kA, kB), ranges), Verdict::Proved);
  EXPECT_EQ(proveNonNegative(kA - 2, ranges), Verdict::Refuted);
  EXPECT_EQ(proveNonNegative(Size::floorDiv(kA, 2) * 2 - kA, ranges),
            Verdict::Refuted);
  EXPECT_EQ(proveNonNegative(Size::min(kA, 5) - 2, ranges), Verdict::Refuted);
}

} // namespace
