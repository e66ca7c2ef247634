//===- gguf.h - What a GGUF file holds ----------------------------*- C -*-===//
//
// For front ends that compile a program from a GGUF file. To load one into an
// instance, `shardrt_instance_load_weights` is enough.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDRT_GGUF_H
#define SHARDRT_GGUF_H

#include "shardrt/shardrt.h"

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming)

/// Checks the file at `path`, and any others that its model is split into, and
/// gives `accept` a JSON object that lasts until it returns:
///
///   "settings"  All of the file's metadata but its lists.
///   "tensors"   By transformers' name, each one's "shape" and "dtype". A
///               quantized one has the "quantization" that holds it exactly,
///               and "rope_freqs.weight" has its "values".
SHARDRT_API shardrt_error *
shardrt_gguf_describe(const char *path,
                      void (*accept)(void *context, const char *json),
                      void *context);

// NOLINTEND(readability-identifier-naming)

#ifdef __cplusplus
}
#endif

#endif // SHARDRT_GGUF_H
