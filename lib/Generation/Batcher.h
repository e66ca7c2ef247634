//===- Batcher.h - Decides what each step computes --------------*- C++ -*-===//
//
// Requests are served in the order of their arrival. The first that waits is
// admitted once its tokens fit, and none overtakes it. When a running sequence
// needs a page and none is free, the youngest one gives up its pages and waits
// again. The oldest is never preempted and fits by itself, so it always
// advances, and each request becomes the oldest in time.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_GENERATION_BATCHER_H
#define SHARDC_LIB_GENERATION_BATCHER_H

#include "Pacer.h"
#include "PagePool.h"
#include "Request.h"

#include <functional>
#include <utility>

namespace shardc::generation {

struct Step {
  /// Whose a piece is. A sequence may be ended or preempted during the step.
  struct Owner {
    RequestId id;
    uint64_t admission;
  };

  std::vector<Piece> pieces;
  std::vector<Owner> owners;
  StepLoad load;
};

/// Continuous batching on a paged cache. It knows neither threads nor clocks,
/// so the same calls always lead to the same steps.
class Batcher {
public:
  /// See `Pacer::getBudget`. Here `numDecoding` may be 0.
  using GetBudget =
      std::function<int64_t(int64_t numDecoding, int64_t position)>;

  Batcher(const Limits &limits, GetBudget getBudget);

  RequestId add(Request request);
  /// Does nothing if the request has ended.
  void end(RequestId id, shardgen_finish_reason reason,
           const std::string &error = "");
  void endAll(shardgen_finish_reason reason, const std::string &error = "");
  size_t countUnfinished() const { return waiting.size() + running.size(); }

  /// The step may be empty. At most one earlier step may be incomplete.
  Step plan();
  void complete(const Step &step, std::span<const Sample> samples);

  /// For when the cache cannot be trusted. The running sequences wait again,
  /// and keep their tokens. No incomplete step may be completed afterwards.
  void dropCache();
  /// After a kernel has failed in `step`. If that had several sequences, each
  /// runs alone for a while, so that only the one that causes it gets `error`.
  void isolate(const Step &step, const std::string &error);

  std::vector<Update> takeUpdates() { return std::exchange(updates, {}); }
  shardgen_statistics getStatistics() const;

private:
  struct Sequence {
    RequestId id = 0;
    /// The prompt, and then what has been generated.
    std::vector<int64_t> tokens;
    int64_t promptLength = 0, maxLength = 0;
    std::vector<int64_t> stopTokens;
    Sampling sampling;
    int64_t numReused = 0;
    /// The most that `numStarted` has been, in any admission.
    int64_t mostStarted = 0;
    /// Whether it was in a step that failed, and has had no token since.
    bool isSuspect = false;

    // The rest is set anew by each admission.
    uint64_t admission = 0;
    int64_t replica = 0;
    std::vector<int64_t> pages;
    /// So many of the first pages are published, and may be shared.
    int64_t numPublished = 0;
    /// The positions that are in the cache, or in an incomplete step.
    int64_t numStarted = 0;
    /// Its index in the last step that it was in.
    int64_t lastPiece = 0;

    /// 0 while the next token is still being sampled.
    int64_t countUnstarted() const { return tokens.size() - numStarted; }
    bool isDecoding() const {
      return numStarted >= promptLength && countUnstarted() <= 1;
    }
    /// False while the very last token is being sampled.
    bool needsStep() const { return numStarted + 1 < maxLength; }
    int64_t getParent() const {
      return numPublished ? pages[numPublished - 1] : PagePool::kNoParent;
    }
  };
  /// Ids count up, so this has the oldest first.
  using Sequences = std::map<RequestId, Sequence>;

  // Pages.
  int64_t countPages(int64_t numTokens) const;
  std::span<const int64_t> getPageTokens(const Sequence &sequence,
                                         int64_t index) const;
  bool canReusePage(const Sequence &sequence, int64_t index) const;
  void reusePrefix(Sequence &sequence);
  void publishPages(Sequence &sequence, int64_t numComputed);
  void releasePages(Sequence &sequence);
  void requeue(Sequence &sequence);

  // Planning.
  void growSequences();
  std::optional<int64_t> estimateWork(const Sequence &sequence,
                                      int64_t replica) const;
  bool admitFirst();
  bool sharesNextPage(const Sequence &a, const Sequence &b) const;
  void addPiece(Step &step, Sequence &sequence, int64_t count) const;
  void addPrompts(Step &step, std::vector<Sequence *> prompts,
                  int64_t budget) const;
  void planTogether(Step &step);

  void deliver(Sequence &sequence, const Sample &sample);

  Limits limits;
  GetBudget getBudget;
  std::vector<PagePool> pools;
  Sequences waiting, running;
  RequestId lastId = 0;
  uint64_t lastAdmission = 0;
  std::vector<Update> updates;
  shardgen_statistics totals = {};
};

} // namespace shardc::generation

#endif // SHARDC_LIB_GENERATION_BATCHER_H
