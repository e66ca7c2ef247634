//===- AllocationTest.cpp - A call allocates nothing ----------------------===//
//
// A program of its own, because it replaces the global allocator.
//
//===----------------------------------------------------------------------===//

#include "Fixtures.h"
#include "ProgramBuilder.h"

#include <atomic>

using namespace shardc::test;

static std::atomic<size_t> numAllocations;

void *operator new(size_t bytes) {
  ++numAllocations;
  if (void *memory = std::malloc(bytes))
    return memory;
  throw std::bad_alloc();
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }

TEST(Allocation, NoneInACallOfAnySize) {
  ProgramBuilder b({3});
  b.program.failures = {"unused"};
  Value n = b.addSymbol("n", 1, 9);
  Layout rows = {{{n, {0}}}, {{5}}}, columns = {{{n}}, {{5, {0}}}};
  Layout whole = {{{n}}, {{5}}};
  b.addInput(columns);
  b.addOutput(whole).partial = b.getGroup({0});
  b.copy(b.input(0), b.at(Space::Arena, 0), columns);
  b.wait(b.start(
      CollectiveKind::Exchange, {0},
      {{b.at(Space::Arena, 0), b.at(Space::Arena, 0, 256), columns, rows}}));
  b.wait(b.start(CollectiveKind::AllGather, {0},
                 {{b.at(Space::Arena, 0, 256), b.output(0), rows, whole}}));
  shardrt::Program program = b.load();

  size_t before = numAllocations;
  shardrt::Instance instance = shardrt::createInstance(program);
  ASSERT_GT(numAllocations, before) << "the library's allocations are not seen";

  for (int64_t size : {2, 9, 9}) {
    Floats input({size, 5}), output({size, 5}, kUnwritten);
    Tensors inputs = {input}, outputs = {output};
    before = numAllocations;
    run(instance, inputs, outputs);
    EXPECT_EQ(numAllocations, before);
    EXPECT_EQ(output.values, input.times(3));
  }
}
