//===- InstanceWeights.cpp - Loads, sets and gets weights -----------------===//
//
// In a job, the weights are rank 0's. Each process cuts its part from its own
// copy if a hash shows that all copies are equal. Otherwise rank 0 sends them.
//
//===----------------------------------------------------------------------===//

#include "Session/Instance.h"

#include "Base/Checksum.h"
#include "Base/TensorType.h"
#include "Checkpoint/CheckpointFolder.h"
#include "Checkpoint/LoadPlan.h"
#include "Checkpoint/RowConverter.h"
#include "Session/Residuals.h"

namespace shardc::runtime {

void Instance::loadWeights(const std::string &path) {
  auto lock = acquireLock();
  if (holdsOnlyTrainingCheckpoint(path))
    return resumeLocked(path, /*takesState=*/false, [](const char *) {});
  std::optional<LoadPlan> plan;
  checkOrRefuse([&] { plan.emplace(*program, path, isWeightSet); });
  bool isSameEverywhere = true;
  if (ranks.front()->agreement)
    isSameEverywhere = checkAndCompareValues(*plan, path);
  else
    onEachRank([&](int index) { plan->checkValues(index, local.count); });

  ++revision;
  // If reading fails midway, no call may run on a mix of old and new.
  for (const LoadPlan::Item &item : plan->getItems())
    isWeightSet[item.weight] = false;
  onEachRank([&](int index) {
    RankWeights &weights = ranks[index]->weights;
    // These go first, since the file may have residuals of its own.
    for (const LoadPlan::Item &item : plan->getItems())
      clearResidual(*program, item.weight, weights,
                    ranks[index]->context.device);
    for (const LoadPlan::Item &item : plan->getItems()) {
      if (isSameEverywhere)
        weights.load(item.weight, item.stored);
      else
        weights.loadFromFirstRank(item.weight, item.stored);
    }
    for (const LoadPlan::Default &value : plan->getDefaults())
      weights.set(value.weight, value.data);
  });
  for (const LoadPlan::Item &item : plan->getItems())
    isWeightSet[item.weight] = true;
  for (const LoadPlan::Default &value : plan->getDefaults())
    isWeightSet[value.weight] = true;
}

/// The processes that have opened the very same files divide the work. If all
/// have, as on one host or on a shared file system, nothing is hashed.
bool Instance::checkAndCompareValues(const LoadPlan &plan,
                                     const std::string &path) {
  ConsistencyCheck::Digest digest("load_weights");
  for (const LoadPlan::Item &item : plan.getItems())
    digest.add(item.weight);
  auto describe = [&] {
    return concat("load ", plan.getItems().size(), " weights from '", path,
                  "'");
  };
  const ConsistencyCheck &agreement = *ranks.front()->agreement;
  int64_t files = plan.getFileIdentity();
  agreeOn(digest, describe, {files});

  auto [share, count] = findShareOfFiles(files);
  int64_t hash = 0;
  checkOrRefuse([&] {
    plan.checkValues(share, count);
    if (count < info.num_ranks)
      hash = plan.hashValues(share, count);
  });
  agreeOn(digest, describe, {files, hash});

  std::map<int64_t, uint64_t> hashes;
  for (int rank = 0; rank < program->getNumRanks(); ++rank)
    hashes[agreement.getValues(rank)[0]] += agreement.getValues(rank)[1];
  return std::ranges::all_of(hashes, [&](const auto &entry) {
    return entry.second == hashes.begin()->second;
  });
}

std::pair<size_t, size_t> Instance::findShareOfFiles(int64_t identity) const {
  size_t share = 0, count = 0;
  for (int rank = 0; rank < program->getNumRanks(); ++rank) {
    if (ranks.front()->agreement->getValues(rank)[0] == identity) {
      share += rank < local.first;
      ++count;
    }
  }
  return {share, count};
}

/// The groups of `weight`, from a tensor of floats in host memory.
static std::vector<std::byte> quantize(const shardrt_tensor_info &weight,
                                       const shardrt_tensor &value) {
  std::vector<int64_t> shape = getFloatShape(weight);
  shardrt_tensor_info floats = weight;
  floats.dtype = value.dtype;
  floats.num_dims = shape.size();
  floats.min_shape = floats.max_shape = shape.data();
  checkWeight(floats, value);

  StoredTensor tensor;
  tensor.dtype = value.dtype;
  tensor.shape = shape;
  auto read = [&](uint64_t offset, std::span<std::byte> bytes) {
    std::copy_n(getData(value) + offset, bytes.size(), bytes.begin());
  };
  RowConverter converter(tensor, weight, read);
  std::vector<std::byte> groups(
      countBytes(weight.dtype, {weight.max_shape, weight.num_dims}));
  constexpr int64_t kChunkBytes = 64 << 10;
  for (int64_t at = 0; at < std::ssize(groups); at += kChunkBytes)
    if (float large = converter.findOverflow(
            at, std::min(kChunkBytes, std::ssize(groups) - at)))
      failArgument(describe("weight", weight), " is given the value ",
                   std::to_string(large), ", which is too large to quantize");
  converter.read(0, groups);
  return groups;
}

void Instance::setWeight(std::string_view name, const shardrt_tensor &given) {
  auto lock = acquireLock();
  shardrt_tensor value = given;
  std::vector<std::byte> groups;
  checkOrRefuse([&] {
    const shardrt_tensor_info &weight =
        *info.weights[program->findWeight(name)];
    if (!weight.quantization || !isConvertible(given.dtype))
      return;
    if (given.data && !devices->isOnHost(getData(given)))
      failArgument(describe("weight", weight),
                   " is quantized, so its floats must be in host memory");
    groups = quantize(weight, given);
    value.dtype = weight.dtype;
    value.num_dims = weight.num_dims;
    value.shape = weight.max_shape;
    value.data = groups.data();
  });
  size_t weight = admitWeight(name, value);
  bool isSameEverywhere =
      !ranks.front()->agreement || compareValues(weight, value);
  ++revision;
  isWeightSet[weight] = false;
  onEachRank([&](int index) {
    clearResidual(*program, weight, ranks[index]->weights,
                  ranks[index]->context.device);
    if (isSameEverywhere)
      ranks[index]->weights.set(weight, getData(value));
    else
      ranks[index]->weights.setFromFirstRank(weight, getData(value));
  });
  isWeightSet[weight] = true;
}

/// A tensor on a GPU counts as different, since sending it is faster than
/// bringing it to the host for a hash.
bool Instance::compareValues(size_t weight, const shardrt_tensor &value) {
  int64_t bytes = countBytes(value.dtype, getShape(value));
  bool isOnHost = bytes == 0 || devices->isOnHost(getData(value));
  ConsistencyCheck::Values own = {isOnHost};
  if (isOnHost)
    own[1] = computeChecksum(value.data, bytes, /*firstIndex=*/0);
  ConsistencyCheck::Digest digest("set_weight");
  digest.add(weight);
  agreeOn(
      digest,
      [&] {
        return concat("set the weight '", info.weights[weight]->name, "'");
      },
      own);
  for (int rank = 0; rank < program->getNumRanks(); ++rank)
    if (ranks.front()->agreement->getValues(rank) != own)
      return false;
  return isOnHost;
}

void Instance::getWeight(std::string_view name, const shardrt_tensor &value) {
  auto lock = acquireLock();
  size_t weight = admitWeight(name, value);
  checkOrRefuse([&] { checkIsSet(weight); });
  ConsistencyCheck::Digest digest("get_weight");
  digest.add(weight);
  agreeOn(digest, [&] { return concat("get the weight '", name, "'"); });
  onEachRank(
      [&](int index) { ranks[index]->weights.get(weight, getData(value)); });
}

size_t Instance::admitWeight(std::string_view name,
                             const shardrt_tensor &value) {
  size_t weight;
  checkOrRefuse([&] {
    weight = program->findWeight(name);
    checkWeight(*info.weights[weight], value);
    devices->admit({{"weight", info.weights + weight, {&value, 1}}},
                   /*stream=*/nullptr);
  });
  return weight;
}

void Instance::checkIsSet(size_t weight) const {
  if (!isWeightSet[weight])
    failArgument(describe("weight", *info.weights[weight]), " must be ",
                 formatType(*info.weights[weight]),
                 ", but has been neither loaded nor set");
}

} // namespace shardc::runtime
