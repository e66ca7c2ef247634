//===- CollectiveTimer.h - One way to time any library ----------*- C++ -*-===//

#ifndef SHARDC_BENCHMARKS_COLLECTIVETIMER_H
#define SHARDC_BENCHMARKS_COLLECTIVETIMER_H

#include <span>

namespace shardc::benchmarks {

/// One rank of a library. Pieces are equal, and reductions are sums.
class Contestant {
public:
  Contestant(int rank, int size) : rank(rank), size(size) {}
  virtual ~Contestant() = default;

  virtual void barrier() = 0;
  /// Replaces each value by the largest of all ranks'.
  virtual void takeLargest(std::span<double> values) = 0;

  virtual void allReduce(std::span<float> data) = 0;
  virtual void reduceScatter(std::span<float> from, std::span<float> to) = 0;
  virtual void allGather(std::span<float> from, std::span<float> to) = 0;
  virtual void allToAll(std::span<float> from, std::span<float> to) = 0;

  const int rank, size;
};

/// Takes `arguments` in threes: a kind, the bytes of its larger buffer, and a
/// number of calls. For each, rank 0 prints the median seconds of the slowest
/// rank. Throws if a result is wrong.
void timeCollectives(Contestant &contestant, std::span<char *> arguments);

} // namespace shardc::benchmarks

#endif // SHARDC_BENCHMARKS_COLLECTIVETIMER_H
