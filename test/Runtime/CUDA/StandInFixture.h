//===- StandInFixture.h - Tests that steer the stand-ins --------*- C++ -*-===//

#ifndef SHARDC_TEST_RUNTIME_CUDA_STANDINFIXTURE_H
#define SHARDC_TEST_RUNTIME_CUDA_STANDINFIXTURE_H

#include "Runtime/CUDA/GpuFixture.h"
#include "StandIns/Driver/Control.h"

namespace shardc::test {

#define ASSERT_CUDA(call) ASSERT_EQ(call, CUDA_SUCCESS)

/// Starts from a fresh driver, and expects that nothing was violated.
class StandInTest : public testing::Test {
protected:
  StandInTest() { standInReset(); }
  ~StandInTest() override { EXPECT_STREQ(standInTakeViolations(), ""); }
};

} // namespace shardc::test

#endif // SHARDC_TEST_RUNTIME_CUDA_STANDINFIXTURE_H
