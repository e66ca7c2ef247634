//===- CheckpointFolder.cpp - Replaces a checkpoint atomically ------------===//

#include "Checkpoint/CheckpointFolder.h"

#include "Base/Deadline.h"
#include "Base/Error.h"

#include <cinttypes>
#include <cstdio>
#include <filesystem>
#include <random>

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace shardc::runtime {

static std::string getDraftName(uint64_t id) {
  return concat("shardc-", formatSaveId(id), ".json.tmp");
}

std::string getRankFileName(uint64_t id, int rank) {
  return concat("shardc-", formatSaveId(id), "-rank", rank, ".safetensors");
}

/// The save that a file of this name belongs to, if it is one of ours.
static std::optional<uint64_t> findSaveId(const char *name) {
  uint64_t id = 0;
  int rank = 0;
  std::sscanf(name, "shardc-%16" SCNx64 "-rank%7d", &id, &rank);
  if (name == getDraftName(id) || name == getRankFileName(id, rank))
    return id;
  return std::nullopt;
}

static bool hasFile(const std::string &folder, std::string_view name) {
  return access(concat(folder, "/", name).c_str(), F_OK) == 0;
}

File createNewFile(const std::string &path) {
  int descriptor =
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0)
    failSystem("cannot write '", path, "'");
  return {descriptor, path};
}

void flushToDisk(const File &file) {
  // Some file systems cannot flush a folder.
  if (fsync(file.getDescriptor()) != 0 && errno != EINVAL)
    failSystem("cannot write '", file.getPath(), "'");
}

bool holdsOnlyTrainingCheckpoint(const std::string &path) {
  return !path.empty() && hasFile(path, kManifestName) &&
         !hasFile(path, "model.safetensors") &&
         !hasFile(path, "model.safetensors.index.json");
}

static int openFolder(const std::string &path) {
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/// Also flushes the entries that lead to a new folder.
static const std::string &createFolder(const std::string &path) {
  std::error_code error;
  bool isNew = std::filesystem::create_directories(path, error);
  if (error)
    fail(SHARDRT_ERROR_SYSTEM, "cannot create the folder '", path,
         "': ", error.message());
  std::filesystem::path parent = std::filesystem::absolute(path);
  while (isNew && parent.has_relative_path()) {
    parent = parent.parent_path();
    if (int descriptor = openFolder(parent); descriptor >= 0) {
      fsync(descriptor);
      close(descriptor);
    }
  }
  return path;
}

Manifest readDraftManifest(const std::string &folder, uint64_t id) {
  // NFS may remember that the folder was absent. Creating it corrects that.
  if (!hasFile(createFolder(folder), getDraftName(id)))
    failArgument("'", folder,
                 "' is not the folder that rank 0 saves to; all processes must "
                 "name one folder, on a file system that they share");
  return Manifest(folder + "/" + getDraftName(id));
}

FolderLock::FolderLock(const std::string &path, bool isForSaving)
    : folder(openFolder(path), path) {
  Deadline deadline(std::chrono::minutes(10));
  int mode = (isForSaving ? LOCK_EX : LOCK_SH) | LOCK_NB;
  while (flock(folder.getDescriptor(), mode) != 0 && errno == EWOULDBLOCK) {
    if (deadline.isOver())
      fail(SHARDRT_ERROR_SYSTEM, "another save or load of '", path,
           "' did not finish ", deadline.describe());
    deadline.pause();
  }
}

/// Closing would not do, since a forked child may have the descriptor too.
FolderLock::~FolderLock() { flock(folder.getDescriptor(), LOCK_UN); }

PendingSave::PendingSave(const std::string &folder, const Program &program,
                         std::string_view metadata)
    : folder(folder), lock(createFolder(folder), /*isForSaving=*/true) {
  std::random_device random;
  id = uint64_t(random()) << 32 | random();
  std::string text = formatManifest(program, id, metadata);

  // Leftovers go first, since this save may need their space.
  try {
    bool isEmpty = !hasFile(folder, kManifestName) && errno == ENOENT;
    removeFiles(isEmpty ? id : Manifest(folder + "/" + kManifestName).id,
                /*removesOthers=*/true);
  } catch (const Error &) {
    // The files of a manifest that we cannot read stay until the commit.
  }
  try {
    File draft = createNewFile(folder + "/" + getDraftName(id));
    draft.append(std::as_bytes(std::span(text)));
    flushToDisk(draft);
  } catch (...) {
    removeFiles(id, /*removesOthers=*/false);
    throw;
  }
}

PendingSave::~PendingSave() {
  if (!isCommitted)
    removeFiles(id, /*removesOthers=*/false);
}

void PendingSave::commit() {
  // The files' names must be on the disk before the manifest that lists them,
  // and that before the old files go.
  flushToDisk(lock.getFolder());
  // On NFS, a rename that reports a failure may have taken effect.
  isCommitted = true;
  int descriptor = lock.getFolder().getDescriptor();
  if (renameat(descriptor, getDraftName(id).c_str(), descriptor,
               kManifestName) != 0)
    failSystem("cannot write '", folder, "/", kManifestName, "'");
  flushToDisk(lock.getFolder());
  removeFiles(id, /*removesOthers=*/true);
}

void PendingSave::removeFiles(uint64_t chosen,
                              bool removesOthers) const noexcept {
  DIR *listing = opendir(folder.c_str());
  if (!listing)
    return;
  try {
    while (const dirent *entry = readdir(listing))
      if (std::optional<uint64_t> owner = findSaveId(entry->d_name))
        if ((*owner != chosen) == removesOthers)
          unlinkat(dirfd(listing), entry->d_name, 0);
  } catch (const std::bad_alloc &) {
    // The next save removes the rest.
  }
  closedir(listing);
}

} // namespace shardc::runtime
