//===- Eviction.cpp - Chooses what to drop and to compute again -----------===//
//
// Plays the steps in order, with the arena as a cache. When a step does not
// fit, the tensor that frees the most for its time is evicted. When a step
// reads an evicted tensor, its job runs again, after those of its operands:
//
//   g = matmul(x)                 g is resident
//   a = silu(g)
//   y = matmul(a)
//   ...                           a is evicted first, which keeps g in use
//   ...                           then g, which keeps x in use
//   g' = matmul(x), a' = silu(g')
//   dw = matmul(dy, a')
//   dg = silu_gradient(g', ...)   g' has stayed, so no job runs a third time
//
// This is Dynamic Tensor Rematerialization (Kirisame et al., 2021), done at
// compile time, when each tensor's next use is known.
//
//===----------------------------------------------------------------------===//

#include "Eviction.h"

#include "shardc/Support/Size.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SetVector.h"

#include <cmath>
#include <set>

using namespace shardc;
using namespace shardc::exec;

/// The most tensors in one chain of recomputation. It bounds the time to assess
/// an eviction.
static constexpr unsigned kMaxChainLength = 256;
/// A plan that makes the program so many times longer is thrashing.
static constexpr unsigned kMaxRepeatsPerStep = 3;
/// A tensor that idles for this part of the program has half the worth of one
/// that idles for ever.
static constexpr double kHalfWorthShare = 1.0 / 16;

namespace {
class Evictor {
public:
  Evictor(const EvictionProblem &problem, uint64_t budget);
  std::optional<std::vector<Repeat>> run();

private:
  using Job = EvictionProblem::Job;
  static constexpr unsigned kNone = EvictionProblem::kNone;

  enum class Status { Resident, Evicted, Dead };
  struct State {
    Status status = Status::Resident;
    /// How many running jobs read it.
    unsigned locks = 0;
    /// The evicted tensors whose jobs read it.
    SmallVector<unsigned, 2> waiters;
    /// All the tensors whose jobs read it.
    SmallVector<unsigned, 2> derived;
    /// Its key in `candidates`, if it is there.
    std::optional<double> score;
    /// The last search that has come by.
    unsigned visit = 0;
  };

  /// What the eviction of one tensor would bring about.
  struct Assessment {
    /// The first step that needs it, itself or for an evicted tensor.
    unsigned need = kNone;
    /// The time of the jobs that it adds, and of the jobs that are to run
    /// anyway before and after them in its chain.
    double addedTime = 0, timeBefore = 0, timeAfter = 0;
    /// The bytes that it frees, less those that it keeps in use, each weighted
    /// by for how long.
    double gain = 0;
    /// How many more bytes of dead tensors it may keep, to save their jobs.
    uint64_t spareBytes = 0;
    unsigned chainLength = 0;
    SmallVector<unsigned> recomputed, revived;
  };

  ArrayRef<unsigned> getSources(unsigned tensor) const;
  unsigned findNextReader(unsigned tensor, unsigned from) const;
  double weigh(unsigned until) const;
  double getAddedTime(unsigned tensor) const;
  void addWaiters(unsigned tensor, Assessment &assessment);
  bool addSources(unsigned tensor, Assessment &assessment);
  std::optional<double> assess(unsigned tensor, Assessment &assessment);

  void nominate(unsigned tensor, double score = 0);
  void setStatus(unsigned tensor, Status status);
  void evict(const Assessment &assessment);
  bool evictBest();
  bool makeRoom(uint64_t bytes);

  bool acquire(ArrayRef<unsigned> operands);
  void release(ArrayRef<unsigned> operands, unsigned from);
  bool recompute(unsigned tensor);
  bool runStep();

  ArrayRef<EvictionProblem::Tensor> tensors;
  ArrayRef<Job> jobs;
  unsigned numSteps;
  uint64_t budget, liveBytes = 0;
  unsigned now = 0, visit = 0;
  std::vector<State> states;
  /// Scores mostly rise with time, so a key is checked only when it is least.
  /// What may lower a score resets it to 0.
  std::set<std::pair<double, unsigned>> candidates;
  std::vector<Repeat> repeats;
};
} // namespace

Evictor::Evictor(const EvictionProblem &problem, uint64_t budget)
    : tensors(problem.tensors), jobs(problem.jobs), numSteps(problem.numSteps),
      budget(budget), states(tensors.size()) {
  for (const Job &job : jobs)
    for (unsigned result : job.results)
      states[result].status = Status::Dead;
  for (unsigned tensor : llvm::seq(tensors.size()))
    if (tensors[tensor].job != kNone)
      for (unsigned source : getSources(tensor))
        states[source].derived.push_back(tensor);
}

/// The operands that `tensor` is computed from.
ArrayRef<unsigned> Evictor::getSources(unsigned tensor) const {
  const Job &job = jobs[tensors[tensor].job];
  if (!job.isSeparable)
    return job.operands;
  return job.operands[llvm::find(job.results, tensor) - job.results.begin()];
}

unsigned Evictor::findNextReader(unsigned tensor, unsigned from) const {
  ArrayRef<unsigned> readers = tensors[tensor].readers;
  const unsigned *next = llvm::lower_bound(readers, from);
  return next == readers.end() ? kNone : *next;
}

//===----------------------------------------------------------------------===//
// The worth of an eviction
//===----------------------------------------------------------------------===//

/// The worth of a byte that is free from now until that step. It levels off,
/// since all tensors that idle across the peak do equal good.
double Evictor::weigh(unsigned until) const {
  double distance = until - now;
  return distance / (distance + numSteps * kHalfWorthShare);
}

double Evictor::getAddedTime(unsigned tensor) const {
  unsigned number = tensors[tensor].job;
  const Job &job = jobs[number];
  bool runsAnyway = false;
  uint64_t bytes = 0;
  for (unsigned result : job.results) {
    bytes += tensors[result].bytes;
    runsAnyway |= states[result].status == Status::Evicted &&
                  tensors[result].job == number;
  }
  if (!job.isSeparable)
    return runsAnyway ? 0 : job.time;
  double share = double(tensors[tensor].bytes) / double(bytes);
  return (job.time - job.latency) * share + (runsAnyway ? 0 : job.latency);
}

void Evictor::addWaiters(unsigned tensor, Assessment &assessment) {
  assessment.need = std::min(assessment.need, findNextReader(tensor, now));
  for (unsigned waiter : states[tensor].waiters) {
    if (std::exchange(states[waiter].visit, visit) == visit)
      continue;
    ++assessment.chainLength;
    assessment.timeAfter += jobs[tensors[waiter].job].time;
    addWaiters(waiter, assessment);
  }
}

/// Returns whether all that `tensor` is computed from can be had in time.
bool Evictor::addSources(unsigned tensor, Assessment &assessment) {
  if (++assessment.chainLength > kMaxChainLength)
    return false;
  for (unsigned number : getSources(tensor)) {
    const EvictionProblem::Tensor &source = tensors[number];
    State &state = states[number];
    if (std::exchange(state.visit, visit) == visit)
      continue;
    if (now <= source.overwrittenAt && source.overwrittenAt < assessment.need)
      return false;

    if (state.status == Status::Resident) {
      unsigned last = source.readers.empty() ? 0 : source.readers.back();
      if (state.waiters.empty() && last < assessment.need)
        assessment.gain -= double(source.bytes) * (weigh(assessment.need) -
                                                   weigh(std::max(last, now)));
      continue;
    }
    bool isSmall = source.bytes <= assessment.spareBytes;
    if (state.status == Status::Dead && source.overwrittenAt >= now &&
        (isSmall || source.job == kNone)) {
      assessment.spareBytes -= isSmall ? source.bytes : 0;
      assessment.gain -= double(source.bytes) * weigh(assessment.need);
      assessment.revived.push_back(number);
      continue;
    }
    if (source.job == kNone)
      return false;
    if (state.status == Status::Evicted) {
      assessment.timeBefore += jobs[source.job].time;
    } else {
      assessment.addedTime += getAddedTime(number);
      assessment.recomputed.push_back(number);
    }
    if (!addSources(number, assessment))
      return false;
  }
  return true;
}

/// The time that evicting `tensor` costs for each byte. Nothing if it cannot be
/// evicted now, or if that would free nothing.
std::optional<double> Evictor::assess(unsigned tensor, Assessment &assessment) {
  if (states[tensor].status != Status::Resident || states[tensor].locks != 0)
    return std::nullopt;
  ++visit;
  addWaiters(tensor, assessment);
  if (assessment.need == now)
    return std::nullopt;
  assessment.addedTime = getAddedTime(tensor);
  assessment.gain = double(tensors[tensor].bytes) * weigh(assessment.need);
  assessment.spareBytes = tensors[tensor].bytes / 2;
  assessment.recomputed = {tensor};
  if (!addSources(tensor, assessment) || assessment.gain <= 0)
    return std::nullopt;
  // The tensors of a chain are all in memory at once when it runs. So joining
  // two has a price, which leaves the kept tensors evenly spaced.
  double joining = assessment.timeBefore +
                   std::sqrt(assessment.timeBefore * assessment.timeAfter);
  return (assessment.addedTime + joining) / assessment.gain;
}

//===----------------------------------------------------------------------===//
// Evicting
//===----------------------------------------------------------------------===//

void Evictor::nominate(unsigned tensor, double score) {
  State &state = states[tensor];
  if (tensors[tensor].job == kNone || state.status != Status::Resident ||
      state.score == score)
    return;
  if (state.score)
    candidates.erase({*state.score, tensor});
  state.score = score;
  candidates.insert({score, tensor});
}

void Evictor::setStatus(unsigned tensor, Status status) {
  if (states[tensor].status == Status::Resident)
    liveBytes -= tensors[tensor].bytes;
  if (status == Status::Resident)
    liveBytes += tensors[tensor].bytes;
  states[tensor].status = status;
  nominate(tensor);
  for (unsigned derived : states[tensor].derived)
    nominate(derived);
}

void Evictor::evict(const Assessment &assessment) {
  for (unsigned tensor : assessment.revived)
    setStatus(tensor, Status::Resident);
  for (unsigned tensor : assessment.recomputed) {
    setStatus(tensor, Status::Evicted);
    for (unsigned source : getSources(tensor))
      states[source].waiters.push_back(tensor);
    for (unsigned sibling : jobs[tensors[tensor].job].results)
      nominate(sibling);
  }
}

bool Evictor::evictBest() {
  while (!candidates.empty()) {
    unsigned tensor = candidates.extract(candidates.begin()).value().second;
    states[tensor].score.reset();
    Assessment assessment;
    std::optional<double> score = assess(tensor, assessment);
    if (!score)
      continue;
    if (candidates.empty() || *score <= candidates.begin()->first) {
      evict(assessment);
      return true;
    }
    nominate(tensor, *score);
  }
  return false;
}

bool Evictor::makeRoom(uint64_t bytes) {
  while (liveBytes + bytes > budget) {
    if (evictBest())
      continue;
    // A change far up a chain may have freed a tensor that was turned down.
    for (unsigned tensor : llvm::seq(tensors.size()))
      nominate(tensor);
    if (!evictBest())
      return false;
  }
  return true;
}

//===----------------------------------------------------------------------===//
// Playing the steps
//===----------------------------------------------------------------------===//

/// Makes `operands` resident, and locks them.
bool Evictor::acquire(ArrayRef<unsigned> operands) {
  for (unsigned operand : operands)
    ++states[operand].locks;
  return llvm::all_of(operands, [&](unsigned operand) {
    return states[operand].status != Status::Evicted || recompute(operand);
  });
}

/// Unlocks `operands`, and frees those that are not needed from that step on.
void Evictor::release(ArrayRef<unsigned> operands, unsigned from) {
  for (unsigned operand : operands) {
    State &state = states[operand];
    if (--state.locks != 0)
      continue;
    if (tensors[operand].bytes != 0 && state.waiters.empty() &&
        findNextReader(operand, from) == kNone)
      setStatus(operand, Status::Dead);
    nominate(operand);
  }
}

bool Evictor::recompute(unsigned tensor) {
  unsigned number = tensors[tensor].job;
  const Job &job = jobs[number];
  Repeat repeat = {now, number, {}};
  SmallVector<unsigned> operands;
  uint64_t bytes = 0, allBytes = 0;
  for (unsigned result : job.results) {
    allBytes += tensors[result].bytes;
    if (states[result].status != Status::Evicted ||
        tensors[result].job != number)
      continue;
    repeat.tensors.push_back(result);
    bytes += tensors[result].bytes;
    llvm::append_range(operands, getSources(result));
  }
  if (repeats.size() > size_t(kMaxRepeatsPerStep) * numSteps ||
      !acquire(operands) ||
      !makeRoom(job.scratchBytes + (job.isSeparable ? bytes : allBytes)))
    return false;

  for (unsigned result : repeat.tensors) {
    setStatus(result, Status::Resident);
    for (unsigned source : getSources(result))
      llvm::erase(states[source].waiters, result);
  }
  release(operands, now);
  repeats.push_back(std::move(repeat));
  return true;
}

bool Evictor::runStep() {
  const Job &step = jobs[now];
  uint64_t bytes = step.scratchBytes;
  for (unsigned result : step.results)
    bytes += tensors[result].bytes;
  for (unsigned tensor : step.overwritten)
    bytes -= tensors[tensor].bytes;
  if (!acquire(step.operands) || !makeRoom(bytes))
    return false;
  for (unsigned result : step.results) {
    setStatus(result, Status::Resident);
    ++states[result].locks;
  }
  release(step.operands, now + 1);
  release(step.results, now + 1);
  for (unsigned tensor : step.overwritten)
    setStatus(tensor, Status::Dead);
  return true;
}

std::optional<std::vector<Repeat>> Evictor::run() {
  for (; now < numSteps; ++now)
    if (!runStep())
      return std::nullopt;
  return std::move(repeats);
}

std::optional<std::vector<Repeat>>
exec::planRepeats(const EvictionProblem &problem, uint64_t budget) {
  return Evictor(problem, budget).run();
}
