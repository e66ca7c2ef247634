//===- TestKernels.c - Stands in for a compiler's output ------------------===//

#include <stdint.h>
#include <string.h>

#define KERNEL(name)                                                           \
  void name(void *const *buffers, const int64_t *scalars, int32_t *status)

/// (from, to; bytes)
KERNEL(copy) {
  if (scalars[0] > 0)
    memcpy(buffers[1], buffers[0], scalars[0]);
}

/// (from, to; count)
KERNEL(accumulate) {
  const float *from = buffers[0];
  float *to = buffers[1];
  for (int64_t i = 0; i < scalars[0]; ++i)
    to[i] += from[i];
}

/// (to; count, value)
KERNEL(fill) {
  float *to = buffers[0];
  for (int64_t i = 0; i < scalars[0]; ++i)
    to[i] = (float)scalars[1];
}

/// (indices; count, limit)
KERNEL(checkIndices) {
  const int64_t *indices = buffers[0];
  for (int64_t i = 0; i < scalars[0]; ++i)
    if (indices[i] >= scalars[1])
      *status = 1;
}

/// (of, to)
KERNEL(storeAddress) { *(int64_t *)buffers[1] = (intptr_t)buffers[0]; }

/// (to)
KERNEL(storeVariant) { *(float *)buffers[0] = VARIANT; }
