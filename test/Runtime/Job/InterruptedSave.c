//===- InterruptedSave.c - Saves a checkpoint, and meets a fault ----------===//
//
//   InterruptedSave PROGRAM TRANSPORT FOLDER VALUE kill|full MOMENT
//
// Sets element i of each weight, all of f32, to VALUE + i, and saves them with
// VALUE as the metadata. The system calls that change the folder are numbered
// from 1 and printed. At number MOMENT the process is killed or the disk is
// full. At the end it loads the folder, and prints the metadata found there.
//
//===----------------------------------------------------------------------===//

#include "shardrt/shardrt.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_bool isSaving;
static atomic_int numCalls;
static int moment;
static bool kills;

/// Returns whether the call is to fail.
static bool meetsFault(const char *call) {
  if (!isSaving)
    return false;
  printf("call %s\n", call);
  if (++numCalls != moment)
    return false;
  if (kills)
    raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

// These take the place of the C library's functions, in the runtime too.

ssize_t write(int descriptor, const void *data, size_t bytes) {
  struct stat status;
  if (descriptor > STDERR_FILENO && fstat(descriptor, &status) == 0 &&
      S_ISREG(status.st_mode)) {
    if (meetsFault("write"))
      return -1;
    // A short write lets a fault fall inside a header or a tensor.
    bytes = isSaving && bytes > 512 ? 512 : bytes;
  }
  return syscall(SYS_write, descriptor, data, bytes);
}

int fsync(int descriptor) {
  struct stat status;
  bool isFolder = fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode);
  if (meetsFault(isFolder ? "flush-folder" : "flush-file"))
    return -1;
  return 0; // Only processes die here, so the page cache will do.
}

int renameat(int from, const char *name, int to, const char *newName) {
  if (meetsFault("rename"))
    return -1;
  return (int)syscall(SYS_renameat2, from, name, to, newName, 0);
}

int unlinkat(int folder, const char *name, int flags) {
  if (meetsFault("remove"))
    return -1;
  return (int)syscall(SYS_unlinkat, folder, name, flags);
}

static void check(shardrt_error *error) {
  if (!error)
    return;
  printf("error: %s\n", shardrt_error_get_message(error));
  exit(1);
}

static void setWeight(shardrt_instance *instance,
                      const shardrt_tensor_info *weight, float first) {
  int64_t count = 1;
  for (size_t i = 0; i < weight->num_dims; ++i)
    count *= weight->max_shape[i];
  float *values = malloc(count * sizeof(float));
  for (int64_t i = 0; i < count; ++i)
    values[i] = first + (float)i;
  shardrt_tensor tensor = {SHARDRT_F32, weight->num_dims, weight->max_shape,
                           values};
  check(shardrt_instance_set_weight(instance, weight->name, &tensor));
  free(values);
}

static const char *printMetadata(void *context, const char *metadata) {
  (void)context;
  printf("found %s\n", metadata);
  return NULL;
}

int main(int argc, char **argv) {
  if (argc != 7)
    return 2;
  setvbuf(stdout, NULL, _IOLBF, 0);
  kills = strcmp(argv[5], "kill") == 0;
  moment = atoi(argv[6]);

  shardrt_program *program;
  check(shardrt_program_load_file(argv[1], &program));
  shardrt_instance_options options = {.struct_size = sizeof(options),
                                      .transport = argv[2],
                                      .timeout_ms = 60000};
  shardrt_instance *instance;
  check(shardrt_instance_create(program, &options, &instance));
  const shardrt_program_info *info = shardrt_program_get_info(program);
  for (size_t i = 0; i < info->num_weights; ++i)
    setWeight(instance, info->weights[i], strtof(argv[4], NULL));

  isSaving = true;
  shardrt_error *error =
      shardrt_instance_save_checkpoint(instance, argv[3], argv[4]);
  isSaving = false;
  if (error)
    printf("not saved: %s\n", shardrt_error_get_message(error));
  shardrt_error_destroy(error);

  check(
      shardrt_instance_load_checkpoint(instance, argv[3], printMetadata, NULL));
  shardrt_instance_destroy(instance);
  shardrt_program_destroy(program);
  return 0;
}
