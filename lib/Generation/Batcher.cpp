//===- Batcher.cpp - Sequences and their pages ----------------------------===//

#include "Batcher.h"

#include <algorithm>
#include <ranges>

namespace shardc::generation {

Batcher::Batcher(const Limits &limits, GetBudget getBudget)
    : limits(limits), getBudget(std::move(getBudget)) {
  dropCache();
}

RequestId Batcher::add(Request request) {
  Sequence &sequence = waiting[++lastId];
  sequence.id = lastId;
  sequence.tokens = std::move(request.prompt);
  sequence.promptLength = sequence.tokens.size();
  sequence.maxLength = sequence.promptLength + request.maxNewTokens;
  sequence.stopTokens = std::move(request.stopTokens);
  sequence.sampling = request.sampling;
  totals.prompt_tokens += sequence.promptLength;
  return lastId;
}

void Batcher::end(RequestId id, shardgen_finish_reason reason,
                  const std::string &error) {
  Sequences::node_type node =
      (running.count(id) ? running : waiting).extract(id);
  if (!node)
    return;
  releasePages(node.mapped());
  ++totals.finished;
  Update &update = updates.emplace_back();
  update.id = id;
  update.reusedTokens = node.mapped().numReused;
  update.finishReason = reason;
  update.error = error;
}

void Batcher::endAll(shardgen_finish_reason reason, const std::string &error) {
  for (const Sequences *sequences : {&running, &waiting})
    while (!sequences->empty())
      end(sequences->begin()->first, reason, error);
}

void Batcher::complete(const Step &step, std::span<const Sample> samples) {
  ++totals.steps;
  for (size_t i = 0; i < step.pieces.size(); ++i) {
    const Piece &piece = step.pieces[i];
    totals.computed_tokens += piece.tokens.size();
    auto found = running.find(step.owners[i].id);
    if (found == running.end() ||
        found->second.admission != step.owners[i].admission)
      continue;
    publishPages(found->second, piece.getEnd());
    if (piece.samples)
      deliver(found->second, samples[i]);
  }
}

void Batcher::deliver(Sequence &sequence, const Sample &sample) {
  sequence.tokens.push_back(sample.token);
  sequence.isSuspect = false;
  ++totals.generated_tokens;

  Update &update = updates.emplace_back();
  update.id = sequence.id;
  update.reusedTokens = sequence.numReused;
  update.tokens = {sample.token};
  if (sequence.sampling.wantsLogprobs) {
    update.logprobs = {sample.logprob};
    update.topTokens = sample.topTokens;
    update.topLogprobs = sample.topLogprobs;
  }
  if (std::ranges::binary_search(sequence.stopTokens, sample.token))
    end(sequence.id, SHARDGEN_FINISH_STOP);
  else if (std::ssize(sequence.tokens) == sequence.maxLength)
    end(sequence.id, SHARDGEN_FINISH_LENGTH);
}

void Batcher::dropCache() {
  while (!running.empty())
    requeue(running.begin()->second);
  pools.clear();
  for (int64_t replica = 0; replica < limits.numReplicas; ++replica)
    pools.emplace_back(limits.pagesPerReplica);
}

void Batcher::isolate(const Step &step, const std::string &error) {
  dropCache();
  for (const Step::Owner &owner : step.owners) {
    // A dense cache cannot decode one row and leave those before it alone.
    if (step.owners.size() == 1 || limits.isDense)
      end(owner.id, SHARDGEN_FINISH_ERROR, error);
    else if (auto found = waiting.find(owner.id); found != waiting.end())
      found->second.isSuspect = true;
  }
}

shardgen_statistics Batcher::getStatistics() const {
  shardgen_statistics statistics = totals;
  statistics.running = running.size();
  statistics.waiting = waiting.size();
  statistics.pages = limits.numReplicas * limits.pagesPerReplica;
  statistics.page_size = limits.pageSize;
  for (const PagePool &pool : pools) {
    statistics.free_pages += pool.countFree();
    statistics.cached_pages += pool.countCached();
  }
  return statistics;
}

int64_t Batcher::countPages(int64_t numTokens) const {
  return divideCeil(numTokens, limits.pageSize);
}

std::span<const int64_t> Batcher::getPageTokens(const Sequence &sequence,
                                                int64_t index) const {
  return std::span(sequence.tokens)
      .subspan(index * limits.pageSize, limits.pageSize);
}

/// The last token must go through the model, which samples from its result.
bool Batcher::canReusePage(const Sequence &sequence, int64_t index) const {
  return !limits.isDense &&
         (index + 1) * limits.pageSize < std::ssize(sequence.tokens);
}

/// Takes cached pages for as long as the next one is there, in the place of any
/// that the sequence has reserved.
void Batcher::reusePrefix(Sequence &sequence) {
  PagePool &pool = pools[sequence.replica];
  for (int64_t &index = sequence.numPublished; canReusePage(sequence, index);
       ++index) {
    std::optional<int64_t> page =
        pool.find(sequence.getParent(), getPageTokens(sequence, index));
    if (!page)
      break;
    pool.retain(*page);
    if (index < std::ssize(sequence.pages))
      pool.release(std::exchange(sequence.pages[index], *page));
    else
      sequence.pages.push_back(*page);
  }
  sequence.numStarted =
      std::max(sequence.numStarted, sequence.numPublished * limits.pageSize);
  // What a preempted sequence finds of its own work is no saving.
  if (int64_t saved = sequence.numStarted - sequence.mostStarted; saved > 0) {
    sequence.mostStarted += saved;
    sequence.numReused += saved;
    totals.reused_tokens += saved;
  }
}

void Batcher::publishPages(Sequence &sequence, int64_t numComputed) {
  if (limits.isDense)
    return;
  for (int64_t &index = sequence.numPublished;
       index < numComputed / limits.pageSize; ++index)
    sequence.pages[index] = pools[sequence.replica].publish(
        sequence.pages[index], sequence.getParent(),
        getPageTokens(sequence, index));
}

/// The last page goes first, as the pool demands.
void Batcher::releasePages(Sequence &sequence) {
  for (int64_t page : std::views::reverse(sequence.pages))
    pools[sequence.replica].release(page);
  sequence.pages.clear();
  sequence.numPublished = sequence.numStarted = 0;
}

void Batcher::requeue(Sequence &sequence) {
  releasePages(sequence);
  waiting.insert(running.extract(sequence.id));
}

} // namespace shardc::generation
