//===- Rendezvous.cpp - Processes that meet in a folder -------------------===//

#include "Rendezvous.h"

#include "Error.h"
#include "File.h"

#include <charconv>
#include <cstring>
#include <thread>

#include <fcntl.h>

using namespace shardc::run;
using namespace shardc::runtime;
using namespace std::chrono_literals;
using std::chrono::steady_clock;

static int readVariable(const char *name) {
  const char *text = std::getenv(name);
  if (!text)
    failArgument("a process for each rank needs ", name, " in the environment");
  const char *end = text + std::strlen(text);
  int value = 0;
  auto [rest, error] = std::from_chars(text, end, value);
  if (error != std::errc() || rest != end || value < 0)
    failArgument(name, " must be a number from 0 up, but is '", text, "'");
  return value;
}

JobPlace JobPlace::fromEnvironment() {
  JobPlace place = {readVariable("RANK"), readVariable("WORLD_SIZE"),
                    readVariable("LOCAL_RANK")};
  if (place.rank >= place.numRanks)
    failArgument("RANK is ", place.rank, ", but WORLD_SIZE is only ",
                 place.numRanks);
  return place;
}

Rendezvous::Rendezvous(std::filesystem::path path, const JobPlace &place,
                       std::chrono::milliseconds timeout)
    : folder(std::move(path)), place(place), timeout(timeout) {
  if (!std::filesystem::is_directory(folder))
    failArgument("there is no folder '", folder.string(), "' to meet in");
}

void Rendezvous::allGather(const void *own, void *all, size_t bytes) {
  ++round;
  auto deadline = steady_clock::now() + timeout;
  try {
    for (int peer = 0; peer < place.numRanks; ++peer)
      send(peer, {static_cast<const std::byte *>(own), bytes});
    for (int peer = 0; peer < place.numRanks; ++peer)
      receive(peer, {static_cast<std::byte *>(all) + peer * bytes, bytes},
              deadline);
  } catch (...) {
    std::error_code ignored;
    for (int peer = 0; peer < place.numRanks; ++peer)
      std::filesystem::remove(locate(place.rank, peer), ignored);
    throw;
  }
}

shardrt_job Rendezvous::getJob() {
  auto gather = [](void *context, const void *own, void *all,
                   size_t bytes) -> const char * {
    auto &self = *static_cast<Rendezvous *>(context);
    try {
      self.allGather(own, all, bytes);
      return nullptr;
    } catch (const std::exception &error) {
      return (self.lastProblem = error.what()).c_str();
    }
  };
  return {sizeof(shardrt_job), size_t(place.rank), size_t(place.numRanks),
          gather, this};
}

std::filesystem::path Rendezvous::locate(int from, int to) const {
  return folder / concat("round-", round, "-from-", from, "-to-", to);
}

void Rendezvous::send(int to, std::span<const std::byte> message) const {
  std::string path = locate(place.rank, to), draft = path + ".draft";
  if (std::filesystem::exists(path))
    failArgument("'", path, "' is left from another job, or two processes are ",
                 "rank ", place.rank);
  File(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
       draft)
      .append(message);
  std::filesystem::rename(draft, path);
}

void Rendezvous::receive(int from, std::span<std::byte> message,
                         steady_clock::time_point deadline) const {
  std::string path = locate(from, place.rank);
  while (!std::filesystem::exists(path)) {
    if (steady_clock::now() >= deadline)
      fail(SHARDRT_ERROR_ABORTED, "rank ", from, " did not come to '",
           folder.string(), "' within ", timeout / 1ms, " ms");
    std::this_thread::sleep_for(2ms);
  }
  File file = File::open(path);
  std::filesystem::remove(path);
  if (file.getSize() != message.size())
    failArgument("'", path, "' is from another job");
  file.read(0, message);
}
