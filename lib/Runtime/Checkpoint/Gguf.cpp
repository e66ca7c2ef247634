//===- Gguf.cpp - Reading GGUF files --------------------------------------===//

#include "Checkpoint/Gguf.h"

#include "Base/TensorType.h"
#include "Checkpoint/GgufBlocks.h"

#include <algorithm>
#include <cstring>
#include <set>

#include <nlohmann/json.hpp>

namespace shardc::runtime {

static constexpr std::string_view kGgufMagic = "GGUF";
static constexpr std::string_view kRopeFactorsName = "rope_freqs.weight";

template <typename... Parts>
[[noreturn]] static void refuseGguf(const std::string &path,
                                    const Parts &...parts) {
  fail(SHARDRT_ERROR_INVALID_FILE, "'", path,
       "' is not a valid GGUF file: ", parts...);
}

static std::string getTypeName(uint32_t number) {
  static constexpr char kNames[][12] = {
      "F32",        "F16",        "Q4_0",       "Q4_1",     "Q4_2",    "Q4_3",
      "Q5_0",       "Q5_1",       "Q8_0",       "Q8_1",     "Q2_K",    "Q3_K",
      "Q4_K",       "Q5_K",       "Q6_K",       "Q8_K",     "IQ2_XXS", "IQ2_XS",
      "IQ3_XXS",    "IQ1_S",      "IQ4_NL",     "IQ3_S",    "IQ2_S",   "IQ4_XS",
      "I8",         "I16",        "I32",        "I64",      "F64",     "IQ1_M",
      "BF16",       "Q4_0_4_4",   "Q4_0_4_8",   "Q4_0_8_8", "TQ1_0",   "TQ2_0",
      "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",    "NVFP4",   "Q1_0"};
  return number < std::size(kNames) ? kNames[number]
                                    : concat("number ", number);
}

//===----------------------------------------------------------------------===//
// The header
//===----------------------------------------------------------------------===//

/// Reads the header in order. No count in it is trusted with memory.
class GgufReader::Parser {
public:
  explicit Parser(const File &file) : file(file), fileBytes(file.getSize()) {}

  uint64_t getPosition() const { return position; }

  /// A little-endian integer of up to eight bytes.
  uint64_t readInteger(size_t bytes) {
    uint64_t value = 0;
    std::memcpy(&value, take(bytes).data(), bytes);
    return value;
  }

  std::string_view take(uint64_t bytes) {
    constexpr uint64_t kWindowBytes = 256 << 10;
    uint64_t start = position;
    skip(bytes, 1);
    if (position > windowStart + window.size()) {
      windowStart = start;
      window.resize(std::min(std::max(bytes, kWindowBytes), fileBytes - start));
      file.read(start, std::as_writable_bytes(std::span(window)));
    }
    return std::string_view(window).substr(start - windowStart, bytes);
  }

  std::string readString() { return std::string(take(readInteger(8))); }

  /// Gives nothing for a list, which it skips.
  std::optional<Setting> readSetting(uint64_t type, int depth = 0);
  StoredTensor readTensor();

private:
  enum SettingType : uint8_t {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    Bool,
    String,
    List,
    U64,
    I64,
    F64
  };

  /// 0 for a string or a list.
  size_t getSettingBytes(uint64_t type) const {
    constexpr uint8_t kBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    if (type >= std::size(kBytes))
      refuseGguf(file.getPath(), "a setting has the unknown type ", type);
    return kBytes[type];
  }

  void skip(uint64_t count, uint64_t bytes) {
    // The longest real headers have a few tens of megabytes.
    constexpr uint64_t kMaxHeaderBytes = 256 << 20;
    if (count > (fileBytes - position) / bytes)
      refuseGguf(file.getPath(), "it ends within its header");
    position += count * bytes;
    if (position > kMaxHeaderBytes)
      refuseGguf(file.getPath(), "its header has more than ", kMaxHeaderBytes,
                 " bytes");
  }

  const File &file;
  uint64_t fileBytes, position = 0, windowStart = 0;
  std::string window;
};

std::optional<GgufReader::Setting>
GgufReader::Parser::readSetting(uint64_t type, int depth) {
  constexpr int kMaxDepth = 8;
  if (type == String)
    return readString();
  if (type == List) {
    if (depth == kMaxDepth)
      refuseGguf(file.getPath(), "its lists are nested too deeply");
    uint64_t elementType = readInteger(4), count = readInteger(8);
    if (size_t bytes = getSettingBytes(elementType))
      skip(count, bytes);
    else
      for (; count > 0; --count)
        readSetting(elementType, depth + 1);
    return std::nullopt;
  }
  size_t bytes = getSettingBytes(type);
  uint64_t bits = readInteger(bytes);
  if (type == F32)
    return double(std::bit_cast<float>(uint32_t(bits)));
  if (type == F64)
    return std::bit_cast<double>(bits);
  size_t unused = type == I8 || type == I16 || type == I32 ? 64 - 8 * bytes : 0;
  return int64_t(bits << unused) >> unused;
}

StoredTensor GgufReader::Parser::readTensor() {
  constexpr uint64_t kMaxRank = 4, kMaxElements = uint64_t(1) << 48;
  StoredTensor tensor;
  tensor.name = readString();
  uint64_t rank = readInteger(4), elements = 1;
  bool isValid = rank >= 1 && rank <= kMaxRank;
  // The innermost dimension comes first.
  for (; isValid && rank > 0; --rank) {
    uint64_t size = readInteger(8);
    isValid = size >= 1 && size <= kMaxElements / elements;
    elements *= size;
    tensor.shape.insert(tensor.shape.begin(), int64_t(size));
  }
  if (!isValid)
    refuseGguf(file.getPath(), "tensor '", tensor.name, "' has no valid shape");
  uint32_t type = readInteger(4);
  tensor.offset = readInteger(8);
  tensor.dtypeName = getTypeName(type);

  std::string supported = "F32, F16, BF16";
  for (shardrt_dtype dtype : {SHARDRT_F32, SHARDRT_F16, SHARDRT_BF16}) {
    if (format::kElementTypes[dtype].safetensorsName == tensor.dtypeName) {
      tensor.dtype = dtype;
      tensor.dtypeName = getName(dtype);
      tensor.bytes = elements * getElementBytes(dtype);
      return tensor;
    }
  }
  for (const GgufBlockType &blocks : getGgufBlockTypes()) {
    if (blocks.number != type) {
      supported += ", " + getTypeName(blocks.number);
      continue;
    }
    int64_t length = blocks.numGroups * format::kGroupSize;
    if (tensor.shape.back() % length != 0)
      refuseGguf(file.getPath(), "the rows of tensor '", tensor.name,
                 "' do not divide into blocks of ", length);
    tensor.blocks = &blocks;
    tensor.bytes = elements / length * blocks.bytes;
    return tensor;
  }
  fail(SHARDRT_ERROR_UNSUPPORTED, "tensor '", tensor.name, "' in '",
       file.getPath(), "' has the type ", tensor.dtypeName,
       ", which is not supported; these are: ", supported);
}

static std::string getArchitecture(const GgufReader &reader) {
  auto found = reader.getSettings().find("general.architecture");
  const auto *name = found == reader.getSettings().end()
                         ? nullptr
                         : std::get_if<std::string>(&found->second);
  if (!name)
    refuseGguf(reader.getPath(), "it names no architecture");
  if (*name != "llama" && *name != "qwen2" && *name != "qwen3")
    fail(SHARDRT_ERROR_UNSUPPORTED, "'", reader.getPath(),
         "' has the architecture '", *name,
         "', which is not supported in GGUF; these are: llama, qwen2, qwen3");
  return *name;
}

GgufReader::GgufReader(const std::string &path, const GgufReader *first)
    : TensorFile(path) {
  constexpr uint64_t kMaxEntries = 1 << 16;
  Parser parser(file);
  if (parser.take(kGgufMagic.size()) != kGgufMagic)
    refuseGguf(path, "it does not begin with 'GGUF'");
  if (uint64_t version = parser.readInteger(4); version != 2 && version != 3)
    fail(SHARDRT_ERROR_UNSUPPORTED, "'", path, "' is ",
         version % (1 << 16) == 0 && version > 0
             ? std::string("big-endian")
             : concat("of GGUF's version ", version),
         ", but only little-endian files of versions 2 and 3 are supported");
  uint64_t numTensors = parser.readInteger(8);
  uint64_t numSettings = parser.readInteger(8);
  if (std::max(numTensors, numSettings) > kMaxEntries)
    refuseGguf(path, "it claims ", numTensors, " tensors and ", numSettings,
               " settings");

  for (; numSettings > 0; --numSettings) {
    std::string key = parser.readString();
    if (auto value = parser.readSetting(parser.readInteger(4)))
      if (!settings.emplace(key, std::move(*value)).second)
        refuseGguf(path, "it has the setting '", key, "' twice");
  }
  if (!first && getInteger("split.no", 0) != 0)
    failArgument("'", path,
                 "' is a later file of a split model; name the first");
  getArchitecture(first ? *first : *this);
  for (; numTensors > 0; --numTensors)
    addTensor(parser.readTensor(), first ? *first : *this);

  int64_t alignment = getInteger("general.alignment", 32);
  if (alignment <= 0 || alignment > INT32_MAX)
    refuseGguf(path, "its alignment is ", alignment);
  dataOffset = (parser.getPosition() + alignment - 1) / alignment * alignment;
  uint64_t dataBytes = std::max(file.getSize(), dataOffset) - dataOffset;
  std::map<uint64_t, const StoredTensor *> byOffset;
  for (const auto &[name, tensor] : tensors) {
    if (tensor.offset > dataBytes || tensor.bytes > dataBytes - tensor.offset)
      refuseGguf(path, "it ends before tensor '", name,
                 "' does, so its download may be incomplete");
    auto [entry, isNew] = byOffset.emplace(tensor.offset, &tensor);
    auto overlapsNext = [&](auto earlier) {
      auto next = std::next(earlier);
      return next != byOffset.end() &&
             earlier->first + earlier->second->bytes > next->first;
    };
    if (!isNew || overlapsNext(entry) ||
        (entry != byOffset.begin() && overlapsNext(std::prev(entry))))
      refuseGguf(path, "tensor '", name, "' overlaps another");
  }
}

int64_t GgufReader::getInteger(const std::string &key,
                               int64_t otherwise) const {
  auto found = settings.find(key);
  if (found == settings.end())
    return otherwise;
  if (const auto *value = std::get_if<int64_t>(&found->second))
    return *value;
  refuseGguf(getPath(), "its setting '", key, "' is no integer");
}

//===----------------------------------------------------------------------===//
// Names
//===----------------------------------------------------------------------===//

/// Gives "" for a name that the supported architectures lack.
static std::string translateName(std::string_view name) {
  using Renaming = std::pair<std::string_view, std::string_view>;
  static constexpr Renaming kModules[] = {{"token_embd", "model.embed_tokens"},
                                          {"output_norm", "model.norm"},
                                          {"output", "lm_head"}};
  static constexpr Renaming kLayerModules[] = {
      {"attn_norm", "input_layernorm"},
      {"ffn_norm", "post_attention_layernorm"},
      {"attn_q", "self_attn.q_proj"},
      {"attn_k", "self_attn.k_proj"},
      {"attn_v", "self_attn.v_proj"},
      {"attn_output", "self_attn.o_proj"},
      {"attn_q_norm", "self_attn.q_norm"},
      {"attn_k_norm", "self_attn.k_norm"},
      {"ffn_gate", "mlp.gate_proj"},
      {"ffn_up", "mlp.up_proj"},
      {"ffn_down", "mlp.down_proj"}};
  if (name == kRopeFactorsName)
    return std::string(name);
  if (!name.ends_with(".weight") && !name.ends_with(".bias"))
    return "";
  std::string_view suffix = name.substr(name.rfind('.'));
  std::span<const Renaming> renamings = kModules;
  name.remove_suffix(suffix.size());
  std::string prefix;
  if (name.starts_with("blk.")) {
    name.remove_prefix(4);
    size_t end = name.find('.') + 1;
    prefix = concat("model.layers.", name.substr(0, end));
    name.remove_prefix(end);
    renamings = kLayerModules;
  }
  for (auto [stored, renamed] : renamings)
    if (stored == name)
      return concat(prefix, renamed, suffix);
  return "";
}

void GgufReader::addTensor(StoredTensor tensor, const GgufReader &first) {
  std::string name = translateName(tensor.name);
  if (name.empty())
    fail(SHARDRT_ERROR_UNSUPPORTED, "'", getPath(), "' has the tensor '",
         tensor.name, "', which is not supported");
  // llama.cpp rotates neighbours, where transformers rotates a head's halves.
  bool isKey = name.find("k_proj") != name.npos;
  if (getArchitecture(first) == "llama" &&
      (isKey || name.find("q_proj") != name.npos)) {
    int64_t heads = first.getInteger("llama.attention.head_count", 0);
    if (isKey)
      heads = first.getInteger("llama.attention.head_count_kv", heads);
    if (heads <= 0 || tensor.shape[0] % heads || tensor.shape[0] / heads % 2 ||
        tensor.shape.size() > 2)
      refuseGguf(getPath(), "the rows of tensor '", tensor.name,
                 "' do not divide into ", heads, " heads of even size");
    tensor.pairedHeadRows = tensor.shape[0] / heads;
  }
  if (tensors.contains(name))
    refuseGguf(getPath(), "it has the tensor '", tensor.name, "' twice");
  tensor.name = name;
  tensors[name] = std::move(tensor);
}

//===----------------------------------------------------------------------===//
// Models
//===----------------------------------------------------------------------===//

bool isGguf(const std::string &path) {
  if (path.ends_with(".gguf"))
    return true;
  File file = File::open(path);
  std::string start(std::min(file.getSize(), kGgufMagic.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start == kGgufMagic;
}

std::deque<GgufReader> openGgufFiles(const std::string &path) {
  std::deque<GgufReader> files;
  const GgufReader &first = files.emplace_back(path);
  int64_t count = first.getInteger("split.count", 1);
  auto getSuffix = [&](int64_t index) {
    auto pad = [](int64_t number) {
      std::string digits = concat(number);
      return std::string(5 - std::min<size_t>(digits.size(), 5), '0') + digits;
    };
    return concat("-", pad(index + 1), "-of-", pad(count), ".gguf");
  };
  std::string suffix = getSuffix(0);
  if (count > 1 && !path.ends_with(suffix))
    failArgument("'", path, "' is the first of ", count,
                 " files, so its name must end in '", suffix, "'");
  for (int64_t index = 1; index < count; ++index)
    files.emplace_back(
        path.substr(0, path.size() - suffix.size()) + getSuffix(index), &first);

  std::set<std::string_view> names;
  for (const GgufReader &file : files)
    for (const auto &[name, tensor] : file.getTensors())
      if (!names.insert(name).second)
        refuseGguf(file.getPath(), "an earlier file has its tensor '", name,
                   "' too");
  return files;
}

std::string describeGguf(const std::string &path) {
  using nlohmann::json;
  constexpr uint64_t kMaxFactorBytes = 1 << 16;
  std::deque<GgufReader> files = openGgufFiles(path);
  json result = json::object();
  json &settings = result["settings"], &tensors = result["tensors"];
  for (const auto &[key, setting] : files.front().getSettings())
    std::visit([&](const auto &value) { settings[key] = value; }, setting);
  tensors = json::object();
  for (const GgufReader &file : files) {
    for (const auto &[name, tensor] : file.getTensors()) {
      json &entry = tensors[name];
      entry["shape"] = tensor.shape;
      entry["dtype"] = tensor.dtypeName;
      if (tensor.blocks)
        entry["quantization"] = std::string(tensor.blocks->info->name);
      if (name != kRopeFactorsName || tensor.dtype != SHARDRT_F32 ||
          tensor.bytes > kMaxFactorBytes)
        continue;
      std::vector<float> values(tensor.bytes / sizeof(float));
      file.read(tensor, 0, std::as_writable_bytes(std::span(values)));
      for (double value : values)
        entry["values"].push_back(value);
    }
  }
  return result.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false,
                     json::error_handler_t::replace);
}

} // namespace shardc::runtime
