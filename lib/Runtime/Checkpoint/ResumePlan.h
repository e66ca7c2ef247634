//===- ResumePlan.h - Matches a training checkpoint to a program *- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_RESUMEPLAN_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_RESUMEPLAN_H

#include "Checkpoint/CheckpointFolder.h"
#include "Checkpoint/CheckpointRules.h"
#include "Checkpoint/RankFile.h"
#include "Checkpoint/StoredWeight.h"

namespace shardc::runtime {

/// As `LoadPlan`, for a checkpoint that `PendingSave` has committed. It opens
/// only the files that it is asked about.
class ResumePlan {
public:
  struct Item {
    size_t weight;
    /// If this is null, `defaultValue` is the whole weight.
    const Manifest::Weight *stored;
    const std::byte *defaultValue;
  };

  ResumePlan(const Program &program, const std::string &folder);
  ResumePlan(const ResumePlan &) = delete;

  const Manifest &getManifest() const { return manifest; }
  std::span<const Item> getItems() const { return items; }

  /// Adds the items for the state, or else for all other weights. Fails unless
  /// the checkpoint has just those. `isSet` says which have a value already.
  void match(bool isForState, const std::vector<bool> &isSet);

  /// Equal for plans that read the very same files, and not just copies.
  uint64_t getFileIdentity() { return open(0).getIdentity(); }

  // Threads may call the two functions below at once, after one thread has
  // opened their files.

  /// Fails if one of `count` shares of the files is damaged. Of the files'
  /// data it reads nothing, unless `readsData`.
  void check(size_t share, size_t count, bool readsData);

  /// The stored parts that overlap `region`.
  std::vector<StoredPart> findParts(const Item &item, const Region &region);

private:
  const RankFileReader &open(int64_t file);

  const Program &program;
  std::string folder;
  FolderLock lock;
  Manifest manifest;
  CheckpointRules rules;
  std::vector<std::unique_ptr<RankFileReader>> files;
  std::vector<Item> items;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_RESUMEPLAN_H
