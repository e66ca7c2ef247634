//===- MatmulTest.cpp - Matmul steps, against plain loops -----------------===//

#include "Fixtures.h"
#include "ProgramBuilder.h"

#include <cmath>
#include <thread>

using namespace shardc;
using namespace shardc::test;

namespace {
/// A [2 x 3] batch of matrices in a flat buffer.
struct Operand {
  int64_t rows, columns;
  bool transposed;
  int64_t padding;
  bool repeatsOuter = false;

  int64_t getLines() const { return transposed ? columns : rows; }
  int64_t getLeading() const { return (transposed ? rows : columns) + padding; }
  int64_t getInner() const { return getLines() * getLeading(); }
  int64_t getOuter() const { return repeatsOuter ? 0 : 3 * getInner(); }
  int64_t getSize() const { return 6 * getInner(); }

  int64_t locate(int64_t matrix, int64_t row, int64_t column) const {
    if (transposed)
      std::swap(row, column);
    return matrix / 3 * getOuter() + matrix % 3 * getInner() +
           row * getLeading() + column;
  }

  std::unique_ptr<format::MatricesT> describe(ProgramBuilder &b,
                                              format::Address address) const {
    return b.getMatrices(address, transposed,
                         getLines() == 1 ? 0 : getLeading(),
                         {getOuter(), getInner()});
  }
};

template <typename T>
class MatmulTest : public testing::Test {};
} // namespace

template <typename T>
static void expectProduct(Operand lhs, Operand rhs) {
  ElementType type = sizeof(T) == 4 ? ElementType::F32 : ElementType::F64;
  Operand result = {lhs.rows, rhs.columns, false, lhs.padding};
  int64_t numRanks = isTestingCuda() ? 1 : 2;
  ProgramBuilder b({numRanks});
  b.addInput({{{lhs.getSize()}}}, type);
  b.addInput({{{rhs.getSize()}}}, type);
  b.addOutput({{{numRanks, {0}}}, {{result.getSize()}}}, type);
  format::MatmulT matmul;
  matmul.element_type = type;
  matmul.batch = {b.getIndex(2), b.getIndex(3)};
  matmul.m = b.getIndex(lhs.rows);
  matmul.n = b.getIndex(rhs.columns);
  matmul.k = b.getIndex(lhs.columns);
  matmul.lhs = lhs.describe(b, b.input(0));
  matmul.rhs = rhs.describe(b, b.input(1));
  matmul.result = result.describe(b, b.output(0));
  b.addStep(std::move(matmul));

  // Small integers make every order of summation exact.
  HostTensor<T> x({lhs.getSize()}), y({rhs.getSize()}, 5);
  for (T &value : x.values)
    value = int(value) % 7 - 3;
  for (T &value : y.values)
    value = int(value) % 11 - 5;
  HostTensor<T> actual({numRanks, result.getSize()}, kUnwritten);
  // The gaps between rows come back as they are in a GPU's new memory.
  if (isTestingCuda())
    std::ranges::fill(actual.values, 0);
  HostTensor<T> expected = actual;
  for (int64_t matrix = 0; matrix < 6; ++matrix) {
    for (int64_t i = 0; i < result.rows; ++i) {
      for (int64_t j = 0; j < result.columns; ++j) {
        T sum = 0;
        for (int64_t k = 0; k < lhs.columns; ++k)
          sum += x.values[lhs.locate(matrix, i, k)] *
                 y.values[rhs.locate(matrix, k, j)];
        for (int64_t rank = 0; rank < numRanks; ++rank) {
          int64_t offset = rank * result.getSize();
          expected.values[offset + result.locate(matrix, i, j)] = sum;
          actual.values[offset + result.locate(matrix, i, j)] = NAN;
        }
      }
    }
  }
  run(shardrt::createInstance(b.load()), {x, y}, {actual});
  EXPECT_TRUE(actual.values == expected.values)
      << lhs.rows << " x " << lhs.columns << " x " << rhs.columns
      << ", transposed " << lhs.transposed << rhs.transposed;
}

using FloatTypes = testing::Types<float, double>;
TYPED_TEST_SUITE(MatmulTest, FloatTypes);

TYPED_TEST(MatmulTest, TakesAnyShapeAndOrientation) {
  // GPUs are slow to start, so they take every third case.
  int step = isTestingCuda() ? 3 : 1, trial = 0;
  for (int64_t m : {0, 1, 5, 50})
    for (int64_t n : {0, 1, 7, 67})
      for (int64_t k : {0, 1, 3, 400})
        for (int flags = trial++ % step; flags < 8; flags += step)
          expectProduct<TypeParam>(
              {m, k, bool(flags & 1), flags & 4},
              {k, n, bool(flags & 2), flags & 4, /*repeatsOuter=*/true});
}

TYPED_TEST(MatmulTest, LeavesNoThreadPoolOnTheCpu) {
  // A library's pool for rank 0 would belong to this thread, and so outlive the
  // instance. Ranks that have just ended may still be listed, and are ignored.
  auto countOthers = [] {
    int count = 0;
    for (const auto &task :
         std::filesystem::directory_iterator("/proc/self/task"))
      count += readFile(task.path() / "comm") == readFile("/proc/self/comm");
    return count;
  };
  // A sanitizer starts a thread of its own along with the first.
  std::thread([] {}).join();
  int before = countOthers();
  expectProduct<TypeParam>({128, 128, false, 0}, {128, 128, false, 0});
  EXPECT_LE(countOthers(), before);
}
