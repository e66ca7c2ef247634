//===- MatrixInstructions.cpp - mma and ldmatrix --------------------------===//
//
// Both work on 8x8 tiles of 16-bit elements. Lane `4 * row + i` holds elements
// `2 * i` and `2 * i + 1` of a row in one register, so that the lanes of such a
// register, side by side, are the tile in row-major order.
//
//===----------------------------------------------------------------------===//

#include "Addresses.h"
#include "Floats.h"
#include "Half.h"
#include "Warp.h"

using namespace shardc::ptx;

namespace {
using Tile = std::array<std::array<uint16_t, 8>, 8>;
} // namespace

static void requireWholeWarp(const Warp &warp) {
  if (warp.active != allLanes)
    fail(Fault::Undefined, "lanes ", Hex{~warp.active}, " do not take part");
}

/// The sources are the tiles of A, down and then across; the tiles of B, which
/// are transposed; and C. C and D have a register for each of the two elements.
template <typename Half, int Depth>
static void multiply(Warp &warp, const Instruction &instruction) {
  requireWholeWarp(warp);
  constexpr int steps = Depth / 8;
  float a[16][Depth], b[Depth][8];
  auto forEachElement = [&](int source, auto body) {
    auto tile =
        std::bit_cast<Tile>(warp.read<uint32_t>(instruction.getSource(source)));
    for (int row = 0; row < 8; ++row)
      for (int column = 0; column < 8; ++column)
        body(row, column, Half::widen(tile[row][column]));
  };
  for (int i = 0; i < 2 * steps; ++i)
    forEachElement(i, [&](int row, int k, float x) {
      a[i % 2 * 8 + row][i / 2 * 8 + k] = x;
    });
  for (int i = 0; i < steps; ++i)
    forEachElement(2 * steps + i, [&](int column, int k, float x) {
      b[i * 8 + k][column] = x;
    });

  // PTX leaves the order and the rounding of the sum open.
  double products[16][8] = {};
  for (int row = 0; row < 16; ++row)
    for (int k = 0; k < Depth; ++k)
      for (int column = 0; column < 8; ++column)
        products[row][column] += double(a[row][k]) * b[k][column];

  std::array<Lanes<float>, 4> results;
  for (int i = 0; i < 4; ++i) {
    const auto &c = warp.read<float>(instruction.getSource(3 * steps + i));
    for (int lane = 0; lane < warpSize; ++lane)
      results[i][lane] =
          c[lane] + products[i / 2 * 8 + lane / 4][lane % 4 * 2 + i % 2];
  }
  for (int i = 0; i < 4; ++i)
    warp.write(instruction.operands[i], results[i]);
}

static void decodeMultiply(Statement &s) {
  Builder &builder = s.builder;
  for (const char *modifier : {"sync", "aligned", "row", "col"})
    s.takeOne({modifier});
  size_t steps = 1 + s.takeOne({"m16n8k8", "m16n8k16"});
  Type sumType = s.takeType(), type = s.takeType();
  if (!type.isHalf() || s.takeType() != type || s.takeType() != sumType ||
      (sumType != f32Type && (sumType != type || type.kind == Type::BFloat)))
    reject("these types are not implemented");

  std::vector<Value> sources, results;
  for (const Argument &tile : s.getElements(1, 2 * steps))
    sources.push_back(s.read(tile, b32Type));
  for (const Argument &tile : s.getElements(2, steps))
    sources.push_back(s.read(tile, b32Type));
  size_t numSums = sumType.isHalf() ? 2 : 4;
  for (const Argument &sum : s.getElements(3, numSums)) {
    if (!sumType.isHalf())
      sources.push_back(s.read(sum, f32Type));
    else
      for (Value half : builder.split(s.read(sum, b32Type)))
        sources.push_back(widenHalf(builder, half, sumType));
  }
  sources.push_back(builder.getConstant(allLanes, 4));
  for (int i = 0; i < 4; ++i)
    results.push_back(builder.makeTemporary(4));

  constexpr Instruction::GeneralFunction *functions[2][2] = {
      {multiply<F16, 8>, multiply<F16, 16>},
      {multiply<BF16, 8>, multiply<BF16, 16>}};
  builder.emit(Instruction::Convergent,
               functions[type.kind == Type::BFloat][steps - 1], results,
               sources);
  std::vector<Argument> sums = s.getElements(0, numSums);
  for (size_t i = 0; i < numSums; ++i)
    s.write(
        sums[i],
        sumType.isHalf()
            ? builder.join(narrowToHalf(builder, results[2 * i], sumType),
                           narrowToHalf(builder, results[2 * i + 1], sumType))
            : results[i]);
}

/// Lane `8 * tile + row` has the address of that row.
template <bool Transposes>
static void loadTiles(Warp &warp, const Instruction &instruction) {
  requireWholeWarp(warp);
  Access access =
      warp.makeAccess(instruction.getSource(0), instruction.immediate, 16);
  access.lanes = allLanes >> (warpSize - 8 * instruction.numResults);
  std::array<Tile, 4> tiles;
  warp.load(instruction.space, access, reinterpret_cast<std::byte *>(&tiles));
  for (int i = 0; i < instruction.numResults; ++i) {
    Tile tile = tiles[i];
    if (Transposes)
      for (int row = 0; row < 8; ++row)
        for (int column = 0; column < 8; ++column)
          tile[row][column] = tiles[i][column][row];
    warp.write(instruction.operands[i], std::bit_cast<Lanes<uint32_t>>(tile));
  }
}

static void decodeLoadTiles(Statement &s) {
  for (const char *modifier : {"sync", "aligned", "m8n8", "b16"})
    s.takeOne({modifier});
  std::vector<Argument> tiles =
      s.getElements(0, 1 << s.takeOne({"x1", "x2", "x4"}));
  Address address = readAddress(s, 1, s.takeSpace(), 16);
  std::vector<Value> results(tiles.size());
  for (Value &result : results)
    result = s.builder.makeTemporary(4);
  Instruction &instruction = s.builder.emit(
      Instruction::Convergent,
      s.take("trans") ? loadTiles<true> : loadTiles<false>, results,
      {address.base, s.builder.getConstant(allLanes, 4)});
  instruction.space = address.space;
  instruction.immediate = address.offset;
  for (size_t i = 0; i < tiles.size(); ++i)
    s.write(tiles[i], results[i]);
}

void shardc::ptx::addMatrixInstructions(InstructionSet &set) {
  set["mma"] = decodeMultiply;
  set["ldmatrix"] = decodeLoadTiles;
}
