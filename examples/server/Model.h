//===- Model.h - A language model on the ranks of a mesh --------*- C++ -*-===//

#ifndef SHARDC_EXAMPLES_SERVER_MODEL_H
#define SHARDC_EXAMPLES_SERVER_MODEL_H

#include "shardrt/shardrt.hpp"

#include <string>
#include <vector>

namespace example {

struct Limits {
  int64_t vocabularySize, maxBatch, maxLength, maxPrompt;
  std::vector<int64_t> endTokens;
};

/// How to pick a token. A temperature of 0 picks the likeliest.
struct Sampling {
  float temperature = 0;
  int64_t seed = 0;
};

/// A row of the cache, in a step of decoding. The default is a free row.
struct RowStep {
  int64_t token = 0, position = 0;
  Sampling sampling;
};

/// Whether the ranks can go on after `error`.
bool isRecoverable(const shardrt::Error &error);

/// Rank 0 leads: it broadcasts the inputs of each call, and then all ranks make
/// it. So the others need know nothing of requests.
class Model {
public:
  /// `program` is from `shardc.compile_language_model`.
  Model(const std::string &program, const std::string &weights,
        const shardrt_instance_options &options);

  const Limits &getLimits() const { return limits; }
  /// Whether rank 0 is in this process.
  bool isLeader() const;

  /// Puts `prompt` in a row of the cache, and returns the token that follows.
  int64_t prefill(std::vector<int64_t> prompt, int64_t row, Sampling sampling);

  /// Adds a token to each of the first rows, and returns those that follow.
  std::vector<int64_t> decode(const std::vector<RowStep> &rows);

  /// Makes the leader's calls, until it calls `dismissFollowers`.
  void follow();
  /// An idle leader calls this well within the deadline. So the followers' wait
  /// for the next message keeps its deadline, and a lost rank is soon noticed.
  void reassureFollowers();
  void dismissFollowers();

private:
  std::vector<int64_t> lead(const char *entry,
                            std::vector<shardrt_tensor> inputs);
  shardrt::Received broadcast(shardrt_data message);
  std::vector<int64_t> run(const shardrt_data &message);

  shardrt::Program program;
  Limits limits;
  shardrt::Instance instance;
  shardrt::Group group;
};

} // namespace example

#endif // SHARDC_EXAMPLES_SERVER_MODEL_H
