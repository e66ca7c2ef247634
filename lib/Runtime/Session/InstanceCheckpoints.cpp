//===- InstanceCheckpoints.cpp - Saves and loads training checkpoints -----===//
//
// In a job, each stage ends in a vote, so that what fails on one process fails
// on all, and leaves them in step.
//
//===----------------------------------------------------------------------===//

#include "Session/Instance.h"

#include "Checkpoint/ResumePlan.h"
#include "Session/Residuals.h"

namespace shardc::runtime {

/// Returns what has kept the file from being written. The rank goes on after
/// such a failure, since the others need it to combine partial weights.
static std::exception_ptr writeRankFile(const std::string &folder,
                                        const Manifest &manifest,
                                        const Program &program, int rank,
                                        RankWeights &weights) {
  std::exception_ptr failure;
  auto attempt = [&](FunctionRef<void()> write) {
    try {
      if (!failure)
        write();
    } catch (const std::exception &) {
      failure = std::current_exception();
    }
  };
  std::optional<RankFileWriter> writer;
  attempt([&] { writer.emplace(folder, manifest, rank); });
  for (const Manifest::Weight &weight : manifest.weights) {
    bool isOwn = std::ranges::count(manifest.layouts[weight.layout], rank,
                                    &Manifest::Part::file) > 0;
    weights.readPart(program.findWeight(weight.name), isOwn && !failure,
                     [&](std::span<const std::byte> bytes) {
                       attempt([&] { writer->append(bytes); });
                     });
  }
  attempt([&] { writer->finish(); });
  return failure;
}

void Instance::saveCheckpoint(const std::string &folder,
                              std::string_view metadata) {
  auto lock = acquireLock();
  ConsistencyCheck::Digest digest("save_checkpoint");
  auto describe = [&] { return concat("save a checkpoint to '", folder, "'"); };
  auto runStage = [&](FunctionRef<void()> stage) {
    checkOrRefuse(stage);
    agreeOn(digest, describe);
  };
  runStage([&] {
    for (size_t weight = 0; weight < info.num_weights; ++weight)
      checkIsSet(weight);
  });

  std::optional<PendingSave> save;
  if (local.first == 0)
    checkOrRefuse([&] { save.emplace(folder, *program, metadata); });
  uint64_t id = save ? save->getId() : 0;
  agreeOn(digest, describe, {int64_t(id)});
  if (!save)
    id = ranks.front()->agreement->getValues(0)[0];

  std::optional<Manifest> manifest;
  runStage([&] { manifest.emplace(readDraftManifest(folder, id)); });
  std::exception_ptr failure;
  std::mutex failureMutex;
  onEachRank([&](int index) {
    if (std::exception_ptr own =
            writeRankFile(folder, *manifest, *program, local.first + index,
                          ranks[index]->weights)) {
      std::lock_guard guard(failureMutex);
      failure = own;
    }
  });
  runStage([&] {
    if (failure)
      std::rethrow_exception(failure);
  });
  runStage([&] {
    if (save)
      save->commit();
  });
}

void Instance::loadCheckpoint(const std::string &folder,
                              FunctionRef<void(const char *)> checkMetadata) {
  auto lock = acquireLock();
  resumeLocked(folder, /*takesState=*/true, checkMetadata);
}

void Instance::resumeLocked(const std::string &folder, bool takesState,
                            FunctionRef<void(const char *)> checkMetadata) {
  ConsistencyCheck::Digest digest(takesState ? "load_checkpoint"
                                             : "load_checkpoint_weights");
  std::string saveName;
  auto describe = [&] {
    return concat("load the checkpoint in '", folder, "'", saveName);
  };
  agreeOn(digest, describe);

  std::optional<ResumePlan> plan;
  int64_t identity = 0;
  checkOrRefuse([&] {
    plan.emplace(*program, folder);
    plan->match(/*isForState=*/false, isWeightSet);
    checkMetadata(plan->getManifest().metadata.c_str());
    if (takesState)
      plan->match(/*isForState=*/true, isWeightSet);
    identity = plan->getFileIdentity();
  });
  digest.add(plan->getManifest().id);
  saveName = concat(" (save ", formatSaveId(plan->getManifest().id), ")");
  agreeOn(digest, describe, {identity});

  // The ranks that see the very same files divide the checking.
  size_t firstShare = 0, numShares = local.count;
  if (ranks.front()->agreement)
    std::tie(firstShare, numShares) = findShareOfFiles(identity);
  auto findParts = [&](const ResumePlan::Item &item, int index) {
    return plan->findParts(item, ranks[index]->weights.getRegion(item.weight));
  };
  checkOrRefuse([&] {
    for (int index = 0; index < local.count; ++index) {
      plan->check(firstShare + index, numShares, /*readsData=*/false);
      for (const ResumePlan::Item &item : plan->getItems())
        if (item.stored)
          findParts(item, index);
    }
    auto checkData = [&](int index) {
      plan->check(firstShare + index, numShares, /*readsData=*/true);
    };
    // In a job, a failure within `onEachRank` would cut the others off.
    ranks.front()->agreement ? checkData(0) : onEachRank(checkData);
  });
  agreeOn(digest, describe);

  ++revision;
  // If reading fails midway, no call may run on a mix of old and new.
  for (const ResumePlan::Item &item : plan->getItems())
    isWeightSet[item.weight] = false;
  onEachRank([&](int index) {
    RankWeights &weights = ranks[index]->weights;
    for (const ResumePlan::Item &item : plan->getItems()) {
      if (!takesState)
        clearResidual(*program, item.weight, weights,
                      ranks[index]->context.device);
      if (item.stored)
        weights.load(item.weight, findParts(item, index));
      else
        weights.set(item.weight, item.defaultValue);
    }
  });
  for (const ResumePlan::Item &item : plan->getItems())
    isWeightSet[item.weight] = true;
}

} // namespace shardc::runtime
