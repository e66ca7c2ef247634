//===- Instance.cpp - A program with its ranks started --------------------===//

#include "Instance.h"

#include "CPU/CpuDevice.h"
#include "TensorType.h"

namespace shardc::runtime {

static std::vector<std::shared_ptr<Device>>
createDevices(const Program &program) {
  std::string_view target = program.getInfo().target;
  if (target != "cpu")
    fail(SHARDRT_ERROR_UNSUPPORTED, "the program is for the target '", target,
         "', which is not in this build");
  return {size_t(program.getNumRanks()), createCpuDevice(program.getSchema())};
}

Instance::Rank::Rank(const format::Program &program, const Sizes &sizes,
                     int rank, Device &device, Transport &transport)
    : context(program, rank, device, transport),
      weights(program, sizes, context) {
  int64_t scratchBytes = 0;
  for (const format::EntryPoint *entry : *program.entry_points()) {
    executors.emplace_back(program, *entry, context);
    scratchBytes = std::max(scratchBytes, executors.back().getScratchBytes());
  }
  scratch = device.allocate(scratchBytes);
}

Instance::Instance(std::shared_ptr<const Program> loaded,
                   std::string_view transportName)
    : program(std::move(loaded)), info(program->getInfo()),
      transport(createTransport(transportName, {int(info.num_ranks)})),
      devices(createDevices(*program)), ranks(info.num_ranks),
      threads(info.num_ranks, *transport) {
  for (size_t entry = 0; entry < info.num_entries; ++entry)
    signatures.emplace_back(*program, entry);
  for (size_t weight = 0; weight < info.num_weights; ++weight)
    isWeightSet.push_back(info.weights[weight]->role == SHARDRT_ROLE_STATE);

  Sizes sizes(program->getSchema());
  threads.run([&](int rank) {
    ranks[rank] = std::make_unique<Rank>(program->getSchema(), sizes, rank,
                                         *devices[rank], *transport);
  });
  for (const std::unique_ptr<Rank> &rank : ranks)
    rank->weights.share([&](int other) -> const RankWeights & {
      return ranks[other]->weights;
    });
}

void Instance::loadWeights(const std::string &path) {
  SafetensorsReader file(path);
  std::vector<std::pair<size_t, const StoredTensor *>> found;
  for (size_t weight = 0; weight < info.num_weights; ++weight) {
    const shardrt_tensor_info &expected = *info.weights[weight];
    if (expected.role != SHARDRT_ROLE_STATE || file.find(expected.name))
      found.emplace_back(weight, &file.get("weight", expected));
  }

  // If reading fails midway, no call may run on a mix of old and new.
  auto turn = takeTurn();
  for (auto [weight, stored] : found)
    isWeightSet[weight] = false;
  onEachRank([&](Rank &rank) {
    for (auto [weight, stored] : found)
      rank.weights.load(weight, file, *stored);
  });
  for (auto [weight, stored] : found)
    isWeightSet[weight] = true;
}

void Instance::setWeight(std::string_view name, const shardrt_tensor &value) {
  size_t weight = program->findWeight(name);
  checkWeight(*info.weights[weight], value);
  auto turn = takeTurn();
  onEachRank([&](Rank &rank) { rank.weights.set(weight, getData(value)); });
  isWeightSet[weight] = true;
}

void Instance::getWeight(std::string_view name, const shardrt_tensor &value) {
  size_t weight = program->findWeight(name);
  checkWeight(*info.weights[weight], value);
  auto turn = takeTurn();
  checkIsSet(weight);
  onEachRank([&](Rank &rank) { rank.weights.get(weight, getData(value)); });
}

void Instance::run(const shardrt_call &call) {
  size_t entry = program->findEntry(call.entry);
  auto turn = takeTurn();
  Signature &signature = signatures[entry];
  signature.bindInputs(call);
  signature.checkBuffers(call);
  for (size_t weight = 0; weight < info.num_weights; ++weight)
    checkIsSet(weight);

  int32_t status = 0;
  onEachRank([&](Rank &rank) {
    int32_t agreed = rank.executors[entry].run(
        call, signature.getSizes(), rank.weights, rank.scratch.get());
    if (&rank == ranks.front().get())
      status = agreed;
  });
  if (status == 0)
    return;
  const auto &failures = *program->getSchema().failures();
  if (uint32_t(status) > failures.size())
    failMalformed("a kernel set the unknown status ", status);
  fail(SHARDRT_ERROR_KERNEL, convert(failures[status - 1]));
}

TrafficMeter::Reading Instance::getTraffic(size_t rank,
                                           shardrt_collective_kind kind) {
  if (rank >= ranks.size())
    failArgument("there is no rank ", rank, " among ", ranks.size());
  if (size_t(kind) >= TrafficMeter::kNumKinds)
    failArgument("there is no collective kind ", int(kind));
  auto turn = takeTurn();
  return ranks[rank]->context.meter.read(kind);
}

std::unique_lock<std::mutex> Instance::takeTurn() {
  if (isForked())
    fail(SHARDRT_ERROR_UNSUPPORTED,
         "the instance was created before a fork; create one in this process");
  return std::unique_lock(mutex);
}

void Instance::onEachRank(FunctionRef<void(Rank &)> task) {
  threads.run([&](int rank) {
    task(*ranks[rank]);
    devices[rank]->synchronize();
  });
}

void Instance::checkIsSet(size_t weight) const {
  if (!isWeightSet[weight])
    failArgument(describe("weight", *info.weights[weight]), " must be ",
                 formatType(*info.weights[weight]),
                 ", but has been neither loaded nor set");
}

} // namespace shardc::runtime
