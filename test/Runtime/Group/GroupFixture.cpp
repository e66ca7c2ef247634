//===- GroupFixture.cpp - A 2 x 2 mesh, on any transport ------------------===//

#include "GroupFixture.h"

#include <cstdlib>

namespace shardc::test {

shardrt::Instance createMesh(uint64_t timeoutMs) {
  const char *transport = std::getenv("SHARDC_TEST_TRANSPORT");
  bool isOnGpus = transport && std::string_view(transport) == "nccl";
  return shardrt::createInstance(
      shardrt::createEmptyProgram(isOnGpus ? "cuda" : "cpu",
                                  {{"dp", 2}, {"tp", 2}}),
      {.transport = transport, .timeout_ms = timeoutMs});
}

void OnMesh::SetUpTestSuite() {
  instance = createMesh();
  world = shardrt::createGroup(instance);
  dp = shardrt::createGroup(instance, {"dp"});
  tp = shardrt::createGroup(instance, {"tp"});
  const shardrt_instance_info &info =
      *shardrt_instance_get_info(instance.get());
  ranks.resize(info.num_local_ranks);
  std::iota(ranks.begin(), ranks.end(), info.first_rank);
}

void OnMesh::TearDownTestSuite() {
  instance.reset();
  for (shardrt::Group *group : {&world, &dp, &tp})
    group->reset();
}

OnMesh::Traffic OnMesh::measure(const std::function<void()> &task) {
  auto read = [] {
    Traffic total;
    for (int kind = 0; kind <= SHARDRT_BROADCAST; ++kind) {
      Traffic part;
      shardrt::check(shardrt_instance_get_traffic(
          instance.get(), ranks.front(), shardrt_collective_kind(kind),
          &part.operations, &part.bytes));
      total = {total.operations + part.operations, total.bytes + part.bytes};
    }
    return total;
  };
  Traffic before = read();
  task();
  Traffic after = read();
  return {after.operations - before.operations, after.bytes - before.bytes};
}

} // namespace shardc::test
