//===- Manifest.cpp - Lists what a training checkpoint holds --------------===//

#include "Checkpoint/Manifest.h"

#include "Base/TensorType.h"
#include "Checkpoint/CheckpointRules.h"
#include "Checkpoint/JsonFile.h"
#include "Program/Sizes.h"

#include <charconv>
#include <cinttypes>

using nlohmann::json;

namespace shardc::runtime {

static constexpr int64_t kManifestVersion = 1;

/// Of the compact form with sorted keys, so that line ends and indentation may
/// change. This sets the member "crc32" to 0.
static uint32_t computeManifestCrc(json &manifest) {
  manifest["crc32"] = 0;
  std::string text = manifest.dump();
  return updateCrc32(0, std::as_bytes(std::span(text)));
}

std::string formatSaveId(uint64_t id) {
  char digits[17];
  std::snprintf(digits, sizeof(digits), "%016" PRIx64, id);
  return digits;
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

Region Manifest::Part::getRegion(shardrt_dtype dtype) const {
  Region region;
  for (size_t i = 0; i < sizes.size(); ++i)
    region.append({sizes[i], starts[i], extents[i]});
  region.append({getElementBytes(dtype), 0, getElementBytes(dtype)});
  return region;
}

static void checkManifest(bool holds, const char *what) {
  if (!holds)
    failArgument(what);
}

static std::vector<int64_t> readIntegers(const json &list) {
  std::vector<int64_t> numbers;
  for (const json &number : list)
    numbers.push_back(number.get<int64_t>());
  return numbers;
}

static Manifest::Part readPart(const json &entry, int64_t numFiles) {
  Manifest::Part part = {
      entry.at("file").get<int64_t>(), readIntegers(entry.at("sizes")),
      readIntegers(entry.at("starts")), readIntegers(entry.at("extents"))};
  checkManifest(part.file >= 0 && part.file < numFiles &&
                    part.starts.size() == part.sizes.size() &&
                    part.extents.size() == part.sizes.size(),
                "a part is malformed");
  return part;
}

static Manifest::Weight readWeight(const json &entry,
                                   const Manifest &manifest) {
  const format::ElementTypeInfo *type =
      format::findElementType(&format::ElementTypeInfo::safetensorsName,
                              entry.at("dtype").get<std::string>());
  checkManifest(type, "a weight has an unknown dtype");
  std::string kind = entry.at("kind").get<std::string>();
  Manifest::Weight weight = {entry.at("name").get<std::string>(),
                             type->dtype,
                             readIntegers(entry.at("shape")),
                             kind == "state",
                             kind == "constant",
                             size_t(entry.at("layout").get<int64_t>())};
  checkManifest(weight.layout < manifest.layouts.size(),
                "a weight has no layout");
  int64_t wholeBytes = countBytes(weight.dtype, weight.shape);
  int64_t missingBytes = wholeBytes;
  for (const Manifest::Part &part : manifest.layouts[weight.layout]) {
    Region region = part.getRegion(weight.dtype);
    checkManifest(region.getWholeBytes() == wholeBytes &&
                      region.getBytes() <= missingBytes,
                  "a part does not fit its weight");
    missingBytes -= region.getBytes();
  }
  checkManifest(missingBytes == 0, "a weight lacks a part");
  return weight;
}

Manifest::Manifest(const std::string &path) {
  json root = readJsonObject(path, "checkpoint manifest");
  if (const json &version = root["version"];
      version.is_number_unsigned() && version.get<int64_t>() > kManifestVersion)
    fail(SHARDRT_ERROR_UNSUPPORTED, "'", path, "' has checkpoint format ",
         version.get<int64_t>(), ", but this release reads only up to ",
         kManifestVersion, "; use a newer release of shardc");
  try {
    int64_t crc = root.at("crc32").get<int64_t>();
    checkManifest(crc == computeManifestCrc(root),
                  "its contents do not match its checksum");
    std::string digits = root.at("id").get<std::string>();
    id = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), id,
                    /*base=*/16);
    numFiles = root.at("files").get<int64_t>();
    checkManifest(numFiles > 0 && numFiles <= 1 << 20,
                  "its number of files is out of range");
    metadata = root.at("metadata").get<std::string>();
    for (const json &layout : root.at("layouts")) {
      layouts.emplace_back();
      for (const json &part : layout)
        layouts.back().push_back(readPart(part, numFiles));
    }
    for (const json &weight : root.at("weights"))
      weights.push_back(readWeight(weight, *this));
  } catch (const std::bad_alloc &) {
    throw;
  } catch (const std::exception &error) {
    fail(SHARDRT_ERROR_INVALID_FILE, "'", path, "' is damaged: ", error.what());
  }
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

static void appendItem(std::string &list, std::string_view item,
                       const char *separator = ", ") {
  list.append(list.empty() ? "" : separator).append(item);
}

static std::string quoteAsJson(std::string_view text, const char *what) {
  try {
    return json(std::string(text)).dump();
  } catch (const json::exception &) {
    failArgument(what, " is not valid UTF-8");
  }
}

/// The members of a part, other than its file.
static std::string formatBox(const format::Region &region, RankSizes values) {
  std::string sizes, starts, extents;
  for (const format::Dimension *dimension : *region.dims()) {
    // This merges the factors of a dimension that select one range.
    Region merged;
    for (const format::FactorRange *factor : *dimension->factors())
      merged.append({values[factor->size()], values[factor->start()],
                     values[factor->extent()]});
    for (const Factor &factor : merged.getFactors()) {
      appendItem(sizes, concat(factor.size));
      appendItem(starts, concat(factor.start));
      appendItem(extents, concat(factor.extent));
    }
  }
  return concat("\"sizes\": [", sizes, "], \"starts\": [", starts,
                "], \"extents\": [", extents, "]");
}

/// `fileBytes` is what each rank has to write so far.
static std::string formatLayout(const format::Tensor &weight,
                                const Sizes &sizes,
                                std::vector<int64_t> &fileBytes) {
  auto getBytes = [&](int rank) {
    return sizes.on(rank)
        .getRegion(*weight.region(), weight.element_type())
        .getBytes();
  };
  std::map<std::string, size_t> writers;
  for (int rank = 0; rank < sizes.getNumRanks(); ++rank) {
    if (getBytes(rank) == 0)
      continue;
    size_t &writer =
        writers.try_emplace(formatBox(*weight.region(), sizes.on(rank)), rank)
            .first->second;
    if (fileBytes[rank] < fileBytes[writer])
      writer = rank;
  }
  std::string parts;
  for (const auto &[box, writer] : writers) {
    fileBytes[writer] += getBytes(writer);
    appendItem(parts, concat("{\"file\": ", writer, ", ", box, "}"), ",\n   ");
  }
  return concat("[", parts, "]");
}

static std::string formatWeight(const shardrt_tensor_info &weight,
                                const CheckpointRules &rules, size_t layout) {
  std::string shape;
  for (int64_t size : std::span(weight.max_shape, weight.num_dims))
    appendItem(shape, concat(size));
  const char *kind = weight.role == SHARDRT_ROLE_STATE       ? "state"
                     : weight.role == SHARDRT_ROLE_PARAMETER ? "parameter"
                     : rules.isConstant(weight.name)         ? "constant"
                                                             : "buffer";
  return concat("{\"name\": ", quoteAsJson(weight.name, "a weight's name"),
                ", \"kind\": \"", kind, "\", \"dtype\": \"",
                format::kElementTypes[weight.dtype].safetensorsName,
                "\", \"shape\": [", shape, "], \"layout\": ", layout, "}");
}

std::string formatManifest(const Program &program, uint64_t id,
                           std::string_view metadata) {
  const format::Program &schema = program.getSchema();
  CheckpointRules rules(schema);
  Sizes sizes(schema);
  std::vector<int64_t> fileBytes(program.getNumRanks());
  std::map<std::string, size_t> layoutIndices;
  std::string layouts, weights;
  // Widest first, which aligns every tensor for readers that map the files.
  for (int64_t elementBytes : {8, 4, 2, 1}) {
    for (size_t i = 0; i < program.getInfo().num_weights; ++i) {
      const shardrt_tensor_info &weight = *program.getInfo().weights[i];
      if (getElementBytes(weight.dtype) != elementBytes)
        continue;
      auto [layout, isNew] = layoutIndices.try_emplace(
          formatLayout(*schema.weights()->Get(i), sizes, fileBytes),
          int(layoutIndices.size()));
      if (isNew)
        appendItem(layouts, layout->first, ",\n  ");
      appendItem(weights, formatWeight(weight, rules, layout->second), ",\n  ");
    }
  }
  std::string start =
      concat("{\n \"version\": ", kManifestVersion, ",\n \"id\": \"",
             formatSaveId(id), "\",\n \"files\": ", fileBytes.size());
  start += concat(
      ",\n \"weights\": [\n  ", weights, "],\n \"layouts\": [\n  ", layouts,
      "],\n \"metadata\": ", quoteAsJson(metadata, "the checkpoint's metadata"),
      ",\n \"crc32\": ");
  std::string unsealed = start + "0}";
  json root = json::parse(unsealed, /*cb=*/nullptr, /*allow_exceptions=*/false);
  return concat(start, computeManifestCrc(root), "\n}\n");
}

} // namespace shardc::runtime
