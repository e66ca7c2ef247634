//===- AddressMap.h - Where a rank's buffers are in a call ------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_ADDRESSMAP_H
#define SHARDC_LIB_RUNTIME_ADDRESSMAP_H

#include "Sizes.h"

#include <array>
#include <vector>

namespace shardc::runtime {

class AddressMap {
public:
  AddressMap(const format::Program &program, const format::EntryPoint &entry) {
    getBases(format::Space::Input).resize(entry.inputs()->size());
    getBases(format::Space::Output).resize(entry.outputs()->size());
    getBases(format::Space::Weight).resize(program.weights()->size());
    getBases(format::Space::Constant).resize(1);
    getBases(format::Space::Arena).resize(1);
  }

  /// The file's rules, not the type system, keep read-only buffers unwritten.
  void bind(format::Space space, size_t index, const void *base) {
    getBases(space)[index] = static_cast<std::byte *>(const_cast<void *>(base));
  }

  std::byte *getBase(format::Space space, size_t index) const {
    return bases[size_t(space)][space < format::Space::Constant ? index : 0];
  }

  std::byte *resolve(const format::Address &address, RankSizes sizes) const {
    return getBase(address.space(), address.index()) + sizes[address.offset()];
  }

private:
  std::vector<std::byte *> &getBases(format::Space space) {
    return bases[size_t(space)];
  }

  std::array<std::vector<std::byte *>, size_t(format::Space::MAX) + 1> bases;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_ADDRESSMAP_H
