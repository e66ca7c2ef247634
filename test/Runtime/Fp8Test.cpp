//===- Fp8Test.cpp - What becomes of values that travel as fp8 ------------===//

#include "Fp8Values.h"

#include <cfloat>
#include <cstring>

#include <gmock/gmock.h>

using namespace shardc;
using namespace shardc::test;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

namespace {
using Values = std::vector<float>;

class Fp8 : public testing::TestWithParam<Wire> {
protected:
  Values round(const Values &values) const {
    return wire.toValues(wire.toElements(values));
  }
  Values move(const Values &values) const {
    return wire.toValues(wire.move(wire.toElements(values)));
  }

  /// Expects `matcher` to hold after a reduce-scatter and after an all-reduce.
  void expectSum(const std::vector<Values> &parts,
                 const testing::Matcher<Values> &matcher,
                 int divisor = 1) const {
    std::vector<Wire::Bytes> elements;
    for (const Values &part : parts)
      elements.push_back(wire.toElements(part));
    EXPECT_THAT(wire.toValues(wire.reduceScatter(elements, divisor)), matcher);
    EXPECT_THAT(wire.toValues(wire.allReduce(elements, divisor)), matcher);
  }

  /// Of a code without its sign, as the format defines it.
  float getValue(int code) const {
    int exponent = code >> mantissaBits, steps = 1 << mantissaBits;
    int bias = wire.format == Fp8Format::E4M3 ? 7 : 15;
    return std::ldexp(code % steps + (exponent > 0 ? steps : 0),
                      std::max(exponent, 1) - bias - mantissaBits);
  }

  Wire wire = GetParam();
  int mantissaBits = wire.format == Fp8Format::E4M3 ? 3 : 2;
  float top = wire.format == Fp8Format::E4M3 ? 256 : 32768;
  float largest = wire.dtype == SHARDRT_F16    ? 65504
                  : wire.dtype == SHARDRT_BF16 ? 0x1.fep127f
                                               : FLT_MAX;
  float least = wire.dtype == SHARDRT_F16    ? 0x1p-24f
                : wire.dtype == SHARDRT_BF16 ? 0x1p-133f
                                             : FLT_TRUE_MIN;
};
} // namespace

static auto isZeroWithSign(bool isNegative) {
  return testing::Truly([=](float value) {
    return value == 0 && std::signbit(value) == isNegative;
  });
}

TEST_P(Fp8, ABlockIsItsScaleItsCodesAndZeros) {
  Values values;
  for (int code = 0; getValue(code) <= top; ++code)
    values.push_back(code % 2 ? -getValue(code) : getValue(code));
  Wire::Bytes expected(sizeof(float) + 124);
  std::memcpy(expected.data(), &top, sizeof(float));
  for (size_t code = 0; code < values.size(); ++code)
    expected[sizeof(float) + code] = std::byte(code | code % 2 << 7);
  EXPECT_EQ(wire.encode({wire.toElements(values)}), expected);
  EXPECT_EQ(move(values), values);
}

TEST_P(Fp8, RoundsToTheNearestAndATieToEven) {
  for (int code = 0; getValue(code) < top; ++code) {
    float low = getValue(code), high = getValue(code + 1);
    float middle = (low + high) / 2, nudge = (high - low) / 16;
    EXPECT_THAT(move({top, middle - nudge, middle, middle + nudge}),
                ElementsAre(top, low, code % 2 ? high : low, high));
  }
}

TEST_P(Fp8, TheLargestOfABlockIsExactAtAnySize) {
  for (double size = least; size < largest; size *= 1.9) {
    Values values = round({float(-size), float(size * 0.77)}),
           moved = move(values);
    EXPECT_EQ(moved[0], values[0]);
    EXPECT_NEAR(moved[1], values[1],
                size / (3.8 * (1 << mantissaBits)) + least);
  }
  EXPECT_THAT(move({largest, -largest}), ElementsAre(largest, -largest));
}

TEST_P(Fp8, AnOutlierAffectsOnlyItsBlock) {
  Values values(300, 0x1p-20f), expected = values;
  std::fill_n(expected.begin() + 128, 128, 0);
  values[200] = expected[200] = 60000;
  EXPECT_EQ(move(values), round(expected));
}

TEST_P(Fp8, ZerosKeepTheirSign) {
  auto zeros = ElementsAre(isZeroWithSign(false), isZeroWithSign(true));
  EXPECT_THAT(move({0.0f, -0.0f}), zeros);
  expectSum({{0.0f, -0.0f}, {-0.0f, -0.0f}}, zeros);
}

TEST_P(Fp8, InfinitiesAndNanArriveAndSpareTheirNeighbours) {
  EXPECT_THAT(move({INFINITY, 3, NAN, -1.5, -INFINITY}),
              ElementsAre(INFINITY, 3, IsNan(), -1.5, -INFINITY));
  EXPECT_THAT(move({-INFINITY, 0, NAN}), ElementsAre(-INFINITY, 0, IsNan()));
  for (int divisor : {1, 2})
    expectSum(
        {{INFINITY, INFINITY, NAN, 2, 1}, {1, -INFINITY, 1, 2, -INFINITY}},
        ElementsAre(INFINITY, IsNan(), IsNan(), 4 / divisor, -INFINITY),
        divisor);
}

TEST_P(Fp8, DenormalsAddUp) {
  expectSum({{4 * least, least}, {4 * least, 2 * least}},
            ElementsAre(8 * least, 3 * least));
}

TEST_P(Fp8, RoundingDoesNotMakeASumInfinite) {
  // 0.99 rounds up to 1 in both formats, and then the sum is out of range.
  float part = 0.503f * largest;
  expectSum({{part, 0.99f * part, 0}, {0, 0.99f * part, part}},
            ElementsAre(testing::Lt(largest), largest, testing::Lt(largest)));
}

TEST_P(Fp8, ASumThatIsOutOfRangeIsInfinite) {
  expectSum({{largest, -largest}, {largest / 2, -largest}},
            ElementsAre(INFINITY, -INFINITY));
}

TEST_P(Fp8, OnlyTheResultNeedsToBeInRange) {
  expectSum({{largest}, {largest}, {-largest}}, Each(largest));
  expectSum({{largest}, {largest}}, Each(largest), /*divisor=*/2);
}

TEST_P(Fp8, SumsAccumulateInF32) {
  // Added to 2048 one by one, ones would be lost in either type of 16 bits.
  std::vector<Values> parts(17, {1});
  parts[0] = {2048};
  expectSum(parts, Each(2064));
}

INSTANTIATE_TEST_SUITE_P(Wires, Fp8, testing::ValuesIn(kWires),
                         [](const auto &info) { return getName(info.param); });
