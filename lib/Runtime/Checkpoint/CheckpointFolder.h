//===- CheckpointFolder.h - Replaces a checkpoint atomically ----*- C++ -*-===//
//
// Each save has a random id in the names of its files, so it never touches
// those of another. It first writes its manifest as a draft, and then the
// ranks' files. Renaming the draft commits it. Files with any other id than the
// manifest's are then left over, and are removed.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_CHECKPOINTFOLDER_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_CHECKPOINTFOLDER_H

#include "Base/File.h"
#include "Checkpoint/Manifest.h"

namespace shardc::runtime {

inline constexpr char kManifestName[] = "shardc-checkpoint.json";

std::string getRankFileName(uint64_t id, int rank);

File createNewFile(const std::string &path);
void flushToDisk(const File &file);

/// Whether `path` is a folder with a manifest, and no Hugging Face weights.
bool holdsOnlyTrainingCheckpoint(const std::string &path);

/// Reads the draft of the save `id`, which another process may have begun.
Manifest readDraftManifest(const std::string &folder, uint64_t id);

/// Keeps a save apart from other saves and loads, where the file system can.
class FolderLock {
public:
  /// Waits for its turn.
  FolderLock(const std::string &folder, bool isForSaving);
  ~FolderLock();

  const File &getFolder() const { return folder; }

private:
  File folder;
};

/// What rank 0 does of a save. Without `commit`, it leaves no trace.
class PendingSave {
public:
  /// Creates the folder, clears it of leftovers, and writes the draft.
  PendingSave(const std::string &folder, const Program &program,
              std::string_view metadata);
  ~PendingSave();

  uint64_t getId() const { return id; }

  /// To be called once the files of all ranks are on the disk.
  void commit();

private:
  /// Removes the files of the save `chosen`, or else those of all others.
  void removeFiles(uint64_t chosen, bool removesOthers) const noexcept;

  std::string folder;
  FolderLock lock;
  uint64_t id;
  bool isCommitted = false;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_CHECKPOINTFOLDER_H
