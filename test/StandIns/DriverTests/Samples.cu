//===- Samples.cu - Kernels that LLVM compiles for the tests --------------===//

#include "Samples.h"

using namespace shardc::standin;

#define KERNEL extern "C" __attribute__((global)) void

/// Each thread has two operands, and puts its result in place of the first.
template <typename T>
SAMPLE static T *getOperands(T *all) {
  return all +
         2 * (__nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() +
              __nvvm_read_ptx_sreg_tid_x());
}

#define DEFINE(name, T, result)                                                \
  KERNEL name(T *all) {                                                        \
    T *own = getOperands(all);                                                 \
    own[0] = result;                                                           \
  }

#define PORTABLE(name, function)                                               \
  DEFINE(name, uint64_t, function(own[0], own[1]))
SHARDC_PORTABLE_SAMPLES(PORTABLE)

#define UNARY(name, error)                                                     \
  extern "C" SAMPLE float __nv_##name##f(float);                               \
  extern "C" SAMPLE double __nv_##name(double);                                \
  DEFINE(name##_32, float, __nv_##name##f(own[0]))                             \
  DEFINE(name##_64, double, __nv_##name(own[0]))
SHARDC_UNARY_FUNCTIONS(UNARY)

#define BINARY(name, error)                                                    \
  extern "C" SAMPLE float __nv_##name##f(float, float);                        \
  extern "C" SAMPLE double __nv_##name(double, double);                        \
  DEFINE(name##_32, float, __nv_##name##f(own[0], own[1]))                     \
  DEFINE(name##_64, double, __nv_##name(own[0], own[1]))
SHARDC_BINARY_FUNCTIONS(BINARY)

#define LOAD_TILES(modifier, tiles, matrix)                                    \
  asm volatile(                                                                \
      "ldmatrix.sync.aligned.m8n8.x4" modifier ".b16 {%0, %1, %2, %3}, [%4];"  \
      : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])         \
      : "l"(&matrix[lane % 16][lane / 16 * 8])                                 \
      : "memory")

/// One warp multiplies as an attention kernel would, and adds to the result.
KERNEL multiply(Product *product) {
  int lane = __nvvm_read_ptx_sreg_tid_x();
  __attribute__((shared, aligned(16))) uint16_t lhs[16][16], rhs[16][16];
  auto copy = [&](uint16_t (*to)[16], uint16_t (*from)[16]) {
    __nvvm_cp_async_cg_shared_global_16(
        (__attribute__((address_space(3))) void *)&to[lane / 2][lane % 2 * 8],
        (__attribute__((
            address_space(1))) void *)&from[lane / 2][lane % 2 * 8]);
  };
  copy(lhs, product->lhs);
  copy(rhs, product->rhs);
  __nvvm_cp_async_wait_all();
  __syncthreads();

  uint32_t a[4], b[4];
  LOAD_TILES("", a, lhs);
  LOAD_TILES(".trans", b, rhs);
  for (int half = 0; half < 2; ++half) {
    float *upper = &product->result[lane / 4][half * 8 + lane % 4 * 2];
    float *lower = upper + 8 * 16;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * half]),
          "r"(b[2 * half + 1]));
  }
}
