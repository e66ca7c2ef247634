//===- LibraryCallTest.cpp - The steps that sort and factor ---------------===//

#include "Fixtures.h"
#include "ProgramBuilder.h"

#include <cmath>

using namespace shardc;
using namespace shardc::test;

/// Each of two ranks takes the eigenvalues of its own 2 x 2 matrix.
static shardrt::Program buildEigenvalues(
    const std::function<void(ProgramBuilder &, format::LibraryCallT &)> &edit =
        {}) {
  ProgramBuilder b({2});
  b.addInput({{{2, {0}}}, {{2}}, {{2}}});
  b.addOutput({{{2, {0}}}, {{2}}});
  format::LibraryCallT call =
      b.getLibraryCall(format::Routine::Eigenvalues, ElementType::F32,
                       {1, 2, 2, 2}, b.input(0), {b.output(0)});
  if (edit)
    edit(b, call);
  b.addStep(std::move(call));
  return b.load();
}

TEST(LibraryCall, RunsAgainAfterAFailureOnOneRank) {
  shardrt::Instance instance = shardrt::createInstance(buildEigenvalues());
  Floats input({2, 2, 2}), output({2, 2}, kUnwritten);
  input.values = {2, 1, 1, 2, 5, 0, 0, NAN};
  EXPECT_ERROR(run(instance, {input}, {output}), "not finite");
  input.values.back() = 4;
  run(instance, {input}, {output});
  EXPECT_THAT(output.values, testing::ElementsAre(1, 3, 4, 5));
}

TEST(LibraryCall, IsCheckedAtLoad) {
  EXPECT_ERROR(buildEigenvalues([](auto &, auto &call) {
                 call.routine = format::Routine(99);
               }),
               "unknown routine 99");
  EXPECT_ERROR(buildEigenvalues([](auto &, auto &call) {
                 call.routine = format::Routine::Svd;
               }),
               "has 1 results, but its routine gives 3");
  EXPECT_ERROR(buildEigenvalues([](auto &, auto &call) {
                 call.element_type = ElementType::I32;
               }),
               "neither of f32 nor of f64");
  EXPECT_ERROR(
      buildEigenvalues([](auto &, auto &call) { call.not_finite_status = 3; }),
      "failure 2, out of 2");
  EXPECT_ERROR(buildEigenvalues(
                   [](auto &b, auto &call) { call.results = {b.input(0)}; }),
               "writes to an input");
}

TEST(LibraryCall, StaysWithinItsWorkspace) {
  shardrt::Instance instance = shardrt::createInstance(
      buildEigenvalues([](auto &, auto &call) { call.max_rows = 1; }));
  Floats input({2, 2, 2}), output({2, 2});
  EXPECT_ERROR(run(instance, {input}, {output}), "do not fit its routine");
}
