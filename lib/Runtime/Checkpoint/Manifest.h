//===- Manifest.h - Lists what a training checkpoint holds ------*- C++ -*-===//
//
// docs/checkpoints.md defines the format.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_MANIFEST_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_MANIFEST_H

#include "Base/Region.h"
#include "Program/Program.h"

namespace shardc::runtime {

struct Manifest {
  /// A box of a weight that is seen as a tensor of the shape `sizes`. Those are
  /// the factors of its dimensions, so a strided shard is one box too.
  struct Part {
    Region getRegion(shardrt_dtype dtype) const;

    int64_t file;
    std::vector<int64_t> sizes, starts, extents;
  };

  struct Weight {
    std::string name;
    shardrt_dtype dtype;
    std::vector<int64_t> shape;
    bool isState;
    /// See `CheckpointRules::constants`.
    bool isConstant;
    size_t layout;
  };

  /// Fails unless the file is a whole manifest of a version that we know.
  explicit Manifest(const std::string &path);

  /// Names the save that wrote the files.
  uint64_t id;
  int64_t numFiles;
  std::string metadata;
  /// Weights that are split alike share a list of parts.
  std::vector<std::vector<Part>> layouts;
  /// In the order in which the files have them.
  std::vector<Weight> weights;
};

/// The 16 hexadecimal digits of a save's id.
std::string formatSaveId(uint64_t id);

/// The manifest for the weights of `program`, with a file for each rank. Of the
/// ranks that hold a part, the one with the least to write so far gets it.
std::string formatManifest(const Program &program, uint64_t id,
                           std::string_view metadata);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_MANIFEST_H
