//===- CApi.cpp - The functions of shardgen.h -----------------------------===//

#include "ProgramModel.h"
#include "Scheduler.h"

#include <algorithm>
#include <cstring>
#include <set>

using namespace shardc::generation;

namespace {
/// Two schedulers on one instance would keep dropping each other's cache, and
/// neither might ever finish a prompt.
class InstanceClaim {
public:
  explicit InstanceClaim(const shardrt_instance_info *instance)
      : instance(instance) {
    std::lock_guard lock(mutex);
    if (!claimed.insert(instance).second)
      failArgument("the instance has a scheduler already");
  }
  InstanceClaim(const InstanceClaim &) = delete;
  ~InstanceClaim() {
    std::lock_guard lock(mutex);
    claimed.erase(instance);
  }

private:
  static inline std::mutex mutex;
  /// Never destroyed, since a scheduler may outlive it at the process's exit.
  static inline auto &claimed = *new std::set<const shardrt_instance_info *>;
  const shardrt_instance_info *instance;
};
} // namespace

struct shardgen_scheduler {
  shardgen_scheduler(shardrt_instance *instance, shardgen_options options)
      : claim(shardrt_instance_get_info(instance)),
        limits(readLimits(*shardrt_instance_get_info(instance)->program)),
        ranks(instance, options) {
    limits.runsAhead = ranks.runsAhead() && !limits.isDense;
    if (ranks.isOnGpus())
      limits.efficientStepTokens = 1024;
    model = limits.isDense ? createDenseModel(ranks, limits)
                           : createPagedModel(ranks, limits);
    info = {size_t(limits.vocabSize),      size_t(limits.maxBatch),
            size_t(limits.maxLength),      size_t(limits.maxPrompt),
            size_t(limits.maxTopLogprobs), limits.eosTokens.size(),
            limits.eosTokens.data(),       ranks.isFollower()};
    hasThread = options.has_thread &= !info.is_follower;
    scheduler.emplace(*model, limits, options);
  }

  std::optional<InstanceClaim> claim;
  Limits limits;
  Ranks ranks;
  std::unique_ptr<Model> model;
  shardgen_info info;
  bool hasThread;
  std::once_flag stopOnce;
  /// Keeps following and stopping apart, which both use `ranks`.
  std::mutex followMutex;
  std::optional<Scheduler> scheduler;
};

struct shardgen_updates {
  std::vector<Update> owned;
  std::vector<shardgen_update> described;
};

/// Runs `body`, and turns its exception into the API's error.
template <typename Body>
static shardrt_error *guard(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Error &error) {
    return shardrt_error_create(error.getCode(), error.what());
  } catch (const std::bad_alloc &) {
    return shardrt_error_create(SHARDRT_ERROR_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception &error) {
    return shardrt_error_create(SHARDRT_ERROR_SYSTEM, error.what());
  }
}

template <typename T>
static T &require(T *pointer, const char *name) {
  if (!pointer)
    failArgument("'", name, "' is null");
  return *pointer;
}

template <typename Struct>
static Struct &requireSize(Struct *value, const char *name) {
  if (require(value, name).struct_size < sizeof(Struct))
    failArgument("the struct_size of '", name, "' must be ", sizeof(Struct),
                 ", but is ", value->struct_size);
  return *value;
}

/// A longer struct is from a later header, and must leave the rest at zero.
template <typename Struct>
static const Struct &readVersioned(const Struct *value, const char *name) {
  const auto *bytes = reinterpret_cast<const char *>(&requireSize(value, name));
  if (std::any_of(bytes + sizeof(Struct), bytes + value->struct_size,
                  std::identity()))
    throw makeError(SHARDRT_ERROR_UNSUPPORTED, "'", name,
                    "' sets a field of a later release");
  return *value;
}

static Scheduler &unwrap(shardgen_scheduler *handle) {
  return *require(handle, "scheduler").scheduler;
}

static Scheduler &unwrapLeader(shardgen_scheduler *handle) {
  if (require(handle, "scheduler").info.is_follower)
    failArgument("process 0 takes the requests, and this one must follow it");
  return *handle->scheduler;
}

shardrt_error *shardgen_scheduler_create(shardrt_instance *instance,
                                         const shardgen_options *options,
                                         shardgen_scheduler **scheduler) {
  return guard([&] {
    require(scheduler, "scheduler") = nullptr;
    if (!instance)
      failArgument("'instance' is null");
    shardgen_options chosen = {};
    if (options)
      chosen = readVersioned(options, "options");
    if (chosen.has_thread && chosen.is_replicated)
      failArgument("a scheduler with is_replicated cannot have a thread");
    *scheduler = new shardgen_scheduler(instance, chosen);
  });
}

void shardgen_scheduler_destroy(shardgen_scheduler *handle) {
  shardgen_stop(handle);
  delete handle;
}

const shardgen_info *shardgen_get_info(const shardgen_scheduler *handle) {
  return &handle->info;
}

shardrt_error *shardgen_step(shardgen_scheduler *handle, bool *hasWork) {
  return guard([&] {
    if (hasWork)
      *hasWork = false;
    Scheduler &scheduler = unwrapLeader(handle);
    if (handle->hasThread)
      failArgument("the scheduler's own thread makes its steps");
    bool isWorkLeft = scheduler.step();
    if (hasWork)
      *hasWork = isWorkLeft;
  });
}

shardrt_error *shardgen_follow(shardgen_scheduler *handle) {
  return guard([&] {
    if (!require(handle, "scheduler").info.is_follower)
      failArgument("this process is not a follower");
    std::lock_guard lock(handle->followMutex);
    handle->scheduler->check();
    handle->ranks.follow();
  });
}

void shardgen_stop(shardgen_scheduler *handle) {
  if (!handle)
    return;
  // A follower that cannot be told fails by its own deadline.
  auto stop = [&] {
    std::lock_guard lock(handle->followMutex);
    handle->scheduler->stop();
    handle->ranks.dismiss();
  };
  std::call_once(handle->stopOnce, [&] {
    shardrt_error_destroy(guard(stop));
    handle->claim.reset();
  });
}

shardrt_error *shardgen_check(shardgen_scheduler *handle) {
  return guard([&] { unwrap(handle).check(); });
}

shardrt_error *shardgen_get_statistics(shardgen_scheduler *handle,
                                       shardgen_statistics *statistics) {
  return guard([&] {
    size_t size = requireSize(statistics, "statistics").struct_size;
    std::memset(statistics, 0, size);
    *statistics = unwrap(handle).getStatistics();
    statistics->struct_size = size;
  });
}

shardrt_error *shardgen_submit(shardgen_scheduler *handle,
                               const shardgen_request *request, uint64_t *id) {
  return guard([&] {
    uint64_t &result = require(id, "id");
    result = unwrapLeader(handle).submit(readVersioned(request, "request"));
  });
}

shardrt_error *shardgen_cancel(shardgen_scheduler *handle, uint64_t id) {
  return guard([&] { unwrap(handle).cancel(id); });
}

static shardgen_update describe(const Update &update) {
  size_t count = update.tokens.size();
  bool hasFailed = update.finishReason == SHARDGEN_FINISH_ERROR;
  return {update.id,
          count,
          update.tokens.data(),
          update.logprobs.empty() ? nullptr : update.logprobs.data(),
          count ? update.topTokens.size() / count : 0,
          update.topTokens.data(),
          update.topLogprobs.data(),
          size_t(update.reusedTokens),
          update.finishReason,
          hasFailed ? update.error.c_str() : nullptr};
}

shardrt_error *shardgen_poll(shardgen_scheduler *handle, uint64_t id,
                             uint64_t timeoutMs, shardgen_updates **updates) {
  // Decades, which the clock's nanoseconds can still count.
  constexpr uint64_t kLongest = uint64_t(1) << 41;
  return guard([&] {
    require(updates, "updates") = nullptr;
    auto result = std::make_unique<shardgen_updates>();
    result->owned = unwrap(handle).poll(
        id, std::chrono::milliseconds(std::min(timeoutMs, kLongest)));
    for (const Update &update : result->owned)
      result->described.push_back(describe(update));
    *updates = result.release();
  });
}

size_t shardgen_updates_count(const shardgen_updates *updates) {
  return updates->described.size();
}

const shardgen_update *shardgen_updates_get(const shardgen_updates *updates,
                                            size_t index) {
  return index < updates->described.size() ? &updates->described[index]
                                           : nullptr;
}

void shardgen_updates_destroy(shardgen_updates *updates) { delete updates; }
