//===- Clock.h - Vector clocks ----------------------------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_DRIVER_CLOCK_H
#define SHARDC_TEST_STANDINS_DRIVER_CLOCK_H

#include <algorithm>
#include <cstdint>
#include <vector>

namespace shardc::standin {

/// For each queue of work, how many of its operations happen before a point.
class Clock {
public:
  uint64_t operator[](size_t queue) const {
    return queue < counts.size() ? counts[queue] : 0;
  }
  size_t size() const { return counts.size(); }

  void raise(size_t queue, uint64_t count) {
    counts.resize(std::max(counts.size(), queue + 1));
    counts[queue] = std::max(counts[queue], count);
  }

  void join(const Clock &other) {
    for (size_t queue = other.size(); queue--;)
      raise(queue, other[queue]);
  }

  bool covers(const Clock &other) const {
    for (size_t queue = 0; queue < other.size(); ++queue)
      if ((*this)[queue] < other[queue])
        return false;
    return true;
  }

private:
  std::vector<uint64_t> counts;
};

} // namespace shardc::standin

#endif // SHARDC_TEST_STANDINS_DRIVER_CLOCK_H
