//===- Board.cpp - What the ranks of a communicator share -----------------===//

#include "StandIns/Nccl/Board.h"

#include <cstring>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

namespace shardc::standin::nccl {

static constexpr std::string_view kFolderPrefix = "nccl-stand-in-";

static void checkSystem(bool isOk, const std::string &what) {
  if (!isOk)
    throw Failure{ncclSystemError, what + ": " + std::strerror(errno)};
}

static int openFile(const std::filesystem::path &path, int flags = 0) {
  int file = open(path.c_str(), O_RDWR | O_CLOEXEC | flags, 0600);
  checkSystem(file >= 0, "cannot open " + path.string());
  return file;
}

ncclUniqueId Board::createId() {
  ncclUniqueId id = {};
  std::filesystem::path folder =
      std::filesystem::temp_directory_path() / kFolderPrefix;
  (folder.string() + "XXXXXX").copy(id.internal, sizeof(id.internal) - 1);
  checkSystem(mkdtemp(id.internal), "cannot create " + folder.string());
  int file = openFile(std::filesystem::path(id.internal) / "board", O_CREAT);
  checkSystem(ftruncate(file, sizeof(Shared)) == 0, "cannot size the board");
  close(file);
  return id;
}

Board::Board(const ncclUniqueId &id, int rank, int numRanks)
    : folder(std::string(id.internal, strnlen(id.internal, sizeof(id)))),
      ownRank(rank) {
  if (!folder.filename().string().starts_with(kFolderPrefix))
    failViolation("the id does not come from ncclGetUniqueId");
  file = openFile(folder / "board");
  for (int peer = 0; peer < numRanks; ++peer)
    outboxes.push_back(openFile(folder / std::to_string(peer), O_CREAT));
  // A rank shows that it is there by holding a lock on its outbox.
  if (flock(outboxes[rank], LOCK_EX | LOCK_NB) != 0)
    failViolation("two members claim rank " + std::to_string(rank));
  void *mapping = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                       MAP_SHARED, file, 0);
  checkSystem(mapping != MAP_FAILED, "cannot map the board");
  shared = static_cast<Shared *>(mapping);
}

Board::~Board() {
  munmap(shared, sizeof(Shared));
  close(file);
  for (int outbox : outboxes)
    close(outbox);
}

void Board::lock() {
  while (flock(file, LOCK_EX) != 0 && errno == EINTR)
    ;
}

void Board::unlock() { flock(file, LOCK_UN); }

void Board::writeOutbox(size_t offset, std::span<const std::byte> payload) {
  checkSystem(pwrite(outboxes[ownRank], payload.data(), payload.size(),
                     offset) == std::ssize(payload),
              "cannot write a message");
}

void Board::readOutbox(int rank, size_t offset, std::span<std::byte> payload) {
  checkSystem(pread(outboxes[rank], payload.data(), payload.size(), offset) ==
                  std::ssize(payload),
              "cannot read a message");
}

bool Board::isGone(int rank) {
  if (rank == ownRank || flock(outboxes[rank], LOCK_SH | LOCK_NB) != 0)
    return false;
  flock(outboxes[rank], LOCK_UN);
  return true;
}

void Board::leave() { flock(outboxes[ownRank], LOCK_UN); }

void Board::removeFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

} // namespace shardc::standin::nccl
