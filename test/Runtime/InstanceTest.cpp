//===- InstanceTest.cpp - Calls through the C API -------------------------===//

#include "Fixtures.h"
#include "ProgramBuilder.h"

#include <cstring>
#include <thread>

#include <unistd.h>

using namespace shardc::test;

/// Copies a `[batch, 6]` input, given twice, to its output by way of a reshard.
static ProgramBuilder buildIdentity(int64_t numRanks) {
  ProgramBuilder b({numRanks});
  Value batch = b.addSymbol("batch", 0, 8);
  Layout rows = {{{batch, {0}}}, {{6}}}, columns = {{{batch}}, {{6, {0}}}};
  b.addInput(columns);
  b.addInput(rows);
  b.addOutput(rows);
  b.wait(b.start(CollectiveKind::Exchange, {0},
                 {{b.input(0), b.output(0), columns, rows}}));
  return b;
}

static void expectIdentity(const shardrt::Instance &instance, int64_t batch) {
  Floats input({batch, 6}), output({batch, 6}, kUnwritten);
  run(instance, {input, input}, {output});
  EXPECT_EQ(output.values, input.values);
}

TEST(Instance, TakesEverySizeOnAnyNumberOfRanks) {
  for (int64_t numRanks : {1, 2, 5, isTestingCuda() ? 8 : 32}) {
    auto instance = shardrt::createInstance(buildIdentity(numRanks).load());
    for (int64_t batch : {8, 1, 0, 5, 5, 8})
      expectIdentity(instance, batch);
  }
}

TEST(Instance, TakesCallsFromSeveralThreads) {
  auto instance = shardrt::createInstance(buildIdentity(2).load());
  std::vector<std::jthread> clients;
  for (int64_t batch = 1; batch <= 4; ++batch)
    clients.emplace_back([&, batch] {
      for (int round = 0; round < 100; ++round)
        expectIdentity(instance, batch);
    });
}

TEST(Instance, NamesTheTensorThatIsWrong) {
  auto instance = shardrt::createInstance(buildIdentity(2).load());
  Floats good({4, 6}), out({4, 6}), flat({24}), wide({4, 7}), tall({9, 6}),
      other({3, 6});
  HostTensor<int64_t> ids({4, 6});
  EXPECT_ERROR(run(instance, {good}, {out}),
               "'main' has 2 inputs, but the call has 1");
  EXPECT_ERROR(run(instance, {good, good}, {}), "has 1 output, but");
  EXPECT_ERROR(run(instance, {good, ids}, {out}),
               "input 'arg1' (model.py:7:3) must be f32[0..8, 6], but is "
               "i64[4, 6]");
  EXPECT_ERROR(run(instance, {flat, good}, {out}), "but is f32[24]");
  EXPECT_ERROR(run(instance, {wide, good}, {out}), "but is f32[4, 7]");
  EXPECT_ERROR(run(instance, {tall, tall}, {out}),
               "dimension 0 is batch, with 0 <= batch <= 8");
  EXPECT_ERROR(run(instance, {good, other}, {out}),
               "must be f32[4, 6], but is f32[3, 6]; batch is 4 by dimension 0 "
               "of 'arg0'");
  EXPECT_ERROR(run(instance, {good, good}, {other}), "output 'result0'");
  EXPECT_ERROR(run(instance, {good, good}, {good}), "overlaps input 'arg0'");
  EXPECT_ERROR(run(instance, {good, good}, {out}, "decode"),
               "no entry point 'decode'; it has 'main'");

  shardrt_tensor bad = good;
  bad.data = nullptr;
  EXPECT_ERROR(run(instance, {bad, good}, {out}), "has null data");
  bad.data = reinterpret_cast<char *>(good.values.data()) + 1;
  EXPECT_ERROR(run(instance, {bad, good}, {out}), "is not aligned");
  bad.dtype = shardrt_dtype(77);
  EXPECT_ERROR(run(instance, {bad, good}, {out}), "<unknown dtype>");
  expectIdentity(instance, 4);
}

TEST(Instance, ChecksTheSizeOfAStruct) {
  auto instance = shardrt::createInstance(ProgramBuilder({1}).load());
  struct {
    shardrt_call call = makeCall({});
    size_t laterField = 0;
  } longer;
  auto runCall = [&] {
    shardrt::check(shardrt_instance_run(instance.get(), &longer.call));
  };
  longer.call.struct_size = sizeof(longer);
  EXPECT_NO_THROW(runCall());
  longer.laterField = 1;
  EXPECT_ERROR(runCall(), "a field of a later release");
  longer.call.struct_size = 0;
  EXPECT_ERROR(runCall(), "struct_size");
  EXPECT_ERROR(shardrt::check(shardrt_instance_run(instance.get(), nullptr)),
               "'call' is null");
}

TEST(Instance, InfersShapesFromAScaledSymbol) {
  ProgramBuilder b({1});
  Value n = b.addSymbol("n", 1, 5);
  b.addInput({{{b.apply(Opcode::Add, b.apply(Opcode::Mul, n, 2), 1)}}});
  b.getEntry().bindings.emplace_back(0, 0, 0, /*scale=*/2, /*offset=*/1);
  b.addOutput({{{n}}, {{7}}});
  b.addOutput({{{n}, {n}}});
  shardrt::Program program = b.load();
  auto infer = [&](int64_t size, size_t numDims) {
    Floats input({size});
    Tensors inputs = {input};
    shardrt_call call = makeCall(inputs);
    std::vector<int64_t> dims(numDims);
    shardrt::check(shardrt_program_infer_shapes(program.get(), &call,
                                                dims.data(), numDims));
    return dims;
  };
  EXPECT_THAT(infer(7, 3), testing::ElementsAre(3, 7, 9));
  EXPECT_ERROR(infer(6, 3), "dimension 0 is 2 * n + 1, with 1 <= n <= 5");
  EXPECT_ERROR(infer(7, 2), "have 3 dimensions in all");
}

TEST(Instance, PartialInputsCombineToTheirValue) {
  std::pair<Combiner, float> cases[] = {{Combiner::Sum, 0},
                                        {Combiner::Prod, 1},
                                        {Combiner::Avg, 7},
                                        {Combiner::Max, 7},
                                        {Combiner::Min, 7}};
  for (auto [combiner, others] : cases) {
    ProgramBuilder b({3, 2});
    Layout layout = {{{5, {1}}}};
    for (auto *tensor : {&b.addInput(layout), &b.addOutput(layout)}) {
      tensor->partial = b.getGroup({0});
      tensor->combiner = combiner;
    }
    b.addOutput({{{3, {0}}}, {{5, {1}}}});
    b.copy(b.input(0), b.output(0), layout);
    b.copy(b.input(0), b.output(1), layout);

    Floats input({5}, 3), whole({5}, kUnwritten), parts({3, 5}, kUnwritten);
    run(shardrt::createInstance(b.load()), {input}, {whole, parts});
    EXPECT_EQ(whole.values, input.values);
    EXPECT_EQ(parts.values[4], 7);
    EXPECT_EQ(parts.values[14], others);
  }
}

TEST(Instance, CombinesPartialOutputs) {
  std::pair<Combiner, float> cases[] = {{Combiner::Sum, 9},
                                        {Combiner::Prod, 24},
                                        {Combiner::Avg, 3},
                                        {Combiner::Max, 4},
                                        {Combiner::Min, 2}};
  for (auto [combiner, expected] : cases) {
    ProgramBuilder b({3});
    auto &output = b.addOutput({});
    output.partial = b.getGroup({0});
    output.combiner = combiner;
    b.call("fill", {b.output(0)},
           {1, b.apply(Opcode::Add, b.getCoordinate(0), 2)});
    Floats result({}, kUnwritten);
    run(shardrt::createInstance(b.load()), {}, {result});
    EXPECT_EQ(result.values[0], expected);
  }
}

TEST(Instance, WorksInTheCallersMemoryOnTheCpu) {
  ProgramBuilder b({2});
  b.addInput({{{4, {0}}}, {{3}}});
  for (int i = 0; i < 2; ++i)
    b.addOutput({{{2, {0}}}}, ElementType::I64);
  b.call("storeAddress", {b.input(0), b.output(0)}, {});
  b.call("storeAddress", {b.output(1), b.output(1)}, {});
  Floats input({4, 3});
  HostTensor<int64_t> ofInput({2}), ofOutput({2});
  run(shardrt::createInstance(b.load()), {input}, {ofInput, ofOutput});
  EXPECT_EQ(ofInput.values[1], reinterpret_cast<intptr_t>(&input.values[6]));
  EXPECT_EQ(ofOutput.values[1],
            reinterpret_cast<intptr_t>(&ofOutput.values[1]));
}

TEST(Instance, ReadsConstantsThroughTheArena) {
  ProgramBuilder b({2});
  Floats constants({3}), result({2}, kUnwritten);
  b.program.constants.resize(12);
  std::memcpy(b.program.constants.data(), constants.values.data(), 12);
  Layout layout = {{{2}}};
  b.addOutput(layout);
  b.copy(b.at(Space::Constant, 0, 4), b.at(Space::Arena, 0, 256), layout);
  b.copy(b.at(Space::Arena, 0, 256), b.output(0), layout);
  run(shardrt::createInstance(b.load()), {}, {result});
  EXPECT_THAT(result.values, testing::ElementsAre(2, 3));
}

TEST(Instance, ReportsAKernelsFailureOnAnyRankAndGoesOn) {
  ProgramBuilder b({3});
  b.program.failures = {"model.py:2:1: an index is out of range"};
  b.addInput({{{3, {0}}}}, ElementType::I64);
  b.call("checkIndices", {b.input(0)}, {1, 10});
  auto instance = shardrt::createInstance(b.load());
  for (int rank = 0; rank < 3; ++rank) {
    HostTensor<int64_t> indices({3});
    EXPECT_NO_THROW(run(instance, {indices}, {}));
    indices.values[rank] = 10;
    EXPECT_ERROR(run(instance, {indices}, {}), b.program.failures[0]);
  }
}

TEST(Instance, SurvivesARankThatGivesUp) {
  // With 7 rows only rank 0 exceeds this, while the others enter a collective.
  ProgramBuilder b = buildIdentity(3);
  b.getEntry().inputs[1]->max_local_bytes = 2 * 6 * sizeof(float);
  auto instance = shardrt::createInstance(b.load());
  EXPECT_ERROR(expectIdentity(instance, 7),
               "the region of 'arg1' does not fit");
  expectIdentity(instance, 6);
}

TEST(InstanceDeathTest, RefusesToRunAfterAFork) {
  auto instance = shardrt::createInstance(buildIdentity(2).load());
  auto runInChild = [&] {
    shardrt_call call = makeCall({});
    shardrt_error *error = shardrt_instance_run(instance.get(), &call);
    instance.reset();
    _exit(shardrt_error_get_code(error));
  };
  EXPECT_EXIT(runInChild(), testing::ExitedWithCode(SHARDRT_ERROR_UNSUPPORTED),
              "");
}
