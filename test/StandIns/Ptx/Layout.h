//===- Layout.h - The order of code and the places of registers -*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_LAYOUT_H
#define SHARDC_TEST_STANDINS_PTX_LAYOUT_H

#include "Kernel.h"

#include <span>

namespace shardc::ptx {

/// Orders the instructions so that each comes after those that lead to it,
/// back edges aside, and so that a loop comes before all that follows it.
std::vector<uint32_t> rankInstructions(std::span<const Instruction> code);

/// Replaces virtual registers, which have `laneBytes`, by offsets, and gives
/// the size of a warp's registers. Those that stay within a basic block share
/// their places, which keeps a warp within the processor's cache.
size_t allocateRegisters(std::span<Instruction> code,
                         std::span<const uint8_t> laneBytes);

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_LAYOUT_H
