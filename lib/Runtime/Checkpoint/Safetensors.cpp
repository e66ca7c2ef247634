//===- Safetensors.cpp - Reading and writing safetensors ------------------===//

#include "Checkpoint/Safetensors.h"

#include "Base/Error.h"
#include "Base/TensorType.h"
#include "shardc/Support/Nesting.h"

#include <algorithm>

#include <nlohmann/json.hpp>
#include <zlib.h>

using nlohmann::json;

namespace shardc::runtime {

/// The limit of the reference implementation.
static constexpr uint64_t kMaxHeaderBytes = 100'000'000;
/// No framework has more.
static constexpr size_t kMaxDims = 64;

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

template <typename... Parts>
[[noreturn]] static void refuse(const File &file, const Parts &...parts) {
  fail(SHARDRT_ERROR_INVALID_FILE, "'", file.getPath(),
       "' is not a valid safetensors file: ", parts...);
}

static std::string readHeader(const File &file) {
  uint64_t fileBytes = file.getSize(), headerBytes;
  if (fileBytes < sizeof(headerBytes))
    refuse(file, "it has only ", fileBytes, " bytes");
  file.read(0, std::as_writable_bytes(std::span(&headerBytes, 1)));
  if (headerBytes > std::min(kMaxHeaderBytes, fileBytes - sizeof(headerBytes)))
    refuse(file, "its header claims ", headerBytes, " bytes, in a file of ",
           fileBytes, " and with a limit of ", kMaxHeaderBytes);
  std::string header(headerBytes, '\0');
  file.read(sizeof(headerBytes), std::as_writable_bytes(std::span(header)));
  if (findDeepNesting(header, kMaxJsonNesting))
    refuse(file, "its header is nested more than ", kMaxJsonNesting, " deep");
  return header;
}

/// Returns `entry[key]` if that is a list of sizes.
static std::optional<std::vector<int64_t>> parseSizes(const json &entry,
                                                      const char *key) {
  auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > kMaxDims)
    return std::nullopt;
  std::vector<int64_t> sizes;
  for (const json &size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > INT64_MAX)
      return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

static bool fillsItsBytes(const StoredTensor &tensor) {
  if (std::ranges::count(tensor.shape, 0))
    return tensor.bytes == 0;
  uint64_t bytes = getElementBytes(*tensor.dtype);
  for (int64_t size : tensor.shape)
    if (__builtin_mul_overflow(bytes, size, &bytes))
      return false;
  return bytes == tensor.bytes;
}

static StoredTensor parseTensor(const File &file, const std::string &name,
                                const json &entry) {
  auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string())
    refuse(file, "tensor '", name, "' has no valid dtype");
  auto shape = parseSizes(entry, "shape");
  if (!shape)
    refuse(file, "tensor '", name, "' has no valid shape of up to ", kMaxDims,
           " dimensions");
  auto range = parseSizes(entry, "data_offsets");
  if (!range || range->size() != 2 || range->front() > range->back())
    refuse(file, "tensor '", name, "' has no valid data_offsets");

  StoredTensor tensor{.name = name,
                      .dtype = std::nullopt,
                      .dtypeName = dtype->get<std::string>(),
                      .shape = std::move(*shape),
                      .offset = uint64_t(range->front()),
                      .bytes = uint64_t(range->back() - range->front()),
                      .sources = {}};
  const format::ElementTypeInfo *known = format::findElementType(
      &format::ElementTypeInfo::safetensorsName, tensor.dtypeName);
  if (!known)
    return tensor;
  tensor.dtype = known->dtype;
  tensor.dtypeName = known->name;
  if (!fillsItsBytes(tensor))
    refuse(file, "tensor '", name, "' is ",
           formatType(tensor.dtypeName, tensor.shape), ", but has ",
           tensor.bytes, " bytes");
  return tensor;
}

/// The format allows neither gaps nor overlaps. A name that appears twice shows
/// up as a gap.
static void checkCoverage(const File &file,
                          std::vector<const StoredTensor *> tensors,
                          uint64_t dataBytes) {
  std::ranges::sort(tensors, {}, [](const StoredTensor *tensor) {
    return std::pair(tensor->offset, tensor->bytes);
  });
  uint64_t end = 0;
  for (const StoredTensor *tensor : tensors) {
    if (tensor->offset != end)
      refuse(file, "tensor '", tensor->name, "' starts at byte ",
             tensor->offset, " of the data, rather than at ", end);
    end += tensor->bytes;
  }
  if (end != dataBytes)
    refuse(file, "its header describes ", end, " bytes of data, but it has ",
           dataBytes);
}

SafetensorsReader::SafetensorsReader(const std::string &path)
    : TensorFile(path) {
  std::string text = readHeader(file);
  dataOffset = sizeof(uint64_t) + text.size();
  json header = json::parse(text, /*cb=*/nullptr, /*allow_exceptions=*/false);
  if (!header.is_object())
    refuse(file, "its header is not a JSON object");

  if (json::json_pointer id("/__metadata__/program");
      header.contains(id) && header[id].is_string() &&
      header["__metadata__"]["producer"] == "shardc")
    programId = header[id];
  signless = header.value("__metadata__", json()) ==
             json::object({{"producer", "shardc"}});
  if (const json &entries = header["__metadata__"]; entries.is_object())
    for (auto entry = entries.begin(); entry != entries.end(); ++entry)
      if (entry->is_string())
        metadata[entry.key()] = entry->get<std::string>();
  std::vector<const StoredTensor *> all;
  for (const auto &[name, entry] : header.items())
    if (name != "__metadata__")
      all.push_back(&(tensors[name] = parseTensor(file, name, entry)));
  checkCoverage(file, std::move(all), file.getSize() - dataOffset);
}

std::string_view SafetensorsReader::getMetadata(std::string_view key) const {
  auto found = metadata.find(key);
  return found == metadata.end() ? std::string_view() : found->second;
}

const StoredTensor &
SafetensorsReader::get(std::string_view what,
                       const shardrt_tensor_info &expected) const {
  const StoredTensor *stored = find(expected.name);
  if (!stored)
    failArgument(describe(what, expected), " must be ", formatType(expected),
                 ", but is missing from '", file.getPath(), "', which has ",
                 summarizeNames(tensors));
  if (stored->dtype != expected.dtype ||
      !hasStaticSizes(expected, stored->shape))
    failArgument(describe(what, expected), " must be ", formatType(expected),
                 ", but is ", formatType(stored->dtypeName, stored->shape),
                 " in '", file.getPath(), "'");
  return *stored;
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

static std::span<const std::byte> getBytes(const shardrt_tensor &tensor) {
  return {getData(tensor), size_t(countBytes(tensor.dtype, getShape(tensor)))};
}

std::string formatSafetensorsHeader(std::span<const NamedTensor> tensors,
                                    const std::string &key,
                                    const std::string &value) {
  json header = json::object();
  if (!key.empty())
    header["__metadata__"][key] = value;
  uint64_t offset = 0;
  for (const auto &[name, tensor] : tensors) {
    if (header.contains(name) || name == "__metadata__")
      failArgument("the name '", name, "' is already taken in the file");
    uint64_t end = offset + countBytes(tensor.dtype, getShape(tensor));
    header[name] = {
        {"dtype", format::kElementTypes[tensor.dtype].safetensorsName},
        {"shape", getShape(tensor)},
        {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.append(-text.size() % 8, ' ');
  uint64_t bytes = text.size();
  return text.insert(0, reinterpret_cast<const char *>(&bytes), sizeof(bytes));
}

uint32_t updateCrc32(uint32_t crc, std::span<const std::byte> bytes) {
  return crc32_z(crc, reinterpret_cast<const Bytef *>(bytes.data()),
                 bytes.size());
}

void writeSafetensors(const std::string &path,
                      std::span<const NamedTensor> tensors) {
  // Widest first, which aligns every tensor for readers that map the file.
  std::vector<NamedTensor> sorted(tensors.begin(), tensors.end());
  std::ranges::sort(sorted, std::greater(), [](const NamedTensor &t) {
    return getElementBytes(t.value.dtype);
  });
  std::string header = formatSafetensorsHeader(sorted);

  File::replace(path, [&](File &file) {
    file.append(std::as_bytes(std::span(header)));
    for (const NamedTensor &tensor : sorted)
      file.append(getBytes(tensor.value));
  });
}

} // namespace shardc::runtime
