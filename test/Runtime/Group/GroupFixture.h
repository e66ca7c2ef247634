//===- GroupFixture.h - A 2 x 2 mesh, on any transport ----------*- C++ -*-===//
//
// SHARDC_TEST_TRANSPORT names the transport. Under a launcher, every process
// runs the same tests as one of the four ranks.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_TEST_RUNTIME_GROUP_GROUPFIXTURE_H
#define SHARDC_TEST_RUNTIME_GROUP_GROUPFIXTURE_H

#include "Runtime/Fixtures.h"

#include <functional>

namespace shardc::test {

inline constexpr size_t kNumRanks = 4;

shardrt::Instance createMesh(uint64_t timeoutMs = 60'000);

/// The tests share one instance, which also shows that their errors leave it
/// fit for use.
class OnMesh : public testing::Test {
public:
  static void SetUpTestSuite();
  static void TearDownTestSuite();

protected:
  /// What `make` gives for each rank of this process.
  template <typename Make>
  static auto forLocalRanks(Make make) {
    std::vector<decltype(make(0))> values;
    for (int rank : ranks)
      values.push_back(make(rank));
    return values;
  }

  static bool isJob() { return ranks.size() < kNumRanks; }

  /// What the first local rank has handed to the transport, of all kinds.
  struct Traffic {
    uint64_t operations = 0, bytes = 0;
  };
  static Traffic measure(const std::function<void()> &task);

  static inline shardrt::Instance instance;
  /// Along both axes, along the first, and along the second.
  static inline shardrt::Group world, dp, tp;
  static inline std::vector<int> ranks;
};

/// The inputs and outputs of a call, with one of each for each local rank.
template <typename T = float>
struct Buffers {
  Buffers(std::vector<HostTensor<T>> in, std::vector<HostTensor<T>> out)
      : in(std::move(in)), out(std::move(out)),
        inputs(this->in.begin(), this->in.end()),
        outputs(this->out.begin(), this->out.end()) {}

  shardrt_group_call describe(shardrt_collective_kind kind) const {
    return {sizeof(shardrt_group_call), kind, inputs.size(), inputs.data(),
            outputs.data()};
  }

  std::vector<std::vector<T>> getResults() const {
    std::vector<std::vector<T>> results;
    for (const HostTensor<T> &tensor : out)
      results.push_back(tensor.values);
    return results;
  }

  std::vector<HostTensor<T>> in, out;
  Tensors inputs, outputs;
};

} // namespace shardc::test

#endif // SHARDC_TEST_RUNTIME_GROUP_GROUPFIXTURE_H
