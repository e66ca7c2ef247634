//===- WarpMemory.cpp - How a warp reaches each state space ---------------===//

#include "Fault.h"
#include "Warp.h"

using namespace shardc::ptx;

Access Warp::makeAccess(Operand addresses, int64_t offset, uint32_t bytes,
                        bool isStrong) const {
  Access access{read<uint64_t>(addresses), active, bytes, firstThread,
                isStrong};
  for (uint64_t &address : access.addresses)
    address += offset;
  return access;
}

void Warp::checkAlignment(const Access &access) {
  uint64_t anyBits = 0;
  for (uint64_t address : access.addresses)
    anyBits |= address;
  if (!(anyBits & (access.bytes - 1)))
    return;
  forEachLane(access.lanes, [&](int lane) {
    if (access.addresses[lane] & (access.bytes - 1))
      fail(Fault::Misaligned, "thread ", access.firstThread + lane,
           " accesses ", access.bytes, " bytes at the misaligned address ",
           Hex{access.addresses[lane]});
  });
}

/// Calls `body` with the part of a generic access that is in each space.
template <typename Body>
static void forEachSpace(const Access &access, Body body) {
  LaneMask global = access.lanes;
  uint64_t anyBits = 0;
  for (uint64_t address : access.addresses)
    anyBits |= address;
  if (!(anyBits >> windowShift))
    return body(Space::Global, access);

  for (Space space : {Space::Shared, Space::Local, Space::Parameter}) {
    Access part = access;
    forEachLane(access.lanes, [&](int lane) {
      part.addresses[lane] -= getWindow(space);
      if (part.addresses[lane] >> windowShift)
        part.lanes &= ~(1u << lane);
    });
    global &= ~part.lanes;
    if (part.lanes)
      body(space, part);
  }
  Access rest = access;
  rest.lanes = global;
  if (global)
    body(Space::Global, rest);
}

static uint64_t checkBounds(const Access &access, int lane, size_t size,
                            const char *space) {
  uint64_t address = access.addresses[lane];
  if (address >= size || address + access.bytes > size)
    fail(Fault::IllegalAddress, "thread ", access.firstThread + lane,
         " is out of bounds in ", space, ", at ", Hex{address});
  return address;
}

std::byte *Warp::locateLocal(const Access &access, int lane) {
  size_t size = block.kernel.localBytes;
  return &local[lane * size + checkBounds(access, lane, size, "local memory")];
}

void Warp::load(Space space, const Access &access, std::byte *data) {
  if (space == Space::Generic)
    return forEachSpace(
        access, [&](Space own, const Access &part) { load(own, part, data); });
  checkAlignment(access);
  if (space == Space::Global)
    return block.global.load(access, data);
  if (space == Space::Shared)
    return block.shared.load(access, data);
  const std::vector<std::byte> &parameters = block.launch.parameters;
  forEachLane(access.lanes, [&](int lane) {
    copyBytes(data + lane * size_t(access.bytes),
              space == Space::Local
                  ? locateLocal(access, lane)
                  : &parameters[checkBounds(access, lane, parameters.size(),
                                            "the parameters")],
              access.bytes);
  });
}

void Warp::store(Space space, const Access &access, const std::byte *data) {
  if (space == Space::Generic)
    return forEachSpace(
        access, [&](Space own, const Access &part) { store(own, part, data); });
  checkAlignment(access);
  if (space == Space::Global)
    return block.global.store(access, data);
  if (space == Space::Shared)
    return block.shared.store(access, data);
  if (space == Space::Parameter)
    fail(Fault::IllegalAddress, "a kernel's parameters cannot be written");
  forEachLane(access.lanes, [&](int lane) {
    copyBytes(locateLocal(access, lane), data + lane * size_t(access.bytes),
              access.bytes);
  });
}
