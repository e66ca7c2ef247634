//===- SamplesTest.cpp - Running what LLVM emits --------------------------===//

#include "Samples.h"
#include "Fixture.h"

#include <bit>
#include <cmath>
#include <fstream>
#include <random>

using namespace shardc::standin;

namespace {
class Samples : public DriverTest {
protected:
  void SetUp() override {
    DriverTest::SetUp();
    std::getline(std::ifstream(SAMPLES_PTX), text, '\0');
  }

  template <typename T>
  std::vector<std::array<T, 2>>
  apply(const std::string &name,
        const std::vector<std::array<T, 2>> &operands) {
    CUdeviceptr data = upload(operands);
    EXPECT_OK(launch(load(text, name.c_str()), data, threads,
                     operands.size() / threads));
    return download<std::array<T, 2>>(data, operands.size());
  }

  void compare(const char *name, uint64_t (*expected)(uint64_t, uint64_t)) {
    std::vector<std::array<uint64_t, 2>> operands(threads * 20);
    for (auto &pair : operands)
      pair = {random(), random()};
    auto results = apply(name, operands);
    for (size_t i = 0; i < operands.size(); ++i)
      ASSERT_EQ(results[i][0], expected(operands[i][0], operands[i][1]))
          << name;
  }

  /// Special values, small ones, and any bits at all.
  template <typename T>
  T draw() {
    using Limits = std::numeric_limits<T>;
    const T specials[] = {0,
                          1,
                          0.5,
                          2,
                          Limits::infinity(),
                          Limits::quiet_NaN(),
                          Limits::max(),
                          Limits::min(),
                          Limits::denorm_min()};
    T sign = random() % 2 ? 1 : -1;
    std::uniform_real_distribution<T> fraction(0.5, 1);
    std::uniform_int_distribution exponent(Limits::min_exponent,
                                           Limits::max_exponent);
    switch (random() % 8) {
    case 0:
      return sign * specials[random() % std::size(specials)];
    case 1:
      return sign * std::ldexp(fraction(random), exponent(random));
    default:
      return sign * std::ldexp(fraction(random), int(random() % 12) - 5);
    }
  }

  template <typename T>
  void compare(const std::string &name, int allowed,
               long double (*reference)(long double, long double)) {
    std::vector<std::array<T, 2>> operands(threads * 20);
    for (auto &pair : operands)
      pair = {draw<T>(), draw<T>()};
    auto results = apply(name, operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      auto [x, y] = operands[i];
      T result = results[i][0], expected = reference(x, y), near = expected;
      for (int step = 0; step < allowed; ++step)
        near = std::nextafter(near, result);
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(result) : near == result)
          << std::hexfloat << name << "(" << x << ", " << y << ") is " << result
          << " but should be " << expected;
    }
  }

  /// The last warp is not full.
  static constexpr size_t threads = 100;
  std::string text;
  std::mt19937_64 random;
};
} // namespace

TEST_F(Samples, AgreeWithTheHost) {
#define COMPARE(name, function) compare(#name, function);
  SHARDC_PORTABLE_SAMPLES(COMPARE)
#undef COMPARE
}

TEST_F(Samples, OfLibdeviceAgreeWithLibm){
#define COMPARE(name, error, ...)                                              \
  {                                                                            \
    auto reference = [](long double x, long double y) {                        \
      return std::name(__VA_ARGS__);                                           \
    };                                                                         \
    compare<float>(#name "_32", error, reference);                             \
    compare<double>(#name "_64", error, reference);                            \
  }
#define UNARY(name, error) COMPARE(name, error, x)
#define BINARY(name, error) COMPARE(name, error, x, y)
    SHARDC_UNARY_FUNCTIONS(UNARY) SHARDC_BINARY_FUNCTIONS(BINARY)}

TEST_F(Samples, MultiplyOnTensorCores) {
  Product product;
  int lhs[16][16], rhs[16][16];
  auto toBFloat = [](float x) { return std::bit_cast<uint32_t>(x) >> 16; };
  for (int i = 0; i < 16; ++i) {
    for (int j = 0; j < 16; ++j) {
      product.lhs[i][j] = toBFloat(lhs[i][j] = int(random() % 200) - 100);
      product.rhs[i][j] = toBFloat(rhs[i][j] = int(random() % 200) - 100);
      product.result[i][j] = 16 * i + j;
    }
  }
  CUdeviceptr data = upload<Product>({product});
  EXPECT_OK(launch(load(text, "multiply"), data, 32));
  product = download<Product>(data, 1)[0];
  for (int i = 0; i < 16; ++i) {
    for (int j = 0; j < 16; ++j) {
      int sum = 16 * i + j;
      for (int k = 0; k < 16; ++k)
        sum += lhs[i][k] * rhs[k][j];
      ASSERT_EQ(product.result[i][j], sum) << i << ", " << j;
    }
  }
}
