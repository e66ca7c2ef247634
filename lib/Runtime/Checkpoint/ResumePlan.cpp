//===- ResumePlan.cpp - Matches a training checkpoint to a program --------===//

#include "Checkpoint/ResumePlan.h"

#include "Base/TensorType.h"

#include <unistd.h>

namespace shardc::runtime {

/// Only a program with random ops has this state, and a run may resume with
/// dropout switched on or off.
static constexpr std::string_view kRandomKey = "shardc.random_key";

static std::string findManifest(const std::string &folder) {
  std::string path = folder + "/" + kManifestName;
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT)
    fail(SHARDRT_ERROR_INVALID_FILE, "the folder '", folder,
         "' holds no checkpoint: it has no ", kManifestName,
         ". No save to it has finished; for a Hugging Face folder, use "
         "load_weights");
  return path;
}

ResumePlan::ResumePlan(const Program &program, const std::string &folder)
    : program(program), folder(folder), lock(folder, /*isForSaving=*/false),
      manifest(findManifest(folder)), rules(program.getSchema()),
      files(manifest.numFiles) {}

void ResumePlan::match(bool isForState, const std::vector<bool> &isSet) {
  auto refuse = [&](const std::string &reason) {
    failArgument("the checkpoint in '", folder, "' ",
                 isForState ? "has the state of another optimizer or of other "
                              "trained weights: "
                            : "is of another model: ",
                 reason);
  };
  std::map<std::string, size_t> unused;
  for (size_t i = 0; i < manifest.weights.size(); ++i)
    if (manifest.weights[i].isState == isForState)
      unused.try_emplace(std::string(manifest.weights[i].name), int(i));

  for (size_t weight = 0; weight < isSet.size(); ++weight) {
    const shardrt_tensor_info &info = *program.getInfo().weights[weight];
    if ((info.role == SHARDRT_ROLE_STATE) != isForState)
      continue;
    const Manifest::Weight *stored = nullptr;
    if (auto found = unused.find(info.name); found != unused.end()) {
      stored = &manifest.weights[found->second];
      unused.erase(found);
    }
    std::span shape(info.max_shape, info.num_dims);
    if (rules.isConstant(info.name)) {
      auto value = rules.optionalWeights.find(info.name);
      if (isSet[weight])
        continue;
      if (value != rules.optionalWeights.end() &&
          std::ssize(value->second) == countBytes(info.dtype, shape)) {
        items.push_back({weight, nullptr, value->second.data()});
        continue;
      }
    }
    if (!stored && info.name == kRandomKey)
      continue;
    if (!stored)
      refuse(concat("it lacks '", info.name, "'"));
    else if (stored->dtype != info.dtype ||
             !std::ranges::equal(stored->shape, shape))
      refuse(concat("it has '", info.name, "' as ",
                    formatType(getName(stored->dtype), stored->shape),
                    ", and the program as ", formatType(info)));
    items.push_back({weight, stored, nullptr});
  }
  for (const auto &[name, index] : unused)
    if (!manifest.weights[index].isConstant && name != kRandomKey)
      refuse(concat("it has '", name, "', which the program lacks"));
}

const RankFileReader &ResumePlan::open(int64_t file) {
  if (!files[file])
    files[file] = std::make_unique<RankFileReader>(folder, manifest, file);
  return *files[file];
}

/// The shares are consecutive, so that each touches few files. On the mesh that
/// saved them, a rank checks the file that it is about to load.
void ResumePlan::check(size_t share, size_t count, bool readsData) {
  // A file is `count` units long, and a share as many as there are files.
  size_t begin = share * files.size(), end = begin + files.size();
  for (size_t file = begin / count; file * count < end; ++file) {
    const RankFileReader &reader = open(file);
    size_t start = file * count;
    if (readsData)
      reader.checkData(std::max(begin, start) - start,
                       std::min(end - start, count), count);
  }
}

std::vector<StoredPart> ResumePlan::findParts(const Item &item,
                                              const Region &region) {
  std::vector<StoredPart> parts;
  shardrt_tensor_info expected = *program.getInfo().weights[item.weight];
  for (const Manifest::Part &part : manifest.layouts[item.stored->layout]) {
    Region stored = part.getRegion(expected.dtype);
    if (countOverlapBytes(stored, region) == 0)
      continue;
    expected.num_dims = part.extents.size();
    expected.min_shape = expected.max_shape = part.extents.data();
    const RankFileReader &file = open(part.file);
    parts.push_back({stored, {file, file.get("part", expected), expected}});
  }
  return parts;
}

} // namespace shardc::runtime
