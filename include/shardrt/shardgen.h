//===- shardgen.h - The C API of the request scheduler ------------*- C -*-===//
//
// A *scheduler* generates tokens for many *requests* at once, on an instance of
// a program from `shardc.compile_language_model`. Submit a prompt, and poll for
// *updates* until one has a finish reason. docs/generation.md has an example.
//
// The rules of shardrt.h for errors, ownership, threads and compatibility apply
// here too. Link with libshardgen and libshardrt.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDRT_SHARDGEN_H
#define SHARDRT_SHARDGEN_H

#include "shardrt/shardrt.h"

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming)

//===----------------------------------------------------------------------===//
// Schedulers
//===----------------------------------------------------------------------===//

typedef struct shardgen_scheduler shardgen_scheduler;

typedef struct shardgen_options {
  /// `sizeof(shardgen_options)`.
  size_t struct_size;
  /// How many requests may be unfinished, beyond the model's `max_batch`. 0
  /// means 1,024.
  size_t max_waiting;
  /// The most tokens of prompts in a step in which other requests decode. 0
  /// chooses it from measured times, so that those are not held up for long.
  size_t piece_tokens;
  /// Any of `shardrt_call_flag`, for each step.
  uint64_t call_flags;
  /// Whether a thread of the scheduler's own calls `shardgen_step`.
  bool has_thread;
  /// In a job, whether all processes submit, cancel and step alike, so that
  /// none has to follow. This rules out `has_thread` and measured times.
  bool is_replicated;
} shardgen_options;

/// An instance has one scheduler at a time, until that is stopped. In a job,
/// all processes call this together. `options` may be null.
///
/// You may still load weights into the instance, or call it. The scheduler then
/// drops its cache, and computes the running requests' tokens again.
SHARDRT_API shardrt_error *
shardgen_scheduler_create(shardrt_instance *, const shardgen_options *options,
                          shardgen_scheduler **scheduler);

/// Stops the scheduler first.
SHARDRT_API void shardgen_scheduler_destroy(shardgen_scheduler *);

typedef struct shardgen_info {
  size_t vocab_size;
  /// The requests that can run at once.
  size_t max_batch;
  /// A prompt and its `max_new_tokens` may add up to one more than this, since
  /// the last token does not go through the model.
  size_t max_length;
  size_t max_prompt;
  size_t max_top_logprobs;
  /// As compiled. A request stops only at its own `stop_tokens`.
  size_t num_eos_tokens;
  const int64_t *eos_tokens;
  /// Whether this process must call `shardgen_follow`, and takes no requests.
  bool is_follower;
} shardgen_info;

SHARDRT_API const shardgen_info *shardgen_get_info(const shardgen_scheduler *);

/// Runs one step of the model, if there is work. `has_work` may be null, and
/// says whether any is left. In a job, an idle process 0 must still call this
/// well within the instance's timeout, since the followers wait for it.
///
/// A kernel's error ends only the request that causes it. Any other ends all
/// requests, and is returned.
SHARDRT_API shardrt_error *shardgen_step(shardgen_scheduler *, bool *has_work);

/// In a job, makes the calls that process 0 decides on, until that one stops.
SHARDRT_API shardrt_error *shardgen_follow(shardgen_scheduler *);

/// Waits for the current step, cancels all requests, refuses later ones, and
/// dismisses the followers. You can still poll, and read the statistics.
SHARDRT_API void shardgen_stop(shardgen_scheduler *);

/// Returns null while the scheduler takes requests, and else why it does not:
/// it was stopped, or its thread has met an error that the ranks do not
/// outlive.
SHARDRT_API shardrt_error *shardgen_check(shardgen_scheduler *);

typedef struct shardgen_statistics {
  /// `sizeof(shardgen_statistics)`.
  size_t struct_size;
  /// Totals since the scheduler was created.
  uint64_t steps;
  /// The tokens that have gone through the model, and those of prompts that did
  /// not have to.
  uint64_t computed_tokens;
  uint64_t reused_tokens;
  uint64_t prompt_tokens;
  uint64_t generated_tokens;
  /// How often a request has had to give its pages to an older one.
  uint64_t preemptions;
  uint64_t finished;
  /// The requests at present.
  uint64_t running;
  uint64_t waiting;
  /// The pages of all replicas, those that no request uses, and those free ones
  /// that still hold a prefix.
  uint64_t pages;
  uint64_t free_pages;
  uint64_t cached_pages;
  /// The tokens in a page.
  uint64_t page_size;
} shardgen_statistics;

SHARDRT_API shardrt_error *
shardgen_get_statistics(shardgen_scheduler *, shardgen_statistics *statistics);

//===----------------------------------------------------------------------===//
// Requests
//===----------------------------------------------------------------------===//

/// In the place of a request's id, this stands for all requests.
#define SHARDGEN_ALL_REQUESTS 0

typedef struct shardgen_request {
  /// `sizeof(shardgen_request)`.
  size_t struct_size;
  size_t num_tokens;
  const int64_t *tokens;
  /// At least 1.
  int64_t max_new_tokens;
  /// The first of these that is generated is the request's last token.
  size_t num_stop_tokens;
  const int64_t *stop_tokens;
  /// 0 takes the likeliest token. Any other draws one, and the draw depends
  /// only on `seed` and the position.
  double temperature;
  int64_t seed;
  /// These narrow a draw, in this order. 0 switches each off.
  int64_t top_k;
  double top_p;
  double min_p;
  /// Acts on the tokens of the prompt and on the generated ones. 1 switches it
  /// off, and 0 means that of the model's generation config.
  double repetition_penalty;
  /// Subtracted from the logit of each generated token: the first once, and the
  /// second for each time that it came.
  double presence_penalty;
  double frequency_penalty;
  /// With `wants_logprobs`, how many of the likeliest tokens to report for each
  /// position.
  int64_t top_logprobs;
  bool wants_logprobs;
} shardgen_request;

/// Queues a request and gives its `id`, without waiting for a step. A bad token
/// or setting, or a request that could never fit, is an invalid argument. If
/// too many wait, the error is `SHARDRT_ERROR_BUSY`.
SHARDRT_API shardrt_error *shardgen_submit(shardgen_scheduler *,
                                           const shardgen_request *request,
                                           uint64_t *id);

/// Ends a request, unless it has ended, and frees its pages. Its last update is
/// ready on return.
SHARDRT_API shardrt_error *shardgen_cancel(shardgen_scheduler *, uint64_t id);

typedef enum shardgen_finish_reason {
  SHARDGEN_UNFINISHED = 0,
  /// The last token is one of `stop_tokens`.
  SHARDGEN_FINISH_STOP = 1,
  SHARDGEN_FINISH_LENGTH = 2,
  SHARDGEN_FINISH_CANCELLED = 3,
  SHARDGEN_FINISH_ERROR = 4,
  SHARDGEN_FINISH_REASON_MAX = INT32_MAX,
} shardgen_finish_reason;

/// What has happened to a request since it was last polled.
typedef struct shardgen_update {
  uint64_t id;
  size_t num_tokens;
  const int64_t *tokens;
  /// Null, or one for each token. They are the model's own, before penalties
  /// and the temperature.
  const float *logprobs;
  /// These two have `num_top` elements for each token, the likeliest first.
  size_t num_top;
  const int64_t *top_tokens;
  const float *top_logprobs;
  /// The tokens of the prompt that were found in the cache.
  size_t reused_tokens;
  shardgen_finish_reason finish_reason;
  /// Null, except with `SHARDGEN_FINISH_ERROR`.
  const char *error;
} shardgen_update;

typedef struct shardgen_updates shardgen_updates;

/// Takes the update of request `id`, or those of all. If there is none, this
/// waits up to `timeout_ms` for one, and then gives an empty list.
///
/// Each request gets exactly one update with a finish reason. The scheduler
/// keeps an update until it is taken, so poll a request that you cancel too.
SHARDRT_API shardrt_error *shardgen_poll(shardgen_scheduler *, uint64_t id,
                                         uint64_t timeout_ms,
                                         shardgen_updates **updates);

SHARDRT_API size_t shardgen_updates_count(const shardgen_updates *);

/// Returns null if `index` is out of range.
SHARDRT_API const shardgen_update *
shardgen_updates_get(const shardgen_updates *, size_t index);

SHARDRT_API void shardgen_updates_destroy(shardgen_updates *);

// NOLINTEND(readability-identifier-naming)

#ifdef __cplusplus
} // extern "C"
#endif

#endif // SHARDRT_SHARDGEN_H
