//===- ShardsTest.cpp - Calls on each rank's own buffers ------------------===//

#include "Fixtures.h"
#include "ProgramBuilder.h"

using namespace shardc::test;
using testing::ElementsAre;

namespace {
/// Three ranks take the columns of a `[batch, 2]` tensor, and return its rows.
struct Shards : testing::Test {
  void SetUp() override {
    ProgramBuilder b({3});
    Value batch = b.addSymbol("batch", 0, 8);
    Layout rows = {{{batch, {0}}}, {{2}}}, columns = {{{batch}}, {{2, {0}}}};
    b.addInput(columns);
    b.addOutput(rows);
    b.wait(b.start(CollectiveKind::Exchange, {0},
                   {{b.input(0), b.output(0), columns, rows}}));
    program = b.load();
    instance = shardrt::createInstance(program);
    call.input_shards = &inputList;
    call.output_shards = &outputList;
  }

  void run() { shardrt::check(shardrt_instance_run(instance.get(), &call)); }

  shardrt::Program program;
  shardrt::Instance instance;
  Floats left{{3, 1}, 10}, right{{3, 1}, 20}, empty{{3, 0}}, whole{{3, 2}};
  std::vector<Floats> rows = std::vector(3, Floats({1, 2}, kUnwritten));
  Tensors inputShards = {left, right, empty};
  Tensors outputShards = {rows[0], rows[1], rows[2]};
  const shardrt_tensor *inputList = inputShards.data();
  const shardrt_tensor *outputList = outputShards.data();
  Tensors inputs = {{SHARDRT_F32, 2, whole.shape.data(), nullptr}};
  Tensors outputs = inputs;
  shardrt_call call = makeCall(inputs, outputs);
};
} // namespace

TEST_F(Shards, GoInAndOut) {
  run();
  EXPECT_THAT(rows[0].values, ElementsAre(10, 20));
  EXPECT_THAT(rows[1].values, ElementsAre(11, 21));
  EXPECT_THAT(rows[2].values, ElementsAre(12, 22));
}

TEST_F(Shards, MixWithWholeTensors) {
  outputList = nullptr;
  outputs[0] = whole;
  run();
  EXPECT_THAT(whole.values, ElementsAre(10, 20, 11, 21, 12, 22));

  std::swap(inputs[0], outputs[0]);
  inputList = nullptr;
  outputList = outputShards.data();
  run();
  EXPECT_THAT(rows[2].values, ElementsAre(12, 22));
}

TEST_F(Shards, HaveShapesThatCanBeInferred) {
  auto infer = [&](size_t rank, size_t room = 4) {
    std::vector<int64_t> dims(room);
    shardrt::check(shardrt_program_infer_shard_shapes(program.get(), &call,
                                                      rank, dims.data(), room));
    return dims;
  };
  whole.shape[0] = 5;
  EXPECT_THAT(infer(0), ElementsAre(5, 1, 2, 2));
  EXPECT_THAT(infer(2), ElementsAre(5, 0, 1, 2));
  EXPECT_ERROR(infer(3), "there is no rank 3");
  EXPECT_ERROR(infer(0, 2), "there is room for 2");
}

TEST_F(Shards, AreCheckedBeforeAnythingIsWritten) {
  inputShards[2] = left;
  EXPECT_ERROR(run(), "rank 2's shard of input 'arg0' (model.py:7:3) must be "
                      "f32[3, 0], but is f32[3, 1]");
  inputShards[2] = empty;
  outputShards[1].data = nullptr;
  EXPECT_ERROR(run(), "has null data");
  outputShards[1] = rows[0];
  EXPECT_ERROR(run(), "overlaps output");
  outputShards[1].data = right.values.data();
  EXPECT_ERROR(run(), "overlaps input");
  outputShards[1] = rows[1];
  inputs[0] = whole;
  EXPECT_ERROR(run(), "has both shards and data");
  EXPECT_EQ(rows[0].values[0], kUnwritten);
}
