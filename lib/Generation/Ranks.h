//===- Ranks.h - Calls on an instance, in one process or a job --*- C++ -*-===//

#ifndef SHARDC_LIB_GENERATION_RANKS_H
#define SHARDC_LIB_GENERATION_RANKS_H

#include "Error.h"
#include "shardrt/shardgen.h"

#include <deque>
#include <span>

namespace shardc::generation {

/// One call of an entry point, with its tensors on the host.
class Call {
public:
  Call(const shardrt_program_info &program, std::string_view entry);

  /// Adds the next input, with `value` in all elements.
  template <typename T>
  std::span<T> addInput(std::vector<int64_t> shape, T value) {
    std::span<T> elements = addInput(std::move(shape)).getElements<T>();
    std::fill(elements.begin(), elements.end(), value);
    return elements;
  }
  void addOutput(std::vector<int64_t> shape);
  size_t countMissingOutputs() const {
    return entry->num_outputs - outputs.size();
  }

  template <typename T>
  std::span<T> getOutput(size_t index) {
    return outputs[index].getElements<T>();
  }

private:
  friend class Ranks;

  struct Tensor {
    Tensor(shardrt_dtype dtype, std::vector<int64_t> shape);

    template <typename T>
    std::span<T> getElements() {
      return {reinterpret_cast<T *>(bytes.data()), bytes.size() / sizeof(T)};
    }

    shardrt_dtype dtype;
    std::vector<int64_t> shape;
    std::vector<std::byte> bytes;
  };

  Tensor &addInput(std::vector<int64_t> shape);
  static std::vector<shardrt_tensor> describe(std::vector<Tensor> &tensors);

  const shardrt_entry_info *entry = nullptr;
  std::vector<Tensor> inputs, outputs;
  /// Last, since destroying it waits until the tensors are no longer in use.
  shardrt::Request request;
};

/// Makes calls in order. In a job, process 0 leads unless all decide alike: it
/// broadcasts each call before it makes it, so the followers need to know
/// nothing of requests. Only one thread at a time may call a method.
class Ranks {
public:
  Ranks(shardrt_instance *instance, const shardgen_options &options);

  const shardrt_program_info &getProgram() const { return *info.program; }
  bool isOnGpus() const {
    return std::string_view(getProgram().target) == "cuda";
  }
  bool isFollower() const { return group && info.first_rank != 0; }
  /// A broadcast waits for the call before it, so a leader cannot run ahead.
  bool runsAhead() const { return isOnGpus() && !group; }

  void start(Call call);
  /// Waits for the oldest call, and returns it with its outputs.
  Call finish();

  /// As in `Model`.
  bool isDisturbed() const;
  void reset();

  /// Keeps the followers' wait for the next call within its deadline.
  void sendHeartbeat();
  void follow();
  /// Ends the followers' `follow`.
  void dismiss();

private:
  bool isJob() const { return info.num_local_ranks < getProgram().num_ranks; }
  template <typename Body>
  auto watch(Body body);
  shardrt::Received broadcast(shardrt_data message);
  void announce(Call &call);
  void run(Call &call, std::span<const shardrt_tensor> inputs, bool waits);

  shardrt::Instance instance;
  const shardrt_instance_info &info;
  uint64_t flags;
  /// Only for a leader and its followers.
  shardrt::Group group;
  /// Whether the followers can no longer be reached.
  bool isCutOff = false;
  /// The instance's revision once all of these calls have begun.
  uint64_t ownRevision;
  std::deque<Call> calls;
};

} // namespace shardc::generation

#endif // SHARDC_LIB_GENERATION_RANKS_H
