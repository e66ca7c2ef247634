//===- QuantizedProductTest.cpp - Integer tiles, against plain loops ------===//

#include "Devices/CPU/QuantizedProduct.h"

#include "Base/Encodings.h"
#include "Checkpoint/Groups.h"
#include "Devices/CPU/Gemm.h"
#include "HostMatrices.h"

#include <gtest/gtest.h>

using namespace shardc;
using namespace shardc::runtime;
using namespace shardc::test;
using format::kGroupSize;

namespace {
/// Random groups in the order of a CPU, and the floats that they stand for.
struct RandomWeights {
  RandomWeights(const format::QuantizationInfo &info, int64_t rows,
                int64_t groups)
      : bytes(rows * groups * info.getBytes()),
        floats(rows * groups * kGroupSize),
        part{&info, bytes.data(), rows, groups} {
    std::mt19937 random(1);
    auto getHalf = [&] {
      return Float16::narrow(float(random() % 2001) / 1000 - 1);
    };
    for (int64_t index = 0; index < rows * groups; ++index) {
      QuantizedGroup group = {{}, {getHalf(), getHalf(), uint16_t(random())}};
      for (uint8_t &integer : group.integers)
        integer = random() % (1 << info.bits);
      packGroup(info, group, &bytes[index * info.getBytes()]);
      dequantizeGroup(info, group, &floats[index * kGroupSize]);
    }
    interleave(part);
  }

  /// Where the weights from this row and group on would be, as floats.
  std::byte *locate(int64_t row, int64_t group, shardrt_dtype dtype) const {
    return reinterpret_cast<std::byte *>(
        uintptr_t(part.data) +
        (row * part.groups + group) * kGroupSize * getElementBytes(dtype));
  }

  std::vector<std::byte> bytes;
  std::vector<float> floats;
  QuantizedPart part;
};

HostMatrices makeActivations(shardrt_dtype dtype, int64_t m, int64_t k,
                             bool transposed = false) {
  HostMatrices lhs(dtype, 1, m, k, transposed, /*padding=*/3);
  lhs.fill([](int64_t, int64_t row, int64_t column) {
    return std::sin(float(row * 131 + column * 7)) * float(1 + column / 32 % 3);
  });
  return lhs;
}

HostMatrix view(HostMatrices &matrices) {
  return {matrices.bytes.data(), matrices.dtype, matrices.transposed,
          matrices.leadingStride};
}

class IntegerTiles : public testing::TestWithParam<const IntegerKernels *> {
protected:
  /// With the weights from `row` and `group` on.
  HostMatrices multiply(HostMatrices &lhs, const RandomWeights &weights,
                        int64_t n, int64_t row = 0, int64_t group = 0,
                        const std::byte *bias = nullptr) {
    HostMatrices result(lhs.dtype, 1, lhs.rows, n, false, /*padding=*/1);
    multiplyQuantized(
        {.m = lhs.rows,
         .n = n,
         .k = lhs.columns,
         .lhs = view(lhs),
         .rhs = {weights.locate(row, group, lhs.dtype), lhs.dtype, true, 0},
         .result = view(result),
         .bias = bias,
         .activation =
             bias ? format::Activation::Relu : format::Activation::None},
        weights.part, *getTileKernels().front(), *GetParam(), *workspace);
    return result;
  }

  void expectProduct(HostMatrices lhs, const RandomWeights &weights, int64_t n,
                     int64_t row = 0, int64_t group = 0, bool hasBias = false) {
    HostMatrices bias = makeActivations(lhs.dtype, 1, n);
    HostMatrices actual = multiply(lhs, weights, n, row, group,
                                   hasBias ? bias.bytes.data() : nullptr);
    std::vector<float> left = lhs.getRows();
    for (int64_t i = 0; i < lhs.rows; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        int64_t start = ((row + j) * weights.part.groups + group) * kGroupSize;
        double sum = hasBias ? bias.get(0, 0, j) : 0, squares = 0;
        for (int64_t k = 0; k < lhs.columns; ++k) {
          sum += double(left[i * lhs.columns + k]) * weights.floats[start + k];
          squares += std::pow(weights.floats[start + k], 2);
        }
        sum = hasBias ? std::max(sum, 0.0) : sum;
        double rounding = lhs.dtype == SHARDRT_F32 ? 0 : std::abs(sum) / 200;
        ASSERT_NEAR(actual.get(0, i, j), sum,
                    1.5e-4 * std::sqrt(squares) + rounding)
            << weights.part.info->name << ", " << lhs.rows << " rows, at " << i
            << ", " << j;
      }
    }
  }

  std::unique_ptr<ProductWorkspace> workspace =
      std::make_unique_for_overwrite<ProductWorkspace>();
};
} // namespace

TEST_P(IntegerTiles, MultiplyEachFormatWithAnyRows) {
  for (const format::QuantizationInfo &info : format::kQuantizations) {
    RandomWeights weights(info, /*rows=*/21, /*groups=*/14);
    for (int64_t m : {1, 2, 3, 5, 6, 7, 12})
      expectProduct(makeActivations(SHARDRT_F32, m, 448), weights, 21);
  }
}

TEST_P(IntegerTiles, ReadAnyRunOfRowsAndGroups) {
  RandomWeights weights(*format::findQuantization("q5_k"), 53, 5);
  for (int64_t m : {1, 9})
    for (int64_t row : {3, 16, 40})
      expectProduct(makeActivations(SHARDRT_F32, m, 64), weights, 13, row, 2);
  expectProduct(makeActivations(SHARDRT_F32, 2, 0), weights, 5, 0, 0, true);
}

TEST_P(IntegerTiles, TakeHalvesAndAnEpilogue) {
  RandomWeights weights(*format::findQuantization("q4_0"), 19, 13);
  for (shardrt_dtype dtype : {SHARDRT_F32, SHARDRT_F16, SHARDRT_BF16})
    for (bool transposed : {false, true})
      expectProduct(makeActivations(dtype, 5, 416, transposed), weights, 17, 1,
                    0, /*hasBias=*/true);
}

TEST_P(IntegerTiles, GiveARowTheSameBitsAmongAnyOthers) {
  for (const format::QuantizationInfo &info : format::kQuantizations) {
    RandomWeights weights(info, 18, 13);
    HostMatrices all = makeActivations(SHARDRT_F32, 270, 416);
    HostMatrices together = multiply(all, weights, 18);
    for (int64_t row : {0, 7, 269}) {
      HostMatrices one(SHARDRT_F32, 1, 1, 416);
      one.fill([&](int64_t, int64_t, int64_t k) { return all.get(0, row, k); });
      HostMatrices alone = multiply(one, weights, 18);
      for (int64_t column = 0; column < 18; ++column)
        ASSERT_EQ(alone.get(0, 0, column), together.get(0, row, column))
            << info.name;
    }
  }
}

TEST_P(IntegerTiles, KeepNaNAndInfinityToTheirRows) {
  RandomWeights weights(*format::findQuantization("q8_0"), 16, 2);
  HostMatrices lhs(SHARDRT_F32, 1, 5, 64);
  lhs.fill([](int64_t, int64_t row, int64_t k) {
    constexpr float kValues[] = {NAN, INFINITY, -INFINITY, 1e-44f, 0};
    return k == 40 ? kValues[row] : 0;
  });
  HostMatrices result = multiply(lhs, weights, 16);
  for (int64_t column = 0; column < 16; ++column) {
    for (int64_t row : {0, 1, 2})
      EXPECT_TRUE(std::isnan(result.get(0, row, column)));
    for (int64_t row : {3, 4})
      EXPECT_NEAR(result.get(0, row, column), 0, 1e-35);
  }
}

INSTANTIATE_TEST_SUITE_P(, IntegerTiles, testing::ValuesIn(getIntegerKernels()),
                         [](const auto &info) { return info.param->name; });

TEST(QuantizedProduct, IsTheSameOnAnyThreads) {
  RandomWeights weights(*format::findQuantization("q6_k"), 150, 40);
  auto workspaces = std::make_unique_for_overwrite<ProductWorkspace[]>(3);
  for (auto [m, n] : {std::pair(1, 147), {150, 10}}) {
    HostMatrices lhs = makeActivations(SHARDRT_F32, m, 1280);
    auto multiply = [&](int numThreads) {
      HostMatrices result(SHARDRT_F32, 1, m, n);
      MatmulCall call = {};
      call.dtype = SHARDRT_F32;
      std::tie(call.batch, call.m, call.n, call.k) = std::tuple(1, m, n, 1280);
      call.lhs = lhs.describe();
      call.rhs = {weights.locate(3, 0, SHARDRT_F32), true, 1280, 0};
      call.result = result.describe();
      call.quantizedRhs = &weights.part;
      ThreadPool pool(numThreads, {});
      multiplyMatrices(call, *getTileKernels().front(), pool, workspaces.get());
      return result.getRows();
    };
    EXPECT_EQ(multiply(1), multiply(3));
  }
}
