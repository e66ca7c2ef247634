//===- Checkpoint.cpp - The files that hold a model's weights -------------===//

#include "Checkpoint/Checkpoint.h"

#include "Base/TensorType.h"
#include "Checkpoint/JsonFile.h"
#include "Checkpoint/RowConverter.h"

#include <filesystem>
#include <set>

namespace fs = std::filesystem;
using nlohmann::json;

namespace shardc::runtime {

/// A name in a downloaded file may not lead out of its folder.
static const std::string *getFileName(const json &entry) {
  const auto *name = entry.get_ptr<const std::string *>();
  bool isInFolder =
      name && !name->empty() && *name != "." && *name != ".." &&
      name->find_first_of(std::string_view("/\0", 2)) == std::string::npos;
  return isInFolder ? name : nullptr;
}

static bool isListed(const fs::path &path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// Chooses among a folder's files in the order that transformers does.
static std::string findMainFile(const fs::path &path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored))
    return path;
  if (isListed(path / "adapter_config.json"))
    fail(SHARDRT_ERROR_UNSUPPORTED, "the folder '", path.string(),
         "' has an adapter (adapter_config.json), which is not supported; "
         "save the model again after peft's merge_and_unload(), or name the "
         "safetensors file or its index to load the weights without it");
  if (isListed(path / "config.json")) {
    json config = readJsonObject(path / "config.json", "configuration");
    if (const json &named = config["transformers_weights"]; !named.is_null()) {
      if (const std::string *name = getFileName(named))
        return path / *name;
      fail(SHARDRT_ERROR_INVALID_FILE, "the folder '", path.string(),
           "' has a config.json whose transformers_weights does not name a "
           "file in it");
    }
  }
  for (const char *name : {"model.safetensors", "model.safetensors.index.json"})
    if (isListed(path / name))
      return path / name;
  fail(SHARDRT_ERROR_INVALID_FILE, "the folder '", path.string(),
       "' has neither model.safetensors nor model.safetensors.index.json");
}

template <typename... Parts>
[[noreturn]] static void refuseIndex(const std::string &path,
                                     const Parts &...parts) {
  fail(SHARDRT_ERROR_INVALID_FILE, "'", path,
       "' is not a valid safetensors index: ", parts...);
}

Checkpoint::Checkpoint(const std::string &path) : path(findMainFile(path)) {
  if (this->path.ends_with(".json")) {
    readIndex();
  } else if (isGguf(this->path)) {
    ggufFiles = openGgufFiles(this->path);
    for (const GgufReader &file : ggufFiles)
      addTensorsOf(file.getPath());
  } else {
    addTensorsOf(this->path);
  }
}

void Checkpoint::readIndex() {
  json index = readJsonObject(path, "safetensors index");
  auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object())
    refuseIndex(path, "it has no weight_map");

  std::set<std::string> shards;
  for (const auto &[name, entry] : map->items()) {
    const std::string *fileName = getFileName(entry);
    if (!fileName)
      refuseIndex(path, "for tensor '", name,
                  "' it does not name a file in its own folder");
    shards.insert(locations[name] = fs::path(path).replace_filename(*fileName));
  }
  // transformers also loads what a shard has and the index omits. A shard that
  // is absent only matters if a weight is in it.
  for (const std::string &shard : shards)
    if (isListed(shard))
      addTensorsOf(shard);
}

void Checkpoint::addTensorsOf(const std::string &file) {
  for (const auto &[name, tensor] : open(file).getTensors())
    locations.try_emplace(name, file);
}

const TensorFile &Checkpoint::open(const std::string &file) {
  for (const GgufReader &reader : ggufFiles)
    if (reader.getPath() == file)
      return reader;
  return files.try_emplace(file, file).first->second;
}

const SafetensorsReader *Checkpoint::getOnlyFile() const {
  auto found = files.find(path);
  return found == files.end() ? nullptr : &found->second;
}

std::optional<StoredTensor::Source> Checkpoint::locate(std::string_view name) {
  auto location = locations.find(name);
  if (location == locations.end())
    return std::nullopt;
  const TensorFile &file = open(location->second);
  const StoredTensor *tensor = file.find(name);
  if (!tensor)
    refuseIndex(path, "tensor '", name, "' is not in '", file.getPath(), "'");
  return {{&file, tensor}};
}

std::optional<StoredWeight>
Checkpoint::find(std::string_view name, const shardrt_tensor_info &expected) {
  std::optional<StoredTensor::Source> found = locate(name);
  if (!found)
    return std::nullopt;
  return StoredWeight(*found->file, *found->tensor, expected);
}

std::optional<StoredWeight>
Checkpoint::assemble(const CheckpointRules::Assembly &rule,
                     const shardrt_tensor_info &expected) {
  std::vector<std::string> names = rule.listSources();
  std::optional<StoredTensor::Source> first = locate(names.front());
  if (!first)
    return std::nullopt;
  StoredTensor &whole = assembled.emplace_back(*first->tensor);
  for (const std::string &name : names) {
    std::optional<StoredTensor::Source> source = locate(name);
    if (!source)
      failArgument(describe("weight", expected), " needs the tensor '", name,
                   "', which is missing from '", path, "'");
    if (const StoredTensor &tensor = *source->tensor;
        tensor.shape != rule.shape || tensor.dtypeName != whole.dtypeName)
      failArgument(describe("weight", expected), " needs the tensor '", name,
                   "' to be ", formatType(whole.dtypeName, rule.shape),
                   ", but it is ", formatType(tensor.dtypeName, tensor.shape),
                   " in '", source->file->getPath(), "'");
    whole.sources.push_back(*source);
  }
  whole.shape = getFloatShape(expected);
  StoredWeight weight(*first->file, whole, expected);
  // A weight that has a dtype at all has passed that check.
  shardrt_dtype dtype = whole.dtype.value_or(SHARDRT_F32);
  whole.offset = rule.start * getElementBytes(dtype);
  whole.bytes = countBytes(dtype, whole.shape);
  if (whole.offset + whole.bytes > names.size() * first->tensor->bytes)
    failMalformed("its metadata assembles '", expected.name,
                  "' from too few elements");
  return weight;
}

} // namespace shardc::runtime
