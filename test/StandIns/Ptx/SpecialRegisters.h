//===- SpecialRegisters.h - Values that a launch supplies -------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_SPECIALREGISTERS_H
#define SHARDC_TEST_STANDINS_PTX_SPECIALREGISTERS_H

#include "Builder.h"

namespace shardc::ptx {

/// Reads `%tid.x` or the like, if that is what `name` is.
std::optional<Value> readSpecialRegister(Builder &builder,
                                         std::string_view name);

Value readDynamicSharedAddress(Builder &builder);

/// The address of what is at `offset` in `Module::globals`.
Value readGlobalAddress(Builder &builder, size_t offset);

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_SPECIALREGISTERS_H
