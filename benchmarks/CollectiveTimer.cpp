//===- CollectiveTimer.cpp - One way to time any library ------------------===//

#include "CollectiveTimer.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

using std::chrono::steady_clock;

namespace shardc::benchmarks {

static constexpr int kWarmUpCalls = 2;

static double timeCollective(Contestant &contestant, const std::string &kind,
                             size_t bytes, int numCalls) {
  bool isAllReduce = kind == "all_reduce", isGather = kind == "all_gather",
       isScatter = kind == "reduce_scatter";
  if (!isAllReduce && !isGather && !isScatter && kind != "all_to_all")
    throw std::invalid_argument("there is no collective " + kind);
  size_t size = contestant.size, piece = bytes / sizeof(float) / size;
  std::vector<float> from(isGather ? piece : piece * size);
  std::vector<float> to(isAllReduce ? 0 : isScatter ? piece : piece * size);

  std::vector<double> seconds;
  for (int call = -kWarmUpCalls; call < numCalls; ++call) {
    // As after a kernel, the input is in this rank's cache and in no other.
    std::ranges::fill(from, contestant.rank + call);
    contestant.barrier();
    steady_clock::time_point start = steady_clock::now();
    if (isAllReduce)
      contestant.allReduce(from);
    else if (isScatter)
      contestant.reduceScatter(from, to);
    else if (isGather)
      contestant.allGather(from, to);
    else
      contestant.allToAll(from, to);
    std::chrono::duration<double> elapsed = steady_clock::now() - start;
    if (call >= 0)
      seconds.push_back(elapsed.count());
  }

  const std::vector<float> &result = isAllReduce ? from : to;
  size_t last = numCalls - 1, sum = size * (size - 1) / 2 + size * last;
  for (size_t i = 0; i < result.size(); ++i)
    if (result[i] != (isAllReduce || isScatter ? sum : i / piece + last))
      throw std::runtime_error("the result of " + kind + " is wrong");

  contestant.takeLargest(seconds);
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

void timeCollectives(Contestant &contestant, std::span<char *> arguments) {
  for (; arguments.size() >= 3; arguments = arguments.subspan(3)) {
    double seconds =
        timeCollective(contestant, arguments[0], std::stoul(arguments[1]),
                       std::max(std::stoi(arguments[2]), 1));
    if (contestant.rank == 0)
      std::printf("%.9f\n", seconds);
  }
}

} // namespace shardc::benchmarks
