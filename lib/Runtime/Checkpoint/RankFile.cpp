//===- RankFile.cpp - One rank's file of a checkpoint ---------------------===//

#include "Checkpoint/RankFile.h"

#include "Base/TensorType.h"
#include "Checkpoint/CheckpointFolder.h"

#include <unistd.h>

namespace shardc::runtime {

static constexpr uint64_t kCrcBlockBytes = 1 << 20;
static constexpr char kCrcTensor[] = "shardc.crc32";
/// The key in the header's metadata under which a file has its own name.
static constexpr char kOwnNameKey[] = "shardc.file";

static uint64_t countCrcBlocks(uint64_t dataBytes) {
  return (dataBytes + kCrcBlockBytes - 1) / kCrcBlockBytes;
}

RankFileWriter::RankFileWriter(const std::string &folder,
                               const Manifest &manifest, int rank)
    : file(createNewFile(folder + "/" + getRankFileName(manifest.id, rank))) {
  std::vector<NamedTensor> tensors;
  uint64_t bytes = 0;
  for (const Manifest::Weight &weight : manifest.weights) {
    for (const Manifest::Part &part : manifest.layouts[weight.layout]) {
      if (part.file != rank)
        continue;
      tensors.push_back({weight.name,
                         {weight.dtype, uint32_t(part.extents.size()),
                          part.extents.data(), nullptr}});
      bytes += countBytes(weight.dtype, part.extents);
    }
  }
  // As bytes, because the tensors before them may leave them unaligned.
  int64_t shape[] = {int64_t(1 + countCrcBlocks(bytes)), sizeof(uint32_t)};
  tensors.push_back({kCrcTensor, {SHARDRT_U8, 2, shape, nullptr}});
  std::string header = formatSafetensorsHeader(
      tensors, kOwnNameKey, getRankFileName(manifest.id, rank));
  file.append(std::as_bytes(std::span(header)));
  crcs.resize(shape[0]);
  crcs.front() = updateCrc32(0, std::as_bytes(std::span(header)));
}

void RankFileWriter::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    auto piece = bytes.first(
        std::min(bytes.size(), kCrcBlockBytes - dataBytes % kCrcBlockBytes));
    uint32_t &crc = crcs.at(1 + dataBytes / kCrcBlockBytes);
    crc = updateCrc32(crc, piece);
    file.append(piece);
    dataBytes += piece.size();
    bytes = bytes.subspan(piece.size());
  }
}

void RankFileWriter::finish() {
  file.append(std::as_bytes(std::span(crcs)));
  flushToDisk(file);
}

static std::string findRankFile(const std::string &folder,
                                const Manifest &manifest, int rank) {
  std::string name = getRankFileName(manifest.id, rank);
  std::string path = folder + "/" + name;
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT)
    fail(SHARDRT_ERROR_INVALID_FILE, "the checkpoint in '", folder,
         "' lacks its file '", name, "'; it needs all ", manifest.numFiles,
         " files of the save that wrote ", kManifestName);
  return path;
}

RankFileReader::RankFileReader(const std::string &folder,
                               const Manifest &manifest, int rank)
    : SafetensorsReader(findRankFile(folder, manifest, rank)),
      crcs(find(kCrcTensor)) {
  if (!crcs ||
      crcs->bytes != (1 + countCrcBlocks(crcs->offset)) * sizeof(uint32_t) ||
      !matchesCrc(0, 0, getDataOffset()))
    fail(SHARDRT_ERROR_INVALID_FILE, "'", getPath(),
         "' is damaged: its header does not match its checksum");
  if (std::string_view name = getMetadata(kOwnNameKey);
      name != getRankFileName(manifest.id, rank))
    fail(SHARDRT_ERROR_INVALID_FILE, "'", getPath(),
         "' is of another save or rank: it was written as '", name, "'");
}

bool RankFileReader::matchesCrc(uint64_t index, uint64_t offset,
                                uint64_t bytes) const {
  uint32_t expected;
  read(*crcs, index * sizeof(expected),
       std::as_writable_bytes(std::span(&expected, 1)));
  std::vector<std::byte> block(bytes);
  getFile().read(offset, block);
  return updateCrc32(0, block) == expected;
}

void RankFileReader::checkData(uint64_t begin, uint64_t end,
                               uint64_t scale) const {
  uint64_t numBlocks = countCrcBlocks(crcs->offset);
  for (uint64_t block = numBlocks * begin / scale;
       block < numBlocks * end / scale; ++block) {
    uint64_t start = block * kCrcBlockBytes;
    uint64_t bytes = std::min(kCrcBlockBytes, crcs->offset - start);
    if (!matchesCrc(1 + block, getDataOffset() + start, bytes))
      fail(SHARDRT_ERROR_INVALID_FILE, "'", getPath(), "' is damaged: the ",
           bytes, " bytes from byte ", getDataOffset() + start,
           " on do not match their checksum");
  }
}

} // namespace shardc::runtime
