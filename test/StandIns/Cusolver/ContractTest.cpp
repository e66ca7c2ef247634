//===- ContractTest.cpp - The rules of cuSOLVER that we rely on -----------===//

#include "Runtime/CUDA/StandInFixture.h"
#include "StandIns/Cusolver/Control.h"

#include <cusolverDn.h>

using namespace shardc::test;
using testing::DoubleEq;
using testing::ElementsAre;
using testing::HasSubstr;

static double *getValues(const GpuBuffer &buffer) {
  return reinterpret_cast<double *>(buffer.data);
}

namespace {
class CusolverContract : public StandInTest {
protected:
  CusolverContract() {
    cusolverDnCreate(&handle);
    cusolverDnSetStream(handle, gpu.getComputeStream());
  }
  ~CusolverContract() override { cusolverDnDestroy(handle); }

  cusolverStatus_t runSvd(const GpuBuffer &a, int m, int n, int lwork = 64) {
    return cusolverDnDgesvd(handle, 'S', 'S', m, n, getValues(a), m,
                            getValues(values), getValues(u), m, getValues(vt),
                            n, getValues(work), lwork, nullptr,
                            reinterpret_cast<int *>(info.data));
  }
  cusolverStatus_t runEigh(const GpuBuffer &a, cublasFillMode_t triangle) {
    return cusolverDnDsyevd(handle, CUSOLVER_EIG_MODE_NOVECTOR, triangle, 2,
                            getValues(a), 2, getValues(values), getValues(work),
                            64, reinterpret_cast<int *>(info.data));
  }

  Gpu gpu{0, kPatience};
  Gpu::Scope scope{gpu};
  /// In column-major order, this is [0 3; 2 0; 0 0].
  GpuBuffer tall{gpu, std::vector<double>{0, 2, 0, 3, 0, 0}};
  GpuBuffer values{gpu, std::vector<double>(2)};
  GpuBuffer u{gpu, std::vector<double>(6)}, vt{gpu, std::vector<double>(4)};
  GpuBuffer work{gpu, std::vector<double>(64)}, info{gpu, std::vector<int>{-1}};
  cusolverDnHandle_t handle;
};
} // namespace

TEST_F(CusolverContract, SvdDescendsAndDestroysItsMatrix) {
  ASSERT_EQ(runSvd(tall, 3, 2), CUSOLVER_STATUS_SUCCESS);
  EXPECT_THAT(values.read<double>(), ElementsAre(DoubleEq(3), DoubleEq(2)));
  EXPECT_DOUBLE_EQ(u.read<double>()[0] * vt.read<double>()[2], 1);
  EXPECT_THAT(tall.read<double>(), testing::Each(testing::IsNan()));
  EXPECT_EQ(info.read<int>()[0], 0);
}

TEST_F(CusolverContract, SvdRefusesAWideMatrixAndAShortWorkspace) {
  EXPECT_EQ(runSvd(tall, 2, 3), CUSOLVER_STATUS_INVALID_VALUE);
  int length;
  cusolverDnDgesvd_bufferSize(handle, 3, 2, &length);
  EXPECT_EQ(runSvd(tall, 3, 2, length - 1), CUSOLVER_STATUS_INVALID_VALUE);
  EXPECT_EQ(runSvd(tall, 3, 2, length), CUSOLVER_STATUS_SUCCESS);
}

TEST_F(CusolverContract, ASmallerMatrixMayNeedMoreWorkspace) {
  int ofSmaller, ofLarger;
  cusolverDnDgesvd_bufferSize(handle, 3, 3, &ofSmaller);
  cusolverDnDgesvd_bufferSize(handle, 4, 4, &ofLarger);
  EXPECT_GT(ofSmaller, ofLarger);
}

TEST_F(CusolverContract, EighReadsOneTriangleAndAscends) {
  std::vector<double> matrix = {2, 1, NAN, 2};
  runEigh(GpuBuffer(gpu, matrix), CUBLAS_FILL_MODE_LOWER);
  EXPECT_THAT(values.read<double>(), ElementsAre(DoubleEq(1), DoubleEq(3)));
  runEigh(GpuBuffer(gpu, matrix), CUBLAS_FILL_MODE_UPPER);
  gpu.settle();
  EXPECT_THAT(standInTakeViolations(), HasSubstr("may never finish on NaN"));
}

TEST_F(CusolverContract, OnlyInfoTellsOfNoConvergence) {
  standInFailToConverge(/*skipped=*/0);
  EXPECT_EQ(runSvd(tall, 3, 2), CUSOLVER_STATUS_SUCCESS);
  EXPECT_GT(info.read<int>()[0], 0);
}

TEST_F(CusolverContract, CannotBeCaptured) {
  CUstream stream = gpu.getComputeStream();
  ASSERT_CUDA(
      cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  EXPECT_NE(runSvd(tall, 3, 2), CUSOLVER_STATUS_SUCCESS);
  EXPECT_THAT(standInTakeViolations(), HasSubstr("cannot be captured"));
  CUgraph graph;
  ASSERT_CUDA(cuStreamEndCapture(stream, &graph));
  ASSERT_CUDA(cuGraphDestroy(graph));
}

TEST_F(CusolverContract, BelongsToOneGpu) {
  Gpu other(1, kPatience);
  Gpu::Scope otherScope(other);
  EXPECT_NE(runSvd(tall, 3, 2), CUSOLVER_STATUS_SUCCESS);
  EXPECT_THAT(standInTakeViolations(), HasSubstr("not the current one"));
}
