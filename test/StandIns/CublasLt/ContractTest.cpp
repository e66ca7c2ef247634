//===- ContractTest.cpp - The rules of cuBLASLt that we rely on -----------===//

#include "Runtime/CUDA/StandInFixture.h"

#include <cublasLt.h>

using namespace shardc::test;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {
/// Multiplies a 2 x 4 matrix by a 4 x 1 one, after a test has changed any part.
class CublasLtContract : public StandInTest {
protected:
  CublasLtContract() {
    cublasLtCreate(&handle);
    cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatrixLayoutInit(&layoutOfA, CUDA_R_32F, 2, 4, 2);
    cublasLtMatrixLayoutInit(&layoutOfB, CUDA_R_32F, 4, 1, 4);
    cublasLtMatrixLayoutInit(&layoutOfD, CUDA_R_32F, 2, 1, 2);
    cublasLtMatmulPreferenceInit(&preference);
  }
  ~CublasLtContract() override { cublasLtDestroy(handle); }

  template <typename Value>
  cublasStatus_t set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    return cublasLtMatmulDescSetAttribute(&operation, attribute, &value,
                                          sizeof(value));
  }
  template <typename Value>
  cublasStatus_t set(cublasLtMatmulPreferenceAttributes_t attribute,
                     Value value) {
    return cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value,
                                                sizeof(value));
  }

  cublasStatus_t choose() {
    int numFound;
    return cublasLtMatmulAlgoGetHeuristic(handle, &operation, &layoutOfA,
                                          &layoutOfB, &layoutOfD, &layoutOfD,
                                          &preference, 1, &choice, &numFound);
  }
  cublasStatus_t multiply(const void *dataOfA, CUstream stream = nullptr) {
    float one = 1, zero = 0;
    return cublasLtMatmul(handle, &operation, &one, dataOfA, &layoutOfA, b.data,
                          &layoutOfB, &zero, d.data, &layoutOfD, d.data,
                          &layoutOfD, &choice.algo, workspace, workspaceBytes,
                          stream ? stream : gpu.getComputeStream());
  }
  std::vector<float> compute(const void *dataOfA) {
    EXPECT_EQ(choose(), CUBLAS_STATUS_SUCCESS);
    EXPECT_EQ(multiply(dataOfA), CUBLAS_STATUS_SUCCESS);
    return d.read<float>();
  }

  Gpu gpu{0, kPatience};
  Gpu::Scope scope{gpu};
  GpuBuffer a{gpu, std::vector<float>{1, -2, 3, -4, 5, -6, 7, -8, 9}};
  GpuBuffer b{gpu, std::vector<float>(4, 1)};
  GpuBuffer d{gpu, std::vector<float>(2, NAN)};
  cublasLtHandle_t handle;
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t layoutOfA, layoutOfB, layoutOfD;
  cublasLtMatmulPreferenceOpaque_t preference;
  cublasLtMatmulHeuristicResult_t choice;
  void *workspace = nullptr;
  size_t workspaceBytes = 0;
};
} // namespace

TEST_F(CublasLtContract, IsColumnMajorAndIgnoresCWhenBetaIsZero) {
  EXPECT_THAT(compute(a.data), ElementsAre(16, -20));
}

TEST_F(CublasLtContract, AddsTheBiasToRowsBeforeTheActivation) {
  GpuBuffer bias(gpu, std::vector<float>{-17, 23});
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_BIAS);
  EXPECT_EQ(choose(), CUBLAS_STATUS_INVALID_VALUE) << "there is no pointer yet";
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.data);
  EXPECT_THAT(compute(a.data), ElementsAre(0, 3));

  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, a.data + 8);
  EXPECT_EQ(choose(), CUBLAS_STATUS_SUCCESS);
  EXPECT_NE(multiply(a.data), CUBLAS_STATUS_SUCCESS);
  EXPECT_THAT(standInTakeViolations(), HasSubstr("bias aligned to 16 bytes"));

  cublasLtOrder_t order = CUBLASLT_ORDER_ROW;
  cublasLtMatrixLayoutSetAttribute(&layoutOfD, CUBLASLT_MATRIX_LAYOUT_ORDER,
                                   &order, sizeof(order));
  EXPECT_EQ(choose(), CUBLAS_STATUS_NOT_SUPPORTED);
}

TEST_F(CublasLtContract, RefusesInconsistentDescriptors) {
  EXPECT_EQ(set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint32_t(0)),
            CUBLAS_STATUS_INVALID_VALUE);
  cublasLtMatrixLayoutInit(&layoutOfA, CUDA_R_32F, 2, 4, 1);
  EXPECT_EQ(choose(), CUBLAS_STATUS_INVALID_VALUE) << "a short stride";
  cublasLtMatrixLayoutInit(&layoutOfA, CUDA_R_32F, 4, 2, 4);
  EXPECT_EQ(choose(), CUBLAS_STATUS_INVALID_VALUE) << "another shape";
  cublasLtMatrixLayoutInit(&layoutOfA, CUDA_R_16BF, 2, 4, 2);
  EXPECT_EQ(choose(), CUBLAS_STATUS_NOT_SUPPORTED) << "another type than B's";
  cublasLtMatrixLayoutInit(&layoutOfB, CUDA_R_16BF, 4, 1, 4);
  EXPECT_EQ(choose(), CUBLAS_STATUS_SUCCESS);
  cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_16BF);
  EXPECT_EQ(choose(), CUBLAS_STATUS_NOT_SUPPORTED) << "a narrow scale";
  cublasLtMatrixLayoutInit(&layoutOfA, CUDA_R_16BF, 2, 0, 2);
  choose();
  EXPECT_THAT(standInTakeViolations(), HasSubstr("an empty matrix"));
}

TEST_F(CublasLtContract, AssumesAlignedMatricesUnlessTold) {
  choose();
  EXPECT_EQ(multiply(a.data + 4), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_THAT(standInTakeViolations(), HasSubstr("less aligned"));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t(4));
  EXPECT_THAT(compute(a.data + 4), ElementsAre(-20, 24));
}

TEST_F(CublasLtContract, HoldsAnAlgorithmToItsProblem) {
  choose();
  EXPECT_EQ(multiply(d.data), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_THAT(standInTakeViolations(), HasSubstr("D overlaps"));
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU);
  EXPECT_EQ(multiply(a.data), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_THAT(standInTakeViolations(),
              HasSubstr("not chosen for this problem"));
}

TEST_F(CublasLtContract, NeedsTheWorkspaceThatItWasPromised) {
  GpuBuffer memory(gpu, std::vector<char>(2048));
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t(1024));
  choose();
  workspace = memory.data;
  EXPECT_EQ(multiply(a.data), CUBLAS_STATUS_INVALID_VALUE) << "too short";
  workspaceBytes = 1024;
  workspace = memory.data + 16;
  EXPECT_EQ(multiply(a.data), CUBLAS_STATUS_INVALID_VALUE) << "misaligned";
  workspace = memory.data;
  EXPECT_THAT(compute(a.data), ElementsAre(16, -20));
}

TEST_F(CublasLtContract, UsesTf32OnlyIfAsked) {
  GpuBuffer fine(gpu, std::vector<float>{0, 0, 0, 0, 0, 0, 1 + 0x1p-20, 0});
  EXPECT_EQ(compute(fine.data)[0], 1 + 0x1p-20);
  cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F);
  EXPECT_EQ(compute(fine.data)[0], 1);
}

TEST_F(CublasLtContract, RoundsPartialSumsUnlessTold) {
  // The first row is 256, 1, -256, 0, and B is ones.
  GpuBuffer halves(
      gpu, std::vector<uint16_t>{0x4380, 0, 0x3f80, 0, 0xc380, 0, 0, 0});
  GpuBuffer ones(gpu, std::vector<uint16_t>(4, 0x3f80));
  gpu.copy(gpu.getComputeStream(), ones.data, b.data, ones.bytes);
  cublasLtMatrixLayoutInit(&layoutOfA, CUDA_R_16BF, 2, 4, 2);
  cublasLtMatrixLayoutInit(&layoutOfB, CUDA_R_16BF, 4, 1, 4);
  cublasLtMatrixLayoutInit(&layoutOfD, CUDA_R_16BF, 2, 1, 2);
  compute(halves.data);
  EXPECT_EQ(d.read<uint16_t>()[0], 0);
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  compute(halves.data);
  EXPECT_EQ(d.read<uint16_t>()[0], 0x3f80);
}

TEST_F(CublasLtContract, BelongsToOneGpu) {
  Gpu other(1, kPatience);
  Gpu::Scope otherScope(other);
  EXPECT_NE(choose(), CUBLAS_STATUS_SUCCESS);
  EXPECT_THAT(standInTakeViolations(), HasSubstr("not the current one"));
}

TEST_F(CublasLtContract, RunsOnItsStreamAndNoSooner) {
  choose();
  EXPECT_EQ(multiply(a.data, gpu.getCommunicationStream()),
            CUBLAS_STATUS_SUCCESS);
  gpu.settle();
  EXPECT_STRNE(standInTakeViolations(), "") << "it races with the uploads";
}
