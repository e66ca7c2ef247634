//===- RankFile.h - One rank's file of a checkpoint -------------*- C++ -*-===//
//
// It is a safetensors file with the rank's parts under their weights' names.
// Its last tensor has a CRC-32 of the header, and one of each block of the
// data, so that any number of ranks can share the work of checking it.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_RANKFILE_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_RANKFILE_H

#include "Checkpoint/Manifest.h"
#include "Checkpoint/Safetensors.h"

namespace shardc::runtime {

class RankFileWriter {
public:
  /// Creates the file that `manifest` has for `rank`, and writes its header.
  RankFileWriter(const std::string &folder, const Manifest &manifest, int rank);

  /// The parts come in the order of the manifest's weights.
  void append(std::span<const std::byte> bytes);
  /// Returns when the file is on the disk.
  void finish();

private:
  File file;
  uint64_t dataBytes = 0;
  std::vector<uint32_t> crcs;
};

class RankFileReader : public SafetensorsReader {
public:
  /// Fails unless the file is the one that the manifest means, and its header
  /// is whole.
  RankFileReader(const std::string &folder, const Manifest &manifest, int rank);

  /// Checks the data from `begin / scale` of its length up to `end / scale`.
  void checkData(uint64_t begin, uint64_t end, uint64_t scale) const;

private:
  bool matchesCrc(uint64_t index, uint64_t offset, uint64_t bytes) const;

  const StoredTensor *crcs;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_RANKFILE_H
