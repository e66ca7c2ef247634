//===- LoadPlan.cpp - Matches a checkpoint to a program -------------------===//

#include "Checkpoint/LoadPlan.h"

#include "Base/Checksum.h"
#include "Base/TensorType.h"

#include <filesystem>
#include <set>

namespace fs = std::filesystem;

namespace shardc::runtime {

static std::vector<std::string_view> listNames(const format::Tensor &weight) {
  std::vector<std::string_view> names = {convert(weight.name())};
  if (weight.aliases())
    for (const flatbuffers::String *alias : *weight.aliases())
      names.push_back(convert(alias));
  return names;
}

LoadPlan::LoadPlan(const Program &program, const std::string &path,
                   const std::vector<bool> &isSet)
    : program(program), rules(program.getSchema()), checkpoint(path) {
  bool isFolder = fs::is_directory(path);
  if (isFolder)
    rules.checkSettings(path);
  checkSavedTogether();
  const SafetensorsReader *file = checkpoint.getOnlyFile();
  bool isSaved = file && !file->getProgramId().empty();
  if (isFolder && !isSaved && fs::exists(fs::path(path) / "config.json"))
    for (const std::string &name : rules.addedWeights)
      rules.optionalWeights[name];
  for (size_t weight = 0; weight < isSet.size(); ++weight)
    match(weight, isSet[weight], isFolder && !isSaved);
  if (rules.isModel)
    checkUnusedTensors();
}

/// Any program may be given the weights that another has saved. Only those that
/// lie beside its own file must be its own.
void LoadPlan::checkSavedTogether() const {
  const SafetensorsReader *file = checkpoint.getOnlyFile();
  if (!file)
    return;
  // Release 0.1 named no program in its weights.
  bool isAnothers = file->getProgramId().empty()
                        ? file->isSignless() && rules.statesId
                        : file->getProgramId() != rules.programId;
  if (!isAnothers)
    return;
  fs::path beside = fs::path(file->getPath()).replace_extension(".shard");
  Program::Fingerprint header;
  if (!fs::is_regular_file(beside) || fs::file_size(beside) < header.size())
    return;
  File::open(beside).read(0, std::as_writable_bytes(std::span(header)));
  if (header == program.getFingerprint())
    fail(SHARDRT_ERROR_INVALID_FILE, "'", file->getPath(),
         "' was saved with another program than '", beside.string(),
         "', so one of them is left from an earlier or an interrupted save; "
         "save again, or if these are the weights to use, rename their file "
         "and name it as the weights");
}

void LoadPlan::match(size_t weight, bool isSet, bool isFromTransformers) {
  const shardrt_tensor_info &expected = *program.getInfo().weights[weight];
  auto optional = rules.optionalWeights.find(expected.name);
  bool isOptional = optional != rules.optionalWeights.end();
  bool hasValue =
      isOptional &&
      (isSet ||
       std::ssize(optional->second) ==
           countBytes(expected.dtype, {expected.max_shape, expected.num_dims}));

  auto find = [&](std::string_view name) {
    std::optional<StoredWeight> stored = checkpoint.find(name, expected);
    auto rule = rules.assemblies.find(name);
    if (stored || rule == rules.assemblies.end())
      return stored;
    return checkpoint.assemble(rule->second, expected);
  };
  std::vector<StoredWeight> found;
  if (!hasValue || !isFromTransformers || !rules.ignores(expected.name))
    for (std::string_view name :
         listNames(*program.getSchema().weights()->Get(weight)))
      if (found.empty() || rules.isModel)
        if (auto stored = find(name))
          found.push_back(*stored);

  if (!found.empty())
    items.push_back({weight, found.front(), {found.begin() + 1, found.end()}});
  else if (hasValue && !isSet)
    defaults.push_back({weight, optional->second.data()});
  else if (!hasValue && expected.role != SHARDRT_ROLE_STATE)
    failArgument(
        describe("weight", expected), " must be ", formatType(expected),
        ", but is missing from '", checkpoint.getPath(), "', which has ",
        summarizeNames(checkpoint.getLocations()),
        isOptional ? "; set it first, since checkpoints leave it out" : "");
}

//===----------------------------------------------------------------------===//
// Tensors that no weight takes
//===----------------------------------------------------------------------===//

/// "a.b." of "a.b.weight".
static std::string_view getModule(std::string_view name) {
  return name.substr(0, name.rfind('.') + 1);
}

/// What comes before a layer's number: "h." of "h.3.bias", "fc" of "fc2.bias".
static std::optional<std::string_view> getLayerList(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  for (size_t start = name.find_first_of(kDigits); start != name.npos;) {
    size_t end = name.find_first_not_of(kDigits, start);
    if (end == name.npos || name[end] == '.')
      return name.substr(0, start);
    start = name.find_first_of(kDigits, end);
  }
  return std::nullopt;
}

/// Tables that older releases of transformers saved, and newer ones compute.
static bool isComputedTable(std::string_view name) {
  constexpr std::string_view kNames[] = {
      "causal_mask",  "cos_cached", "inv_freq",       "masked_bias",
      "position_ids", "sin_cached", "token_type_ids", "_extra_state"};
  return std::ranges::count(kNames, name.substr(getModule(name).size())) > 0;
}

/// A further layer, or more in a layer that the program has, would change what
/// the model computes. Another head or an optimizer's state would not.
void LoadPlan::checkUnusedTensors() const {
  std::set<std::string_view> names, modules, layerLists;
  for (const format::Tensor *weight : *program.getSchema().weights()) {
    if (weight->role() == format::TensorRole::State) {
      names.insert(convert(weight->name()));
      continue;
    }
    for (std::string_view name : listNames(*weight)) {
      names.insert(name);
      modules.insert(getModule(name));
      if (std::optional<std::string_view> list = getLayerList(name))
        layerLists.insert(*list);
    }
  }

  for (const Item &item : items)
    for (StoredTensor::Source source : item.stored.getTensor().sources)
      names.insert(source.tensor->name);

  std::map<std::string_view, bool> unused;
  for (const auto &[name, file] : checkpoint.getLocations()) {
    if (names.contains(name) || isComputedTable(name))
      continue;
    std::string_view module = getModule(name);
    std::optional<std::string_view> list = getLayerList(name);
    bool isInModule =
        modules.contains(module) && (!module.empty() || name == "bias");
    // GPT-2 and its relatives call their causal mask a bias.
    bool isMask =
        name.ends_with("attn.bias") || name.ends_with("attention.bias");
    bool isInLayer = list && layerLists.contains(*list) && !isMask;
    if ((isInModule || isInLayer) && !rules.ignores(name))
      unused[name] = true;
  }
  if (!unused.empty())
    failArgument("'", checkpoint.getPath(),
                 "' is of another model than the program, which does not use ",
                 summarizeNames(unused),
                 "; compile the model that the checkpoint is of");
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

static uint64_t hash(std::initializer_list<uint64_t> numbers) {
  return computeChecksum(numbers.begin(), numbers.size() * sizeof(uint64_t),
                         /*firstIndex=*/0);
}

uint64_t LoadPlan::getFileIdentity() const {
  uint64_t identity = 0;
  for (const Item &item : items)
    identity = hash({identity, item.stored.getFile().getIdentity(),
                     item.stored.getTensor().offset});
  return identity;
}

void LoadPlan::forEachChunk(
    size_t share, size_t count,
    FunctionRef<void(const Item &, int64_t, int64_t)> visit) const {
  constexpr int64_t kChunkBytes = 256 << 10;
  size_t chunk = 0;
  for (const Item &item : items) {
    int64_t bytes = item.stored.getBytes();
    for (int64_t offset = 0; offset < bytes; offset += kChunkBytes)
      if (chunk++ % count == share)
        visit(item, offset, std::min(kChunkBytes, bytes - offset));
  }
}

void LoadPlan::checkValues(size_t share, size_t count) const {
  std::vector<std::byte> first, second;
  forEachChunk(share, count, [&](const Item &item, int64_t at, int64_t bytes) {
    item.stored.checkNoOverflow(at, bytes);
    for (const StoredWeight &tied : item.tied) {
      first.resize(bytes);
      second.resize(bytes);
      item.stored.read(at, first);
      tied.read(at, second);
      if (first != second)
        failArgument("'", checkpoint.getPath(), "' has different values for '",
                     item.stored.getTensor().name, "' and '",
                     tied.getTensor().name,
                     "', which are one tied weight in the program; compile the "
                     "model from this checkpoint, or with the two untied");
    }
  });
}

uint64_t LoadPlan::hashValues(size_t share, size_t count) const {
  uint64_t sum = 0;
  std::vector<std::byte> values;
  forEachChunk(share, count, [&](const Item &item, int64_t at, int64_t bytes) {
    values.resize(bytes);
    item.stored.read(at, values);
    sum += mixWord(computeChecksum(values.data(), bytes, at), item.weight);
  });
  return sum;
}

} // namespace shardc::runtime
