//===- SchedulerTest.cpp - The request scheduler, on a fake model ---------===//

#include "Scheduler.h"

#include "FakeModel.h"

#include <algorithm>
#include <cmath>
#include <random>

#include <gtest/gtest.h>
#include <malloc.h>

using namespace shardc::generation;
using namespace std::chrono_literals;
using Tokens = std::vector<int64_t>;

namespace {

Limits makeLimits(int64_t numPages = 64) {
  Limits limits;
  limits.vocabSize = 1000;
  limits.maxBatch = 4;
  limits.maxLength = limits.maxPrompt = 48;
  limits.pageSize = 4;
  limits.pagesPerReplica = numPages;
  limits.maxStepTokens = 16;
  limits.maxTopLogprobs = 5;
  return limits;
}

Tokens countFrom(int64_t first, int64_t length) {
  Tokens tokens;
  while (std::ssize(tokens) < length)
    tokens.push_back(first++ % 1000);
  return tokens;
}

Tokens join(Tokens first, const Tokens &second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

shardgen_request describe(const Tokens &prompt, int64_t count,
                          int64_t seed = 0) {
  shardgen_request request = {};
  request.num_tokens = prompt.size();
  request.tokens = prompt.data();
  request.max_new_tokens = count;
  request.seed = seed;
  return request;
}

template <typename Action>
std::optional<Error> catchError(Action action) {
  try {
    action();
  } catch (const Error &error) {
    return error;
  }
  return std::nullopt;
}

/// A scheduler that the test steps, with all that it has answered.
struct Rig {
  explicit Rig(const Limits &limits = makeLimits(),
               const shardgen_options &options = {})
      : model(limits),
        scheduler(model, limits, options, [this] { return model.now; }) {}

  RequestId submit(const Tokens &prompt, int64_t count, int64_t seed = 0) {
    RequestId id = scheduler.submit(describe(prompt, count, seed));
    expected[id] = model.generateAlone(prompt, count, seed);
    return id;
  }

  bool step() {
    bool hasWork = scheduler.step();
    collect();
    return hasWork;
  }

  void collect() {
    for (Update &update : scheduler.poll(SHARDGEN_ALL_REQUESTS, 0ms)) {
      Update &answer = answers[update.id];
      EXPECT_EQ(answer.finishReason, SHARDGEN_UNFINISHED);
      update.tokens = join(answer.tokens, update.tokens);
      answer = update;
    }
  }

  void finish() {
    for (int steps = 0; step(); ++steps)
      ASSERT_LT(steps, 10'000) << "it makes no progress";
    shardgen_statistics statistics = scheduler.getStatistics();
    EXPECT_EQ(statistics.free_pages, statistics.pages);
  }

  void expectRight(RequestId id) {
    EXPECT_EQ(answers[id].finishReason, SHARDGEN_FINISH_LENGTH);
    EXPECT_EQ(answers[id].tokens, expected[id]) << "request " << id;
  }

  void finishAndExpectAllRight() {
    finish();
    for (const auto &entry : expected)
      expectRight(entry.first);
  }

  /// Returns how many tokens of the prompt were reused.
  int64_t runAlone(const Tokens &prompt, int64_t count = 1) {
    RequestId id = submit(prompt, count);
    finish();
    expectRight(id);
    return answers[id].reusedTokens;
  }

  FakeModel model;
  Scheduler scheduler;
  std::map<RequestId, Tokens> expected;
  std::map<RequestId, Update> answers;
};

TEST(Scheduler, ASecondTurnReusesThePromptAndTheAnswer) {
  Rig rig;
  Tokens first = countFrom(1, 18);
  EXPECT_EQ(rig.runAlone(first, 7), 0);
  EXPECT_EQ(rig.runAlone(join(join(first, rig.expected[1]), {5, 6}), 2), 24);
  EXPECT_EQ(rig.scheduler.getStatistics().computed_tokens, 24 + 4u);
  EXPECT_EQ(rig.scheduler.getStatistics().reused_tokens, 24u);
}

TEST(Scheduler, APageIsReusedOnlyAfterTheSameTokens) {
  Rig rig;
  Tokens prompt = countFrom(1, 16);
  rig.runAlone(prompt);
  EXPECT_EQ(rig.runAlone(prompt), 12) << "the last token must be computed";
  prompt[7] = 0;
  EXPECT_EQ(rig.runAlone(prompt), 4);
  EXPECT_EQ(rig.runAlone(countFrom(5, 12)), 0) << "these pages lie elsewhere";
}

TEST(Scheduler, EvictsTheEndOfTheLeastRecentlyUsedPrefix) {
  Rig rig(makeLimits(12));
  Tokens older = countFrom(100, 17), newer = countFrom(200, 17);
  rig.runAlone(newer);
  rig.runAlone(older);
  EXPECT_EQ(rig.runAlone(newer), 16);
  rig.runAlone(countFrom(300, 23));
  EXPECT_EQ(rig.runAlone(newer), 16);
  EXPECT_EQ(rig.runAlone(older), 8);
}

TEST(Scheduler, PromptsThatArriveTogetherPayOnceForTheirPrefix) {
  Rig rig;
  for (int64_t seed = 0; seed < 4; ++seed)
    rig.submit(join(countFrom(1, 40), {seed / 2}), 1, seed);
  rig.finishAndExpectAllRight();
  EXPECT_EQ(rig.scheduler.getStatistics().computed_tokens, 40 + 4u);
}

TEST(Scheduler, AFullCachePreemptsTheYoungest) {
  Rig rig(makeLimits(12));
  for (int64_t i = 0; i < 4; ++i)
    rig.submit(countFrom(100 * i, 2), 47);
  while (!rig.answers[1].finishReason) {
    size_t before = rig.answers[1].tokens.size();
    rig.step();
    ASSERT_EQ(rig.answers[1].tokens.size(), before + 1);
  }
  rig.finishAndExpectAllRight();
  EXPECT_GE(rig.scheduler.getStatistics().preemptions, 3u);
  EXPECT_EQ(rig.scheduler.getStatistics().reused_tokens, 0u);
}

TEST(Scheduler, SmallRequestsDoNotStarveOneThatNeedsTheWholeCache) {
  Rig rig(makeLimits(12));
  rig.submit({1}, 5);
  RequestId large = rig.submit(countFrom(2, 48), 1);
  for (int64_t i = 0; i < 12; ++i) {
    rig.submit({i}, 5);
    rig.step();
  }
  rig.expectRight(large);
}

TEST(Scheduler, AShortPromptPassesALongOneThatStillAdvances) {
  Rig rig;
  RequestId longer = rig.submit(countFrom(1, 48), 1);
  rig.step();
  for (int64_t i = 0; i < 4; ++i) {
    RequestId shorter = rig.submit(countFrom(100 + 10 * i, 8), 1);
    rig.submit(countFrom(500 + 10 * i, 9), 1);
    rig.step();
    if (i == 0)
      rig.expectRight(shorter);
  }
  rig.expectRight(longer);
}

TEST(Scheduler, DealsRequestsToReplicasAndReturnsToAPrefix) {
  Limits limits = makeLimits(12);
  limits.numReplicas = 2;
  Rig rig(limits);
  rig.submit(countFrom(100, 40), 3);
  rig.submit(countFrom(200, 40), 3);
  rig.step();
  EXPECT_EQ(rig.scheduler.getStatistics().computed_tokens, 2 * 16u);
  rig.finishAndExpectAllRight();
  EXPECT_EQ(rig.runAlone(countFrom(200, 41)), 40);
  EXPECT_EQ(rig.runAlone(countFrom(100, 41)), 40);
}

TEST(Scheduler, RunsAheadOnTokensThatItHasNotRead) {
  Limits limits = makeLimits();
  limits.runsAhead = true;
  Rig rig(limits);
  rig.runAlone({1, 2, 3}, 10);
  EXPECT_EQ(rig.model.numForwarded, 8);
  EXPECT_EQ(rig.scheduler.getStatistics().computed_tokens, 3 + 9u);
}

TEST(Scheduler, NewWeightsDropTheCacheAndRestartWhatRuns) {
  Rig rig;
  Tokens prompt = countFrom(1, 14);
  rig.runAlone(prompt);
  RequestId id = rig.submit(countFrom(50, 30), 4);
  rig.step();
  rig.model.loadWeights(2);
  rig.expected[id] = rig.model.generateAlone(countFrom(50, 30), 4, 0);
  rig.finishAndExpectAllRight();
  EXPECT_EQ(rig.runAlone(prompt), 0);
}

TEST(Scheduler, AKernelsErrorEndsOnlyItsCause) {
  for (bool runsAhead : {false, true}) {
    Limits limits = makeLimits();
    limits.runsAhead = runsAhead;
    Rig rig(limits);
    rig.model.poison = 130;
    rig.submit({1, 2}, 40);
    rig.step();
    RequestId bad = rig.submit(countFrom(100, 40), 5);
    rig.submit(countFrom(200, 40), 5);
    rig.expected.erase(bad);
    rig.finishAndExpectAllRight();
    EXPECT_EQ(rig.answers[bad].finishReason, SHARDGEN_FINISH_ERROR);
    EXPECT_EQ(rig.answers[bad].error, "poisoned");
  }
}

TEST(Scheduler, AnyOtherErrorEndsAllRequests) {
  Rig rig;
  rig.model.poison = 0;
  rig.model.failure = SHARDRT_ERROR_ABORTED;
  for (int64_t i = 0; i < 6; ++i)
    rig.submit({i}, 5);
  EXPECT_TRUE(catchError([&] { rig.step(); }));
  rig.collect();
  for (RequestId id = 1; id <= 6; ++id)
    EXPECT_EQ(rig.answers[id].finishReason, SHARDGEN_FINISH_ERROR);
  rig.runAlone({1, 2, 3}, 3);
}

TEST(Scheduler, RefusesWhatCouldFailAStep) {
  Rig rig;
  rig.submit({1, 2}, 4);
  auto expectRefused = [&](const shardgen_request &request, const char *word) {
    auto error = catchError([&] { rig.scheduler.submit(request); });
    ASSERT_TRUE(error) << word;
    EXPECT_EQ(error->getCode(), SHARDRT_ERROR_INVALID_ARGUMENT);
    EXPECT_NE(std::string(error->what()).find(word), std::string::npos)
        << error->what();
  };
  auto expectBad = [&](auto field, auto value, const char *word) {
    Tokens prompt = {1};
    shardgen_request request = describe(prompt, 1);
    request.wants_logprobs = true;
    request.*field = value;
    expectRefused(request, word);
  };
  expectRefused(describe({}, 1), "at least one token");
  expectRefused(describe(countFrom(0, 49), 1), "the limit is 48");
  expectRefused(describe({1, -1}, 1), "-1 at position 1");
  expectRefused(describe({1000}, 1), "outside [0, 1000)");
  expectRefused(describe({1, 2}, 48), "from 1 to 47, not 48");
  expectRefused(describe({1, 2}, 0), "from 1 to 47, not 0");
  expectBad(&shardgen_request::tokens, nullptr, "null");
  expectBad(&shardgen_request::num_stop_tokens, 1, "null");
  expectBad(&shardgen_request::temperature, -1, "temperature");
  expectBad(&shardgen_request::temperature, 1e300, "temperature");
  expectBad(&shardgen_request::top_k, -1, "top_k");
  expectBad(&shardgen_request::top_p, 1.5, "top_p");
  expectBad(&shardgen_request::min_p, NAN, "min_p");
  expectBad(&shardgen_request::repetition_penalty, 1e-60, "repetition");
  expectBad(&shardgen_request::presence_penalty, INFINITY, "presence");
  expectBad(&shardgen_request::frequency_penalty, NAN, "frequency");
  expectBad(&shardgen_request::top_logprobs, 6, "from 0 to 5");
  rig.finishAndExpectAllRight();
}

TEST(Scheduler, TheQueueIsBounded) {
  shardgen_options options = {};
  options.max_waiting = 2;
  Rig rig(makeLimits(), options);
  for (int64_t i = 0; i < 4 + 2; ++i)
    rig.submit({i}, 3);
  auto error = catchError([&] { rig.submit({9}, 3); });
  ASSERT_TRUE(error);
  EXPECT_EQ(error->getCode(), SHARDRT_ERROR_BUSY);
  rig.scheduler.cancel(6);
  rig.expected.erase(6);
  rig.submit({9}, 3);
  rig.finishAndExpectAllRight();
}

TEST(Scheduler, ADenseCacheTakesWholePromptsAlsoAfterARestart) {
  Limits limits = makeLimits(4);
  limits.isDense = true;
  limits.pageSize = limits.maxLength;
  Rig rig(limits);
  for (int64_t i = 0; i < 9; ++i)
    rig.submit(countFrom(1, 1 + 5 * i), 8);
  for (int i = 0; i < 3; ++i)
    rig.step();
  rig.model.loadWeights(1);
  rig.finishAndExpectAllRight();
}

/// The parameter is what a token adds to a step: from a GPU to a slow CPU.
using Pacing = testing::TestWithParam<double>;

TEST_P(Pacing, ALongPromptHoldsOthersUpForLessThanFiveSteps) {
  Limits limits = makeLimits(600);
  limits.maxLength = limits.maxPrompt = 8192;
  limits.pageSize = 32;
  limits.maxStepTokens = 512;
  Rig rig(limits);
  rig.model.tokenSeconds = GetParam();
  RequestId other = rig.submit({1}, 8000);
  double usual = 0;
  auto waitForToken = [&] {
    double before = rig.model.now;
    size_t count = rig.answers[other].tokens.size();
    rig.step();
    EXPECT_EQ(rig.answers[other].tokens.size(), count + 1);
    return rig.model.now - before;
  };
  for (int i = 0; i < 5; ++i)
    usual = waitForToken();

  // The third prompt goes on from the first, where tokens cost three times as
  // much as those that were measured last.
  for (const Tokens &prompt :
       {countFrom(2, 2000), countFrom(3, 300), countFrom(2, 2400)}) {
    RequestId id = rig.submit(prompt, 1);
    double longest = 0;
    while (!rig.answers[id].finishReason)
      longest = std::max(longest, waitForToken());
    // The other request's own steps have grown with its length.
    usual = waitForToken();
    EXPECT_LT(longest, 5 * usual);
    if (prompt.size() == 2000)
      EXPECT_GT(longest, 2 * usual) << "the pieces could be larger";
    rig.expectRight(id);
  }

  rig.scheduler.cancel(other);
  // With none decoding the pieces are large, but a newcomer joins the next one.
  uint64_t before = rig.scheduler.getStatistics().computed_tokens;
  rig.submit(countFrom(4, 2000), 1);
  rig.step();
  RequestId newcomer = rig.submit(countFrom(5, 20), 1);
  rig.step();
  rig.expectRight(newcomer);
  EXPECT_EQ(rig.scheduler.getStatistics().computed_tokens - before, 2 * 128u);
}

INSTANTIATE_TEST_SUITE_P(Scheduler, Pacing, testing::Values(0.005, 0.08, 0.7));

/// The parameters are the replicas, and whether to run ahead.
using Soak = testing::TestWithParam<std::tuple<int64_t, bool>>;

TEST_P(Soak, TenThousandRequestsInASmallCacheLoseNothing) {
  Limits limits = makeLimits(14);
  limits.maxBatch = 6;
  std::tie(limits.numReplicas, limits.runsAhead) = GetParam();
  Rig rig(limits);
  std::mt19937 random(0);
  auto below = [&](int64_t bound) { return int64_t(random() % bound); };
  Tokens stops = countFrom(0, 30), lastTurn = {1};
  std::map<RequestId, Tokens> prompts;
  std::array<int64_t, 5> reasons = {};

  auto submit = [&] {
    Tokens prompt = below(4) ? countFrom(below(5), 1 + below(30)) : lastTurn;
    prompt.resize(std::min<size_t>(prompt.size(), 40));
    prompt.push_back(below(3));
    shardgen_request request = describe(
        prompt, 1 + below(std::min<int64_t>(20, 49 - prompt.size())), below(3));
    request.num_stop_tokens = stops.size();
    request.stop_tokens = stops.data();
    RequestId id = rig.scheduler.submit(request);
    Tokens &expected = rig.expected[id] =
        rig.model.generateAlone(prompt, request.max_new_tokens, request.seed);
    auto stop = std::ranges::find_if(expected, [](auto x) { return x < 30; });
    expected.erase(stop + (stop != expected.end()), expected.end());
    prompts[id] = prompt;
  };
  auto verify = [&](const auto &entry) {
    const auto &[id, answer] = entry;
    if (!answer.finishReason)
      return false;
    ++reasons[answer.finishReason];
    Tokens expected = rig.expected.extract(id).mapped();
    if (answer.finishReason == SHARDGEN_FINISH_CANCELLED)
      expected.resize(std::min(expected.size(), answer.tokens.size()));
    EXPECT_EQ(answer.tokens, expected) << "request " << id;
    lastTurn = join(prompts.extract(id).mapped(), answer.tokens);
    return true;
  };
  auto serve = [&](int count) {
    while ((count > 0 || !prompts.empty()) && !HasFailure()) {
      for (int64_t i = below(3); i > 0 && count > 0 && prompts.size() < 12;
           --i, --count)
        submit();
      if (!prompts.empty() && below(12) == 0)
        rig.scheduler.cancel(
            std::next(prompts.begin(), below(prompts.size()))->first);
      if (below(2000) == 0)
        rig.model.loadWeights(1);
      rig.step();
      std::erase_if(rig.answers, verify);
    }
    rig.finish();
    return int64_t(mallinfo2().uordblks);
  };

  int64_t warm = serve(1000), later = serve(9000);
  // The smallest allocation, if each request leaked one, would be 280 KiB.
  EXPECT_LT(later - warm, 32 << 10);
  shardgen_statistics statistics = rig.scheduler.getStatistics();
  EXPECT_EQ(statistics.finished, 10'000u);
  EXPECT_GT(statistics.preemptions, 100u);
  EXPECT_GT(statistics.reused_tokens, 10'000u);
  EXPECT_EQ(reasons[SHARDGEN_FINISH_ERROR], 0);
  for (int reason : {SHARDGEN_FINISH_STOP, SHARDGEN_FINISH_LENGTH,
                     SHARDGEN_FINISH_CANCELLED})
    EXPECT_GT(reasons[reason], 1000);
}

INSTANTIATE_TEST_SUITE_P(Scheduler, Soak,
                         testing::Values(std::tuple(1, false),
                                         std::tuple(2, true)));

Update awaitAnswer(Scheduler &scheduler, RequestId id) {
  Update answer;
  while (!answer.finishReason) {
    Update update = scheduler.poll(id, 60s).at(0);
    update.tokens = join(answer.tokens, update.tokens);
    answer = update;
  }
  return answer;
}

shardgen_options withThread() {
  shardgen_options options = {};
  options.has_thread = true;
  return options;
}

TEST(Scheduler, ItsThreadServesManyClients) {
  Limits limits = makeLimits(14);
  limits.runsAhead = true;
  FakeModel model(limits);
  Scheduler scheduler(model, limits, withThread());
  auto ask = [&](int64_t client) {
    for (int64_t i = 0; i < 40; ++i) {
      Tokens prompt = countFrom(client / 2, 1 + i % 25);
      RequestId id = scheduler.submit(describe(prompt, 20, client));
      if (i % 5 == 0)
        scheduler.cancel(id);
      Update answer = awaitAnswer(scheduler, id);
      EXPECT_EQ(answer.tokens,
                model.generateAlone(prompt, i % 5 ? 20 : answer.tokens.size(),
                                    client));
    }
  };
  {
    std::vector<std::jthread> clients;
    for (int64_t client = 0; client < 6; ++client)
      clients.emplace_back(ask, client);
  }
  EXPECT_EQ(scheduler.getStatistics().free_pages, 14u);
  EXPECT_TRUE(scheduler.poll(SHARDGEN_ALL_REQUESTS, 1ms).empty());

  RequestId last = scheduler.submit(describe({1}, 48));
  scheduler.stop();
  EXPECT_NE(scheduler.poll(last, 0ms).at(0).finishReason, SHARDGEN_UNFINISHED);
  EXPECT_TRUE(catchError([&] { scheduler.submit(describe({1}, 1)); }));
}

TEST(Scheduler, ItsThreadStopsWhenTheRanksAreLost) {
  FakeModel model(makeLimits());
  model.poison = 1;
  model.failure = SHARDRT_ERROR_ABORTED;
  Scheduler scheduler(model, makeLimits(), withThread());
  Update answer = awaitAnswer(scheduler, scheduler.submit(describe({1}, 1)));
  EXPECT_EQ(answer.error, "poisoned");
  std::optional<Error> error;
  while (!(error = catchError([&] { scheduler.check(); })))
    std::this_thread::yield();
  EXPECT_STREQ(error->what(), "poisoned");
}

} // namespace
