//===- TimeMpi.cpp - Times MPI's collectives, for collectives.py ----------===//

#include "CollectiveTimer.h"

#include <mpi.h>

using namespace shardc::benchmarks;

namespace {
class MpiRank final : public Contestant {
public:
  using Contestant::Contestant;

  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }
  void takeLargest(std::span<double> values) override {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), values.size(), MPI_DOUBLE,
                  MPI_MAX, MPI_COMM_WORLD);
  }
  void allReduce(std::span<float> data) override {
    MPI_Allreduce(MPI_IN_PLACE, data.data(), data.size(), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  }
  void reduceScatter(std::span<float> from, std::span<float> to) override {
    MPI_Reduce_scatter_block(from.data(), to.data(), to.size(), MPI_FLOAT,
                             MPI_SUM, MPI_COMM_WORLD);
  }
  void allGather(std::span<float> from, std::span<float> to) override {
    MPI_Allgather(from.data(), from.size(), MPI_FLOAT, to.data(), from.size(),
                  MPI_FLOAT, MPI_COMM_WORLD);
  }
  void allToAll(std::span<float> from, std::span<float> to) override {
    MPI_Alltoall(from.data(), from.size() / size, MPI_FLOAT, to.data(),
                 to.size() / size, MPI_FLOAT, MPI_COMM_WORLD);
  }
};
} // namespace

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank, size;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MpiRank contestant(rank, size);
  timeCollectives(contestant, {argv + 1, argv + argc});
  MPI_Finalize();
}
