//===- BatcherPlan.cpp - Admission, preemption and chunked prefill --------===//

#include "Batcher.h"

#include <algorithm>

namespace shardc::generation {

Step Batcher::plan() {
  growSequences();
  while (admitFirst()) {
  }

  Step step;
  auto suspect = std::ranges::find_if(
      running, [](const auto &entry) { return entry.second.isSuspect; });
  if (suspect != running.end()) {
    Sequence &sequence = suspect->second;
    reusePrefix(sequence);
    if (int64_t count = sequence.countUnstarted())
      addPiece(step, sequence, std::min(count, limits.maxStepTokens));
  } else if (limits.isDense) {
    for (auto &[id, sequence] : running)
      addPiece(step, sequence, sequence.numStarted ? 1 : sequence.promptLength);
  } else {
    planTogether(step);
  }
  return step;
}

/// Gives each sequence a page for its next position, the oldest first.
void Batcher::growSequences() {
  for (auto entry = running.begin(); entry != running.end();) {
    Sequence &sequence = entry->second;
    RequestId id = sequence.id;
    PagePool &pool = pools[sequence.replica];
    if (!sequence.needsStep() ||
        countPages(sequence.numStarted + 1) <= std::ssize(sequence.pages)) {
      ++entry;
    } else if (pool.countFree() > 0) {
      sequence.pages.push_back(pool.allocate());
    } else {
      auto youngest = std::find_if(
          running.rbegin(), running.rend(), [&](const auto &other) {
            return other.second.replica == sequence.replica;
          });
      requeue(youngest->second);
      ++totals.preemptions;
      entry = running.lower_bound(id);
    }
  }
}

/// Roughly the tokens that `replica` would have to compute before `sequence`
/// decodes there, or nothing if it does not fit.
std::optional<int64_t> Batcher::estimateWork(const Sequence &sequence,
                                             int64_t replica) const {
  auto mayGrow = [&](const Sequence &each, int64_t numPages) {
    return countPages(each.maxLength - 1) > numPages;
  };
  int64_t work = sequence.tokens.size(), needed = countPages(work);
  // Without a page to spare for each, the sequence would soon be preempted.
  int64_t spare = mayGrow(sequence, needed), numRunning = 0;
  for (const auto &[id, other] : running) {
    if (other.replica != replica)
      continue;
    ++numRunning;
    spare += mayGrow(other, other.pages.size());
    work += other.countUnstarted() + limits.pageSize;
  }
  if (numRunning >= divideCeil(limits.maxBatch, limits.numReplicas))
    return std::nullopt;

  const PagePool &pool = pools[replica];
  std::optional<int64_t> page = PagePool::kNoParent;
  for (int64_t index = 0;
       canReusePage(sequence, index) &&
       (page = pool.find(*page, getPageTokens(sequence, index)));
       ++index) {
    work -= limits.pageSize;
    needed -= !pool.isFree(*page);
  }
  if (numRunning > 0 && needed + spare > pool.countFree())
    return std::nullopt;
  return work;
}

/// Reserves pages for all the sequence's tokens, so that a prompt that has
/// begun never waits for one.
bool Batcher::admitFirst() {
  if (waiting.empty() || std::ssize(running) == limits.maxBatch)
    return false;
  Sequence &sequence = waiting.begin()->second;
  std::optional<int64_t> least;
  for (int64_t replica = 0; replica < limits.numReplicas; ++replica) {
    std::optional<int64_t> work = estimateWork(sequence, replica);
    if (work && (!least || work < least)) {
      least = work;
      sequence.replica = replica;
    }
  }
  if (!least)
    return false;

  sequence.admission = ++lastAdmission;
  reusePrefix(sequence);
  while (std::ssize(sequence.pages) < countPages(sequence.tokens.size()))
    sequence.pages.push_back(pools[sequence.replica].allocate());
  running.insert(waiting.extract(waiting.begin()));
  return true;
}

/// Whether `b` could reuse the page that `a` is about to fill.
bool Batcher::sharesNextPage(const Sequence &a, const Sequence &b) const {
  int64_t index = b.numPublished;
  return a.replica == b.replica && a.getParent() == b.getParent() &&
         canReusePage(b, index) &&
         (index + 1) * limits.pageSize <= std::ssize(a.tokens) &&
         std::ranges::equal(getPageTokens(a, index), getPageTokens(b, index));
}

void Batcher::planTogether(Step &step) {
  std::vector<int64_t> room(limits.numReplicas, limits.maxStepTokens);
  std::vector<std::vector<Sequence *>> prompts(limits.numReplicas);
  int64_t position = 0;
  for (auto entry = running.begin(); entry != running.end(); ++entry) {
    Sequence &sequence = entry->second;
    if (!sequence.isDecoding())
      reusePrefix(sequence);
    if (sequence.isDecoding()) {
      if (!sequence.needsStep())
        continue;
      addPiece(step, sequence, 1);
      --room[sequence.replica];
      ++step.load.numDecoding;
    } else if (std::none_of(running.begin(), entry, [&](const auto &older) {
                 return sharesNextPage(older.second, sequence);
               })) {
      prompts[sequence.replica].push_back(&sequence);
      position = std::max(position, sequence.numStarted);
    }
  }

  StepLoad &load = step.load;
  load.budget =
      std::min(limits.maxStepTokens, getBudget(load.numDecoding, position));
  for (int64_t replica = 0; replica < limits.numReplicas; ++replica)
    if (!prompts[replica].empty())
      addPrompts(step, std::move(prompts[replica]),
                 std::min(load.budget, room[replica]));
}

/// The shortest prompts go first, so that a long one does not hold them up. But
/// the oldest has half the budget in any case, so that it cannot starve.
void Batcher::addPrompts(Step &step, std::vector<Sequence *> prompts,
                         int64_t budget) const {
  const Sequence *oldest = prompts.front();
  int64_t reserved = std::min(oldest->countUnstarted(), divideCeil(budget, 2));
  std::ranges::sort(prompts, {}, [](const Sequence *sequence) {
    return std::pair(sequence->countUnstarted(), sequence->id);
  });
  int64_t total = 0, positions = 0;
  for (Sequence *sequence : prompts) {
    if (sequence == oldest)
      reserved = 0;
    int64_t count =
        std::min(sequence->countUnstarted(), budget - total - reserved);
    if (count == 0)
      continue;
    total += count;
    positions += count * sequence->numStarted;
    addPiece(step, *sequence, count);
  }
  if (total > step.load.promptTokens) {
    step.load.promptTokens = total;
    step.load.position = positions / total;
  }
}

void Batcher::addPiece(Step &step, Sequence &sequence, int64_t count) const {
  Piece &piece = step.pieces.emplace_back();
  piece.replica = sequence.replica;
  piece.start = sequence.numStarted;
  if (sequence.countUnstarted() == 0) {
    piece.tokens = {-1 - sequence.lastPiece};
  } else {
    auto first = sequence.tokens.begin() + piece.start;
    piece.tokens.assign(first, first + count);
  }
  piece.pages.assign(sequence.pages.begin(),
                     sequence.pages.begin() + countPages(piece.getEnd()));
  piece.samples = piece.getEnd() >= std::ssize(sequence.tokens);
  piece.promptLength = sequence.promptLength;
  piece.sampling = sequence.sampling;

  sequence.numStarted = piece.getEnd();
  sequence.mostStarted = std::max(sequence.mostStarted, sequence.numStarted);
  sequence.lastPiece = step.owners.size();
  step.owners.push_back({sequence.id, sequence.admission});
}

} // namespace shardc::generation
