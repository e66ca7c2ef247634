//===- train.c - Trains a compiled program from C -------------------------===//
//
//   shard-compile examples/mlir/regression.mlir -o regression.shard
//   train regression.shard
//
// It fits y = x . (1, 2, 3, 4). Each call is a whole step, and the weight and
// the optimizer's state stay on the ranks.
//
//===----------------------------------------------------------------------===//

#include "shardrt/shardrt.h"

#include <stdio.h>
#include <stdlib.h>

enum { kRows = 8, kColumns = 4, kSteps = 400 };

static void check(shardrt_error *error) {
  if (!error)
    return;
  fprintf(stderr, "train: error: %s\n", shardrt_error_get_message(error));
  shardrt_error_destroy(error);
  exit(1);
}

static void drawBatch(float x[kRows][kColumns], float y[kRows]) {
  for (int row = 0; row < kRows; ++row) {
    y[row] = 0;
    for (int column = 0; column < kColumns; ++column) {
      x[row][column] = (float)(rand() % 201 - 100) / 100;
      y[row] += x[row][column] * (float)(column + 1);
    }
  }
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: train PROGRAM.shard\n", stderr);
    return 2;
  }
  shardrt_program *program;
  shardrt_instance *instance;
  check(shardrt_program_load_file(argv[1], &program));
  check(shardrt_instance_create(program, NULL, &instance));

  const int64_t batchShape[] = {kRows, kColumns}, numGroups = 1;
  float w[kColumns] = {0}, x[kRows][kColumns], y[kRows], loss, norm;
  double lr;
  shardrt_tensor weight = {SHARDRT_F32, 1, &batchShape[1], w};
  check(shardrt_instance_set_weight(instance, "w", &weight));

  shardrt_tensor inputs[] = {{SHARDRT_F32, 2, batchShape, x},
                             {SHARDRT_F32, 1, batchShape, y},
                             {SHARDRT_F64, 1, &numGroups, &lr}};
  shardrt_tensor outputs[] = {{SHARDRT_F32, 0, NULL, &loss},
                              {SHARDRT_F32, 0, NULL, &norm}};
  shardrt_call call = {.struct_size = sizeof(call),
                       .num_inputs = 3,
                       .inputs = inputs,
                       .num_outputs = 2,
                       .outputs = outputs};
  for (int step = 0; step < kSteps; ++step) {
    drawBatch(x, y);
    lr = 0.1 * (kSteps - step) / kSteps;
    check(shardrt_instance_run(instance, &call));
    if (step % 100 == 0)
      printf("step %d: loss %.3g, norm %.3g\n", step, loss, norm);
  }

  check(shardrt_instance_get_weight(instance, "w", &weight));
  printf("w = %.1f %.1f %.1f %.1f\n", w[0], w[1], w[2], w[3]);
  shardrt_instance_destroy(instance);
  shardrt_program_destroy(program);
  return 0;
}
