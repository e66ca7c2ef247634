//===- Mesh.cpp - The grid of ranks ---------------------------------------===//

#include "shardc/Dialect/SPMD/Layout/Mesh.h"

#include "shardc/Dialect/NN/IR/Signature.h"

using namespace shardc;
using namespace shardc::spmd;

std::optional<unsigned> Mesh::findAxis(StringRef name) const {
  for (auto [index, axis] : llvm::enumerate(axes))
    if (axis.name == name)
      return index;
  return std::nullopt;
}

bool Mesh::contains(const Axis &axis) const {
  return subtract(axes, axis).has_value();
}

Size Mesh::getCoordinate(const Axis &axis) const {
  Size digits = Size::floorDiv(Size::symbol(getSymbolName(axis)), axis.stride);
  bool isSlowest = axis.stride * axis.size == axes[*findAxis(axis.name)].size;
  return isSlowest ? digits : Size::mod(digits, axis.size);
}

RankDigit Mesh::getRankDigit(const Axis &axis) const {
  ArrayRef<Axis> faster = ArrayRef(axes).drop_front(*findAxis(axis.name) + 1);
  return {countRanks(faster) * axis.stride, axis.size};
}

std::string Mesh::getSymbolName(const Axis &axis) {
  return nn::kRankSymbolPrefix.str() + axis.name;
}

std::optional<unsigned> Mesh::findAxisOfSymbol(StringRef symbol) const {
  if (!symbol.consume_front(nn::kRankSymbolPrefix))
    return std::nullopt;
  return findAxis(symbol);
}
