//===- GpuTensorsTest.cpp - A group's tensors on its GPUs -----------------===//

#include "GroupFixture.h"
#include "Runtime/CUDA/GpuFixture.h"

#include <deque>

using namespace shardc::test;
using testing::ElementsAre;

namespace {
/// Two ranks, and a caller's own stream on the GPU of each.
class GroupOnGpus : public testing::Test {
protected:
  void SetUp() override {
    requireGpus(2);
    for (int rank = 0; rank < 2; ++rank)
      streams.push_back(gpus.emplace_back(rank, kPatience).getComputeStream());
    group = shardrt::createGroup(shardrt::createInstance(
        shardrt::createEmptyProgram("cuda", {{"tp", 2}})));
  }

  std::deque<Gpu> gpus;
  std::vector<void *> streams;
  shardrt::Group group;
};
} // namespace

TEST_F(GroupOnGpus, FollowsEachRanksStream) {
  for (int64_t misalignment : {0, 4}) {
    GpuTensor first(gpus[0], Floats({3}, 1), misalignment);
    GpuTensor second(gpus[1], Floats({3}, 10));
    Floats onHost({3}, kUnwritten);
    Tensors inputs = {first, second}, outputs = {first, onHost};
    shardrt::start(group, {.kind = SHARDRT_ALL_REDUCE,
                           .num_local_ranks = 2,
                           .inputs = inputs.data(),
                           .outputs = outputs.data(),
                           .streams = streams.data()})
        .reset();
    EXPECT_THAT(first.read(), ElementsAre(11, 13, 15));
    EXPECT_THAT(onHost.values, ElementsAre(11, 13, 15));
  }
}

TEST_F(GroupOnGpus, BroadcastsDataFromTheRootsGpuOnly) {
  GpuTensor tensor(gpus[1], Floats({2}, 7), /*misalignment=*/4);
  const char *name = "x";
  shardrt_tensor described = tensor;
  shardrt_data data[] = {{1, &name, &described}, {1, &name, &described}};
  shardrt_data_call call = {
      .root = 1, .num_local_ranks = 2, .data = data, .streams = streams.data()};
  shardrt::Received received = shardrt::broadcastData(group, call);
  void *copy = shardrt_received_get(received.get(), 0)->tensors[0].data;
  EXPECT_THAT(std::span(static_cast<float *>(copy), 2), ElementsAre(7, 8));

  call.root = 0;
  EXPECT_ERROR(shardrt::broadcastData(group, call),
               "'x' of rank 0 is on GPU 1, but that rank uses GPU 0");
}
