//===- CollectivesTest.cpp - Collectives on a caller's tensors ------------===//

#include "GroupFixture.h"

#include <cmath>
#include <cstring>

using namespace shardc::test;
using testing::Each;
using testing::ElementsAre;
using Values = std::vector<float>;

namespace {
class Group : public OnMesh {
protected:
  using Rows = std::array<int64_t, kNumRanks>;

  /// Vectors. The input of rank r counts from 100 r.
  static Buffers<> makeBuffers(Rows inputs, Rows outputs) {
    return {
        forLocalRanks([&](int r) { return Floats({inputs[r]}, 100 * r); }),
        forLocalRanks([&](int r) { return Floats({outputs[r]}, kUnwritten); })};
  }

  static void expectResults(const Buffers<> &buffers,
                            const std::array<Values, kNumRanks> &expected) {
    EXPECT_EQ(buffers.getResults(),
              forLocalRanks([&](int r) { return expected[r]; }));
  }

  static void expectSumWorks() {
    Buffers b = makeBuffers({1, 1, 1, 1}, {1, 1, 1, 1});
    shardrt::run(world, b.describe(SHARDRT_ALL_REDUCE));
    EXPECT_THAT(b.getResults(), Each(ElementsAre(600)));
  }

  /// Expects an error on every rank, with nothing written.
  static void expectRefused(const Buffers<> &buffers, shardrt_group_call call,
                            const char *message) {
    auto before = buffers.getResults();
    try {
      shardrt::run(world, call);
      ADD_FAILURE() << "expected " << message;
    } catch (const shardrt::Error &error) {
      EXPECT_THAT(error.what(), testing::HasSubstr(message));
      EXPECT_EQ(error.getCode(), SHARDRT_ERROR_INVALID_ARGUMENT);
    }
    EXPECT_EQ(buffers.getResults(), before);
  }

  /// Has `spoil` change the tensor of rank 2, if that is in this process.
  static void onRank2(Tensors &tensors,
                      const std::function<void(shardrt_tensor &)> &spoil) {
    if (size_t index = 2 - ranks.front(); index < tensors.size())
      spoil(tensors[index]);
  }
};
} // namespace

TEST_F(Group, KnowsItsMembers) {
  shardrt::Group both = shardrt::createGroup(instance, {"tp", "dp"});
  auto describe = [](const shardrt::Group &group, size_t index) {
    const shardrt_group_info &info = *shardrt_group_get_info(group.get());
    std::vector<size_t> all(info.members[index],
                            info.members[index] + info.size);
    all.push_back(info.positions[index]);
    return all;
  };
  for (size_t index = 0; index < ranks.size(); ++index) {
    int r = ranks[index];
    EXPECT_THAT(describe(tp, index), ElementsAre(r & 2, r | 1, r % 2));
    EXPECT_THAT(describe(dp, index), ElementsAre(r & 1, r | 2, r / 2));
    EXPECT_THAT(describe(both, index), ElementsAre(0, 1, 2, 3, r));
  }
  EXPECT_ERROR(shardrt::createGroup(instance, {"pp"}),
               "no axis 'pp'; it has 'dp', 'tp'");
  EXPECT_ERROR(shardrt::createGroup(instance, {"tp", "tp"}), "given twice");
}

TEST_F(Group, AllReducesWithinEachGroup) {
  Buffers b = makeBuffers({2, 2, 2, 2}, {2, 2, 2, 2});
  shardrt_group_call call = b.describe(SHARDRT_ALL_REDUCE);
  shardrt::run(tp, call);
  expectResults(b, {{{100, 102}, {100, 102}, {500, 502}, {500, 502}}});
  call.combiner = SHARDRT_AVG;
  shardrt::run(dp, call);
  expectResults(b, {{{100, 101}, {200, 201}, {100, 101}, {200, 201}}});

  call.combiner = SHARDRT_MAX;
  call.inputs = call.outputs;
  shardrt::run(world, call);
  EXPECT_THAT(b.getResults(), Each(ElementsAre(200, 201)));
}

TEST_F(Group, ScattersAndGathersUnevenRows) {
  Buffers scatter = makeBuffers({5, 5, 5, 5}, {2, 2, 1, 0});
  shardrt::run(world, scatter.describe(SHARDRT_REDUCE_SCATTER));
  expectResults(scatter, {{{600, 604}, {608, 612}, {616}, {}}});

  Buffers gather = makeBuffers({2, 0, 1, 1}, {4, 4, 4, 4});
  shardrt::run(world, gather.describe(SHARDRT_ALL_GATHER));
  EXPECT_THAT(gather.getResults(), Each(ElementsAre(0, 1, 200, 300)));
}

TEST_F(Group, GathersRowsOfAnyShape) {
  using Ids = HostTensor<int64_t>;
  Buffers<int64_t> scalars(forLocalRanks([](int r) { return Ids({}, r); }),
                           forLocalRanks([](int) { return Ids({4}, -9); }));
  shardrt::run(world, scalars.describe(SHARDRT_ALL_GATHER));
  EXPECT_THAT(scalars.getResults(), Each(ElementsAre(0, 1, 2, 3)));

  Buffers<int64_t> blocks(
      forLocalRanks([](int r) { return Ids({1, 2, 1}, r % 2 * 2); }),
      forLocalRanks([](int) { return Ids({2, 2, 1}, -9); }));
  shardrt::run(tp, blocks.describe(SHARDRT_ALL_GATHER));
  EXPECT_THAT(blocks.getResults(), Each(ElementsAre(0, 1, 2, 3)));
}

TEST_F(Group, ExchangesChunksOrSplits) {
  Buffers chunks = makeBuffers({3, 2, 1, 0}, {3, 2, 1, 0});
  shardrt::run(tp, chunks.describe(SHARDRT_ALL_TO_ALL));
  expectResults(chunks, {{{0, 1, 100}, {2, 101}, {200}, {}}});

  const int64_t splits[][2] = {{0, 3}, {1, 1}, {2, 0}, {0, 0}};
  auto own = forLocalRanks([&](int r) { return &splits[r][0]; });
  Buffers b = makeBuffers({3, 2, 2, 0}, {1, 4, 2, 0});
  shardrt_group_call call = b.describe(SHARDRT_ALL_TO_ALL);
  call.splits = own.data();
  shardrt::run(tp, call);
  expectResults(b, {{{100}, {0, 1, 2, 101}, {200, 201}, {}}});
}

TEST_F(Group, PermutesAndBroadcasts) {
  const size_t targets[] = {1, 3, 2, 0};
  Buffers b = makeBuffers({1, 2, 1, 0}, {0, 1, 1, 2});
  shardrt_group_call call = b.describe(SHARDRT_PERMUTE);
  call.targets = targets;
  shardrt::run(world, call);
  expectResults(b, {{{}, {0}, {200}, {100, 101}}});

  Buffers second = makeBuffers({0, 0, 2, 2}, {2, 2, 2, 2});
  call = second.describe(SHARDRT_BROADCAST);
  call.root = 1;
  shardrt::run(dp, call);
  expectResults(second, {{{200, 201}, {300, 301}, {200, 201}, {300, 301}}});
}

TEST_F(Group, TakesEmptyTensors) {
  const size_t targets[] = {1, 0};
  for (int kind = 0; kind <= SHARDRT_BROADCAST; ++kind) {
    Buffers b = makeBuffers({}, {});
    shardrt_group_call call = b.describe(shardrt_collective_kind(kind));
    call.targets = targets;
    EXPECT_NO_THROW(shardrt::run(tp, call)) << kind;
  }
  expectSumWorks();
}

TEST_F(Group, SendsAQuarterAsFp8) {
  const size_t targets[] = {1, 0, 2, 3};
  constexpr int64_t kRows = 1000;
  for (int kind = 0; kind < SHARDRT_BROADCAST; ++kind) {
    int64_t rows = kind == SHARDRT_ALL_GATHER       ? 4 * kRows
                   : kind == SHARDRT_REDUCE_SCATTER ? kRows / 4
                                                    : kRows;
    Buffers b =
        makeBuffers({kRows, kRows, kRows, kRows}, {rows, rows, rows, rows});
    shardrt_group_call call = b.describe(shardrt_collective_kind(kind));
    call.targets = targets;
    shardrt::run(world, call);
    std::vector<Values> exact = b.getResults();

    for (auto [format, error] :
         {std::pair(SHARDRT_WIRE_E4M3, 0.13), {SHARDRT_WIRE_E5M2, 0.27}}) {
      call.wire_format = format;
      EXPECT_LT(measure([&] { shardrt::run(world, call); }).bytes, kRows * 1.4);
      EXPECT_NE(b.getResults(), exact);
      for (size_t index = 0; index < exact.size(); ++index)
        for (int64_t i = 0; i < rows; ++i)
          ASSERT_NEAR(b.out[index].values[i], exact[index][i],
                      error * exact[index][i]);
    }
  }
}

TEST_F(Group, RunsRequestsInOrder) {
  // Each call reads what the one before it writes.
  Buffers b = makeBuffers({1, 1, 1, 1}, {1, 1, 1, 1});
  shardrt_group_call call = b.describe(SHARDRT_ALL_REDUCE);
  shardrt::Request first =
      shardrt::start(shardrt::createGroup(instance, {"tp"}), call);
  call.inputs = call.outputs;
  shardrt::Request refused = shardrt::start(dp, {});
  shardrt::Request second = shardrt::start(dp, call);
  shardrt::run(world, call);
  EXPECT_THAT(b.getResults(), Each(ElementsAre(2400)));

  EXPECT_TRUE(shardrt_request_is_done(second.get()));
  shardrt::check(shardrt_request_wait(second.get()));
  shardrt::check(shardrt_request_wait(first.get()));
  for (int time = 0; time < 2; ++time)
    EXPECT_ERROR(shardrt::check(shardrt_request_wait(refused.get())),
                 "num_local_ranks is 0");

  shardrt::start(tp, call).reset();
  EXPECT_THAT(b.getResults(), Each(ElementsAre(4800)));
}

TEST_F(Group, OneMembersBadTensorIsEveryonesError) {
  const int64_t negative[] = {-1}, huge[] = {1LL << 62};
  std::pair<std::function<void(shardrt_tensor &)>, const char *> cases[] = {
      {[](auto &t) { t.data = nullptr; }, "input of rank 2 has null data"},
      {[](auto &t) { t.shape = nullptr; }, "has a null shape"},
      {[&](auto &t) { t.shape = negative; }, "f32[-1], which no tensor can"},
      {[&](auto &t) { t.shape = huge; }, "which no tensor can be"},
      {[](auto &t) { t.data = static_cast<char *>(t.data) + 1; }, "aligned"},
      {[](auto &t) { t.dtype = shardrt_dtype(77); }, "unknown dtype 77"},
      {[](auto &t) { t.dtype = SHARDRT_I32; }, "but its input is i32[2]"}};
  for (auto &[spoil, message] : cases) {
    Buffers b = makeBuffers({2, 2, 2, 2}, {2, 2, 2, 2});
    onRank2(b.inputs, spoil);
    expectRefused(b, b.describe(SHARDRT_ALL_REDUCE), message);
  }
  expectSumWorks();
}

TEST_F(Group, RefusesBadOptions) {
  const size_t targets[] = {0, 1, 1, 2};
  const int64_t splits[] = {3, 2, 0, -1};
  std::vector<const int64_t *> allSplits(ranks.size(), splits);
  Buffers b = makeBuffers({4, 4, 4, 4}, {4, 4, 4, 4});
  auto check = [&](shardrt_collective_kind kind, auto change,
                   const char *message) {
    shardrt_group_call call = b.describe(kind);
    change(call);
    expectRefused(b, call, message);
  };
  check(shardrt_collective_kind(6), [](auto &) {}, "no collective kind 6");
  check(
      SHARDRT_ALL_REDUCE, [](auto &c) { c.combiner = shardrt_combiner(5); },
      "no combiner 5");
  check(
      SHARDRT_ALL_REDUCE,
      [](auto &c) { c.wire_format = shardrt_wire_format(3); },
      "no wire format 3");
  check(SHARDRT_ALL_REDUCE, [](auto &c) { c.outputs = nullptr; }, "are null");
  check(SHARDRT_BROADCAST, [](auto &c) { c.root = 4; }, "from 0 to 3, not 4");
  check(
      SHARDRT_BROADCAST, [](auto &c) { c.wire_format = SHARDRT_WIRE_E4M3; },
      "cannot travel as fp8");
  check(SHARDRT_PERMUTE, [](auto &) {}, "needs targets");
  check(
      SHARDRT_PERMUTE, [&](auto &c) { c.targets = targets; },
      "once, but are [0, 1, 1, 2]");
  check(
      SHARDRT_ALL_TO_ALL, [&](auto &c) { c.splits = allSplits.data(); },
      "are [3, 2, 0, -1], but its input is f32[4]");
  check(SHARDRT_ALL_TO_ALL, [](auto &c) { c.inputs = c.outputs; }, "overlaps");
  expectSumWorks();
}

TEST_F(Group, RefusesMembersThatDoNotFitTogether) {
  Buffers longer = makeBuffers({2, 2, 900, 2}, {2, 2, 900, 2});
  expectRefused(longer, longer.describe(SHARDRT_ALL_REDUCE),
                "all_reduce (sum) of f32[900]");
  Buffers gather = makeBuffers({1, 1, 900, 1}, {4, 4, 903, 4});
  expectRefused(gather, gather.describe(SHARDRT_ALL_GATHER),
                "the output of rank 0 has 4 rows, but the members of the "
                "all_gather send it [1, 1, 900, 1]");
  Buffers scatter = makeBuffers({4, 4, 4, 4}, {1, 1, 2, 1});
  expectRefused(scatter, scatter.describe(SHARDRT_REDUCE_SCATTER),
                "has 4 rows to deal out");

  Buffers b = makeBuffers({4, 4, 4, 4}, {4, 4, 4, 4});
  for (Tensors *tensors : {&b.inputs, &b.outputs})
    onRank2(*tensors, [](auto &t) { t.dtype = SHARDRT_I32; });
  expectRefused(b, b.describe(SHARDRT_ALL_TO_ALL), "of rows of i32[]");
  expectSumWorks();
}

TEST_F(Group, RefusesProcessesThatMakeOtherCalls) {
  if (!isJob())
    GTEST_SKIP() << "one process makes one call";
  bool isOdd = ranks.front() == 2;
  Buffers b = makeBuffers({4, 4, 4, 4}, {4, 4, 4, 4});
  expectRefused(b, b.describe(isOdd ? SHARDRT_ALL_TO_ALL : SHARDRT_ALL_REDUCE),
                "call all_to_all");
  shardrt_group_call call = b.describe(SHARDRT_BROADCAST);
  call.root = isOdd;
  expectRefused(b, call, "from position 1");
  EXPECT_ERROR(shardrt::createGroup(instance, {isOdd ? "dp" : "tp"}),
               "create a group along 'dp'");

  if (isOdd)
    shardrt::check(shardrt_group_refuse_call(world.get(), "no input"));
  else
    expectRefused(b, b.describe(SHARDRT_ALL_REDUCE), "no input");
  expectSumWorks();
}

TEST_F(Group, IsTraced) {
  TemporaryDirectory folder;
  shardrt::check(shardrt_instance_start_trace(instance.get()));
  expectSumWorks();
  shardrt::check(
      shardrt_instance_stop_trace(instance.get(), (folder / "trace").c_str()));
  EXPECT_THAT(readFile(folder / "trace"),
              testing::ContainsRegex(R"("bytes":4.,"cat":"collective","dur":)"
                                     R"([-0-9.e]*,"name":"all_reduce")"));
}

TEST(EmptyProgram, NeedsASoundMesh) {
  using shardrt::createEmptyProgram;
  EXPECT_ERROR(createEmptyProgram("tpu", {}), "not 'tpu'");
  EXPECT_ERROR(createEmptyProgram("cpu", {{"tp", 0}}), "'tp' has size 0");
  EXPECT_ERROR(createEmptyProgram("cpu", {{"tp", 1LL << 40}}), "more than");
  EXPECT_ERROR(createEmptyProgram("cpu", {{"a", 2}, {"a", 2}}), "named 'a'");
  EXPECT_ERROR(createEmptyProgram("cpu", {{nullptr, 2}}), "is null");
}
