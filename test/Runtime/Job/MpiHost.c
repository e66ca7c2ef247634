//===- MpiHost.c - A host program that uses MPI itself --------------------===//
//
//   mpirun -n 4 MpiHost PROGRAM TRANSPORT
//
// The even and the odd processes each run the program, a softmax of f32[4, 6]
// on two ranks, in a communicator that numbers them backwards.
//
//===----------------------------------------------------------------------===//

#include "shardrt/shardrt.h"

#include <mpi.h>
#include <stdio.h>

static void require(int isMet, const char *complaint) {
  if (isMet)
    return;
  fprintf(stderr, "%s\n", complaint);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void check(shardrt_error *error) {
  require(!error, error ? shardrt_error_get_message(error) : "");
}

int main(int argc, char **argv) {
  // This leaves the runtime without a thread of its own.
  MPI_Init(&argc, &argv);
  require(argc == 3, "a program and a transport are needed");
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm pair;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &pair);

  // The runtime's messages must pass this by.
  int token = -1;
  MPI_Request request;
  MPI_Irecv(&token, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, pair, &request);

  shardrt_program *program;
  check(shardrt_program_load_file(argv[1], &program));
  shardrt_job job = {.struct_size = sizeof(job), .mpi_comm = &pair};
  shardrt_instance_options options = {
      .struct_size = sizeof(options), .transport = argv[2], .job = &job};
  shardrt_instance *instance;
  check(shardrt_instance_create(program, &options, &instance));
  require(shardrt_instance_get_info(instance)->first_rank == (rank < 2),
          "the rank is not that of the communicator");

  // Each row has one element that outweighs the others, and each pair another.
  float x[4][6] = {{0}}, y[4][6];
  for (int row = 0; row < 4; ++row)
    x[row][row + rank % 2] = 1024;
  int64_t shape[] = {4, 6};
  shardrt_tensor input = {SHARDRT_F32, 2, shape, x};
  shardrt_tensor output = {SHARDRT_F32, 2, shape, y};
  shardrt_call call = {sizeof(call), NULL, 1, &input, 1, &output};
  check(shardrt_instance_run(instance, &call));
  for (int row = 0; row < 4; ++row)
    for (int column = 0; column < 6; ++column) {
      float error = y[row][column] - x[row][column] / 1024;
      require(error * error < 1e-12F, "the result is wrong");
    }
  shardrt_instance_destroy(instance);
  shardrt_program_destroy(program);

  MPI_Send(&rank, 1, MPI_INT, rank >= 2, 0, pair);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  require(token == (rank ^ 2), "the host's message has been disturbed");
  MPI_Comm_free(&pair);
  MPI_Finalize();
  printf("process %d is done\n", rank);
  return 0;
}
