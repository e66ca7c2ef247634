//===- CollectiveTest.cpp - Collectives within a schedule -----------------===//

#include "Fixtures.h"
#include "ProgramBuilder.h"

#include <random>

using namespace shardc::test;

/// Runs the program once, and expects the traffic that its list foretells.
/// Returns the first collective's kind and input bytes.
static std::string runMetered(const ProgramBuilder &b, const Tensors &inputs,
                              const Tensors &outputs) {
  shardrt::Program program = b.load();
  shardrt::Instance instance = shardrt::createInstance(program);
  run(instance, inputs, outputs);

  auto list = shardrt::listCollectives(program, makeCall(inputs));
  size_t numRanks = shardrt_program_get_info(program.get())->num_ranks;
  for (size_t rank = 0; rank < numRanks; ++rank) {
    for (int kind = 0; kind <= SHARDRT_BROADCAST; ++kind) {
      std::pair<uint64_t, uint64_t> listed, metered;
      for (size_t i = 0;
           const auto *info = shardrt_collectives_get(list.get(), i); ++i) {
        listed.first += info->kind == kind;
        listed.second += info->kind == kind ? info->rank_input_bytes[rank] : 0;
      }
      shardrt::check(shardrt_instance_get_traffic(
          instance.get(), rank, shardrt_collective_kind(kind), &metered.first,
          &metered.second));
      EXPECT_EQ(metered, listed) << "rank " << rank << ", kind " << kind;
    }
  }
  const auto &first = *shardrt_collectives_get(list.get(), 0);
  return shardrt_collective_kind_name(first.kind) + std::string(" ") +
         std::to_string(first.input_bytes);
}

/// Moves a tensor from `has` to `wants`, and expects it times `factor`. Checks
/// every rank's copy, by having the replicas along `copies` summed.
static std::string expectMoves(std::vector<int64_t> mesh, CollectiveKind kind,
                               const std::vector<int> &axes,
                               const std::vector<int64_t> &shape,
                               const Layout &has, const Layout &wants,
                               float factor = 1,
                               const std::vector<int> &copies = {}) {
  for (int axis : copies)
    factor *= mesh[axis];
  ProgramBuilder b(std::move(mesh));
  b.addInput(has);
  b.addOutput(wants).partial = b.getGroup(copies);
  b.wait(b.start(kind, axes, {{b.input(0), b.output(0), has, wants}}));
  Floats input(shape), output(shape, kUnwritten);
  std::string summary = runMetered(b, {input}, {output});
  EXPECT_EQ(output.values, input.times(factor));
  return summary;
}

TEST(Collective, AllReduceAlongOneAxis) {
  Layout rows = {{{5, {1}}}, {{7}}};
  EXPECT_EQ(expectMoves({3, 2}, CollectiveKind::AllReduce, {0}, {5, 7}, rows,
                        rows, 3, {0}),
            "all_reduce 84");
}

TEST(Collective, AllGatherWithAnEmptyShard) {
  Layout whole = {{{5}}, {{5}}};
  EXPECT_EQ(expectMoves({4}, CollectiveKind::AllGather, {0}, {5, 5},
                        {{{5, {0}}}, {{5}}}, whole, 1, {0}),
            "all_gather 40");
  EXPECT_EQ(expectMoves({4}, CollectiveKind::AllGather, {0}, {5, 5},
                        {{{5}}, {{5, {0}}}}, whole, 1, {0}),
            "all_gather 40");
}

TEST(Collective, ExchangeCountsItsOwnShareUnlessItIsAPermute) {
  Layout rows = {{{6, {0}}}, {{6}}}, columns = {{{6}}, {{6, {0}}}};
  EXPECT_EQ(
      expectMoves({3}, CollectiveKind::Exchange, {0}, {6, 6}, rows, columns),
      "all_to_all 48");
  EXPECT_EQ(
      expectMoves({2}, CollectiveKind::Exchange, {0}, {6, 6}, rows, columns),
      "permute 36");
}

TEST(Collective, ExchangeRecutsADimension) {
  // From 22, 11 to 17, 16.
  EXPECT_EQ(expectMoves({2}, CollectiveKind::Exchange, {0}, {33},
                        {{{3, {0}}, {11}}}, {{{33, {0}}}}),
            "permute 20");
}

TEST(Collective, ExchangeSendsTheSameBytesToSeveral) {
  EXPECT_EQ(expectMoves({3}, CollectiveKind::Exchange, {0}, {4}, {{{4, {0}}}},
                        {{{4}}}, 1, {0}),
            "all_to_all 24");
}

TEST(Collective, CarriesNothing) {
  Layout whole = {{{0}}, {{3}}};
  EXPECT_EQ(expectMoves({2}, CollectiveKind::ReduceScatter, {0}, {0, 3}, whole,
                        {{{0}}, {{3, {0}}}}),
            "reduce_scatter 0");
}

TEST(Collective, MovesBetweenRandomLayouts) {
  std::mt19937 random(1);
  auto drawLayout = [&] {
    std::vector<Layout> choices = {
        {{{6}}, {{33}}}, {{{2}, {3}}, {{3}, {11}}}, {{{3}, {2}}, {{11}, {3}}}};
    Layout layout = choices[random() % choices.size()];
    int first = random() % 2;
    for (int axis : {first, 1 - first}) {
      std::vector<Split> &dim = layout[random() % 2];
      dim[random() % dim.size()].axes.push_back(axis);
    }
    return layout;
  };
  Layout whole = {{{6}}, {{33}}};
  for (int trial = 0; trial < (isTestingCuda() ? 5 : 60); ++trial) {
    SCOPED_TRACE(trial);
    std::vector<int64_t> mesh = {1 + trial % 3, 2 + trial % 4};
    Layout has = drawLayout(), wants = drawLayout();
    expectMoves(mesh, CollectiveKind::Exchange, {1, 0}, {6, 33}, has, wants);
    expectMoves(mesh, CollectiveKind::AllGather, {0, 1}, {6, 33}, has, whole, 1,
                {0, 1});
    expectMoves(mesh, CollectiveKind::ReduceScatter, {0, 1}, {6, 33}, whole,
                wants, mesh[0] * mesh[1]);
  }
}

TEST(Collective, BucketsOverlapInFlight) {
  ProgramBuilder b({3});
  Layout whole = {{{4}}, {{5}}}, columns = {{{4}}, {{5, {0}}}};
  Layout ids = {{{7, {0}}}}, allIds = {{{7}}};
  b.addInput(whole);
  b.addInput(columns);
  b.addInput(ids, ElementType::I64);
  for (const Layout &layout : {whole, whole, columns, columns, whole})
    b.addOutput(layout);
  b.addOutput(allIds, ElementType::I64);

  b.copy(b.input(0), b.output(1), whole);
  uint32_t sums = b.start(CollectiveKind::AllReduce, {0},
                          {{b.input(0), b.output(0), whole, whole},
                           {b.output(1), b.output(1), whole, whole}});
  uint32_t gathers =
      b.start(CollectiveKind::AllGather, {0},
              {{b.input(1), b.output(4), columns, whole},
               {b.input(2), b.output(5), ids, allIds, ElementType::I64}});
  b.wait(sums);
  b.wait(b.start(CollectiveKind::ReduceScatter, {0},
                 {{b.input(0), b.output(2), whole, columns},
                  {b.output(0), b.output(3), whole, columns}}));
  b.wait(gathers);

  Floats x({4, 5}), y({4, 5}, 100);
  std::vector out(5, Floats({4, 5}, kUnwritten));
  HostTensor<int64_t> indices({7}), gathered({7}, -9);
  EXPECT_EQ(runMetered(b, {x, y, indices},
                       {out[0], out[1], out[2], out[3], out[4], gathered}),
            "all_reduce 160");
  for (int i : {0, 1, 2})
    EXPECT_EQ(out[i].values, x.times(3));
  EXPECT_EQ(out[3].values, x.times(9));
  EXPECT_EQ(out[4].values, y.values);
  EXPECT_EQ(gathered.values, indices.values);
}

/// Expects an error within that of two roundings to e4m3, and not none.
static void expectRounded(const Floats &actual,
                          const std::vector<float> &expected) {
  EXPECT_NE(actual.values, expected);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_NEAR(actual.values[i], expected[i], expected[i] * 0.13) << i;
}

TEST(Collective, Fp8BucketsOverlapInFlight) {
  ProgramBuilder b({3});
  b.wireFormat = shardc::format::WireFormat::E4M3;
  Layout large = {{{40}}, {{7}}}, small = {{{5}}};
  Layout columns = {{{40}}, {{7, {0}}}}, rows = {{{40, {0}}}, {{7}}};
  for (const Layout &layout : {large, small, columns})
    b.addInput(layout);
  for (const Layout &layout : {large, small, small, columns, large, rows})
    b.addOutput(layout);

  std::vector<uint32_t> starts;
  auto start = [&](CollectiveKind kind, const std::vector<Move> &moves) {
    starts.push_back(b.start(kind, {0}, moves));
  };
  start(CollectiveKind::AllReduce, {{b.input(0), b.output(0), large, large},
                                    {b.input(1), b.output(1), small, small}});
  start(CollectiveKind::ReduceScatter,
        {{b.input(0), b.output(3), large, columns}});
  start(CollectiveKind::AllGather, {{b.input(2), b.output(4), columns, large}});
  start(CollectiveKind::Exchange, {{b.input(2), b.output(5), columns, rows}});
  b.copy(b.input(1), b.output(2), small);
  start(CollectiveKind::AllReduce, {{b.output(2), b.output(2), small, small}});
  for (uint32_t index : starts)
    b.wait(index);

  Floats x({40, 7}, 1e6), tiny({5}), y({40, 7}, 100);
  std::vector out(4, Floats({40, 7}, kUnwritten));
  std::vector sums(2, Floats({5}, kUnwritten));
  // Three blocks for 280 elements, and one for 5, which take the room of 8.
  EXPECT_EQ(runMetered(b, {x, tiny, y},
                       {out[0], sums[0], sums[1], out[1], out[2], out[3]}),
            "all_to_all 304");
  for (int i : {0, 1}) {
    expectRounded(sums[i], tiny.times(3));
    expectRounded(out[i], x.times(3));
    expectRounded(out[2 + i], y.values);
  }
}

TEST(Collective, Fp8PermuteRoundsItsOwnShareAsTheOthers) {
  ProgramBuilder b({2});
  b.wireFormat = shardc::format::WireFormat::E4M3;
  Layout halves = {{{300, {0}}}}, whole = {{{300}}};
  b.addInput(halves);
  b.addOutput(whole);
  b.addOutput(whole).partial = b.getGroup({0});
  for (int i : {0, 1})
    b.wait(b.start(CollectiveKind::Exchange, {0},
                   {{b.input(0), b.output(i), halves, whole}}));
  Floats x({300}), oneCopy({300}, kUnwritten), bothCopies({300}, kUnwritten);
  EXPECT_EQ(runMetered(b, {x}, {oneCopy, bothCopies}), "permute 160");
  expectRounded(oneCopy, x.values);
  EXPECT_EQ(bothCopies.values, oneCopy.times(2));
}

TEST(Collective, ListFollowsTheInputsShapes) {
  ProgramBuilder b({3});
  Value n = b.addSymbol("n", 0, 9);
  Layout rows = {{{n, {0}}}, {{2}}}, columns = {{{n}}, {{2, {0}}}};
  b.addInput(rows);
  b.addOutput(columns);
  b.wait(b.start(CollectiveKind::Exchange, {0},
                 {{b.input(0), b.output(0), rows, columns}}));
  auto runWith = [&](int64_t size) {
    Floats input({size, 2}), output({size, 2}, kUnwritten);
    return runMetered(b, {input}, {output});
  };
  EXPECT_EQ(runWith(9), "all_to_all 24");
  EXPECT_EQ(runWith(4), "permute 8");
}
