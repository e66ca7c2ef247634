//===- RankWeights.h - The tensors that stay on a rank ----------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_EXECUTION_RANKWEIGHTS_H
#define SHARDC_LIB_RUNTIME_EXECUTION_RANKWEIGHTS_H

#include "Base/QuantizedPart.h"
#include "Execution/TensorPart.h"

namespace shardc::runtime {

/// One rank's part of each of `Program.weights`. In host memory, ranks that
/// have the same part of a parameter share the first holder's copy.
class RankWeights {
public:
  RankWeights(const format::Program &program, const Sizes &sizes,
              RankContext &context);

  /// Finds the shared parts, once the weights of all ranks exist.
  void share(FunctionRef<const RankWeights &(int rank)> getWeights);

  std::byte *getData(size_t weight) const { return weights[weight].data; }

  const Region &getRegion(size_t weight) const {
    return weights[weight].part.getRegion();
  }

  void set(size_t weight, const std::byte *whole);
  void load(size_t weight, const StoredWeight &stored);
  /// `parts` cover this rank's region.
  void load(size_t weight, std::span<const StoredPart> parts);

  /// The same for the ranks of a job, which all take rank 0's argument.
  void setFromFirstRank(size_t weight, const std::byte *whole);
  void loadFromFirstRank(size_t weight, const StoredWeight &stored);

  /// Writes this rank's share of `whole`; all ranks must.
  void get(size_t weight, std::byte *whole);

  /// If `isWanted`, shows `visit` the dense form of this rank's part, piece by
  /// piece in host memory. All ranks must call this, to combine partial values.
  void readPart(size_t weight, bool isWanted,
                FunctionRef<void(std::span<const std::byte>)> visit);

private:
  struct Weight {
    TensorPart part;
    bool isShared = false;
    std::optional<MatrixStack> packed;
    /// If its rows are interleaved. It lacks the data.
    std::optional<QuantizedPart> interleaved;
    std::byte *data = nullptr;
  };

  /// Has `fill` write the dense form of the part, unless another rank does.
  void write(const Weight &weight, FunctionRef<void(std::byte *)> fill);

  /// A copy of the part in its dense form, or null if it is kept in that form.
  DeviceMemory unpack(const Weight &weight);

  /// Broadcasts a weight from rank 0, in chunks that `read` puts in `relay`.
  void broadcast(const Weight &weight,
                 FunctionRef<void(const Region &chunk)> read);

  RankContext &context;
  Device &device;
  std::vector<Weight> weights;
  DeviceMemory memory;
  /// Where `get` combines a partial weight.
  std::byte *spare;
  /// Where what other processes send arrives.
  std::byte *relay;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_EXECUTION_RANKWEIGHTS_H
