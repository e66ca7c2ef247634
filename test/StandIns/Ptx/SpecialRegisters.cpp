//===- SpecialRegisters.cpp - Values that a launch supplies ---------------===//

#include "SpecialRegisters.h"

#include "Warp.h"

using namespace shardc::ptx;

/// Emits `Get()(warp, immediate, lane)` for each lane.
template <typename Get>
static Value emitRead(Builder &builder, int64_t immediate, Get) {
  using T = std::invoke_result_t<Get, Warp &, int64_t, int>;
  auto execute = [](Warp &warp, const Instruction &instruction) {
    Lanes<T> lanes;
    for (int lane = 0; lane < warpSize; ++lane)
      lanes[lane] = Get()(warp, instruction.immediate, lane);
    warp.write(instruction.operands[0], lanes);
  };
  Value result = builder.makeTemporary(sizeof(T));
  builder.emit(Instruction::General, execute, {result}).immediate = immediate;
  return result;
}

static std::optional<Value> readCoordinate(Builder &builder,
                                           std::string_view name, int dim) {
  if (name == "%tid")
    return emitRead(builder, dim, [](Warp &warp, int64_t dim, int lane) {
      return warp.threadIndices[dim][lane];
    });
  if (name == "%ntid")
    return emitRead(builder, dim, [](Warp &warp, int64_t dim, int) {
      return warp.block.launch.block[dim];
    });
  if (name == "%ctaid")
    return emitRead(builder, dim, [](Warp &warp, int64_t dim, int) {
      return warp.block.index[dim];
    });
  if (name == "%nctaid")
    return emitRead(builder, dim, [](Warp &warp, int64_t dim, int) {
      return warp.block.launch.grid[dim];
    });
  return std::nullopt;
}

std::optional<Value> shardc::ptx::readSpecialRegister(Builder &builder,
                                                      std::string_view name) {
  if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z"))
    return readCoordinate(builder, name.substr(0, name.size() - 2),
                          name.back() - 'x');
  if (name == "WARP_SZ")
    return builder.getConstant(warpSize, 4);
  if (name == "%laneid")
    return emitRead(builder, 0,
                    [](Warp &, int64_t, int lane) { return uint32_t(lane); });
  if (name == "%dynamic_smem_size")
    return emitRead(builder, 0, [](Warp &warp, int64_t, int) {
      return uint32_t(warp.block.launch.dynamicSharedBytes);
    });

  // Bits 0, 1 and 2 stand for the lanes below, at and above this one.
  constexpr std::string_view masks[] = {"", "lt", "eq", "le", "gt", "", "ge"};
  for (int parts : {1, 2, 3, 4, 6})
    if (name == concat("%lanemask_", masks[parts]))
      return emitRead(builder, parts, [](Warp &, int64_t parts, int lane) {
        LaneMask self = 1u << lane, below = self - 1;
        return (parts & 1 ? below : 0) | (parts & 2 ? self : 0) |
               (parts & 4 ? ~(below | self) : 0);
      });
  return std::nullopt;
}

Value shardc::ptx::readDynamicSharedAddress(Builder &builder) {
  return emitRead(builder, 0, [](Warp &warp, int64_t, int) {
    return uint64_t(warp.block.kernel.dynamicSharedOffset);
  });
}

Value shardc::ptx::readGlobalAddress(Builder &builder, size_t offset) {
  return emitRead(builder, offset, [](Warp &warp, int64_t offset, int) {
    return warp.block.launch.globalsAddress + offset;
  });
}
