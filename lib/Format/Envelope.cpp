//===- Envelope.cpp - The header around a .shard file's body --------------===//

#include "shardc/Format/Envelope.h"

#include "shardc/Format/Program_generated.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include <zlib.h>

using namespace shardc;

static_assert(std::endian::native == std::endian::little);

// The high bit and the line ending show up a transfer in text mode.
static constexpr std::array<uint8_t, 8> kMagic = {0x89, 'S', 'H',  'A',
                                                  'R',  'D', '\r', '\n'};

namespace {
struct Header {
  std::array<uint8_t, 8> magic = kMagic;
  uint32_t version = format::kVersion;
  uint32_t checksum = 0;
  uint64_t bodySize = 0;
  uint64_t reserved = 0;
};
} // namespace

static uint32_t computeChecksum(std::span<const uint8_t> bytes) {
  return crc32_z(0, bytes.data(), bytes.size());
}

std::vector<uint8_t> format::seal(std::span<const uint8_t> body) {
  Header header{.checksum = computeChecksum(body), .bodySize = body.size()};
  std::vector<uint8_t> file(sizeof(Header) + body.size());
  std::memcpy(file.data(), &header, sizeof(Header));
  std::ranges::copy(body, file.data() + sizeof(Header));
  return file;
}

bool format::hasMagic(std::span<const uint8_t> file) {
  return file.size() >= kMagic.size() &&
         std::ranges::equal(file.first(kMagic.size()), kMagic);
}

const format::Program *format::unseal(std::span<const uint8_t> file,
                                      std::string &error) {
  auto refuse = [&](std::string reason) {
    error = std::move(reason);
    return nullptr;
  };
  if (!hasMagic(file))
    return refuse("not a .shard file");
  if (file.size() < sizeof(Header))
    return refuse("the file ends inside its header");

  Header header;
  std::memcpy(&header, file.data(), sizeof(Header));
  std::span<const uint8_t> body = file.subspan(sizeof(Header));
  if (header.version == 0 || header.version > kVersion)
    return refuse("the file has format " + std::to_string(header.version) +
                  ", but this release reads formats 1 to " +
                  std::to_string(kVersion));
  if (header.bodySize != body.size())
    return refuse(
        "the file is damaged, and its checksum cannot match: it should have " +
        std::to_string(header.bodySize) + " bytes after its header, but has " +
        std::to_string(body.size()));
  if (header.checksum != computeChecksum(body) || header.reserved != 0)
    return refuse("the file is damaged: its checksum does not match");
  if (body.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    return refuse("the file is larger than the format's limit of 2 GiB");

  // A table takes four bytes at least, so this bounds the work by the size.
  flatbuffers::Verifier verifier(body.data(), body.size(), /*max_depth=*/64,
                                 /*max_tables=*/body.size());
  if (!VerifyProgramBuffer(verifier))
    return refuse("the file is damaged: its contents are malformed");
  return GetProgram(body.data());
}
