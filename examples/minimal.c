//===- minimal.c - Runs a compiled program from C -------------------------===//
//
//   shard-compile examples/mlir/softmax.mlir -o softmax.shard
//   minimal softmax.shard
//
// Any program will do that takes one f32 tensor and returns one, with no
// weights.
//
//===----------------------------------------------------------------------===//

#include "shardrt/shardrt.h"

#include <stdio.h>
#include <stdlib.h>

static void check(shardrt_error *error) {
  if (!error)
    return;
  fprintf(stderr, "minimal: error: %s\n", shardrt_error_get_message(error));
  shardrt_error_destroy(error);
  exit(1);
}

/// Returns zeros, in the largest shape that the program takes.
static shardrt_tensor allocate(const shardrt_tensor_info *info, size_t *count) {
  *count = 1;
  for (size_t dim = 0; dim < info->num_dims; ++dim)
    *count *= info->max_shape[dim];
  shardrt_tensor tensor = {SHARDRT_F32, info->num_dims, info->max_shape,
                           calloc(*count, sizeof(float))};
  return tensor;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: minimal PROGRAM.shard\n", stderr);
    return 2;
  }
  shardrt_program *program;
  const shardrt_entry_info *entry;
  check(shardrt_program_load_file(argv[1], &program));
  check(shardrt_program_find_entry(program, NULL, &entry));
  if (entry->num_inputs != 1 || entry->num_outputs != 1) {
    fputs("minimal: error: the program must map one tensor to one\n", stderr);
    return 1;
  }

  size_t numInputs, numOutputs;
  shardrt_tensor input = allocate(entry->inputs[0], &numInputs);
  shardrt_tensor output = allocate(entry->outputs[0], &numOutputs);
  for (size_t i = 0; input.data && i < numInputs; ++i)
    ((float *)input.data)[i] = i % 4;

  // This starts a thread for each rank but the first.
  shardrt_instance *instance;
  check(shardrt_instance_create(program, NULL, &instance));
  shardrt_call call = {.struct_size = sizeof(call),
                       .num_inputs = 1,
                       .inputs = &input,
                       .num_outputs = 1,
                       .outputs = &output};
  check(shardrt_instance_run(instance, &call));

  printf("%zu ranks:", shardrt_program_get_info(program)->num_ranks);
  for (size_t i = 0; i < numOutputs && i < 4; ++i)
    printf(" %g", ((float *)output.data)[i]);
  puts(" ...");

  shardrt_instance_destroy(instance);
  shardrt_program_destroy(program);
  free(input.data);
  free(output.data);
  return 0;
}
