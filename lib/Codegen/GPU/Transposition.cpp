//===- Transposition.cpp - Reads across rows, tile by tile ----------------===//
//
// If an operand is contiguous along another dimension than the result, a block
// takes a tile of those two. It reads the operand along its rows into shared
// memory, and then computes the result along the result's.
//
//===----------------------------------------------------------------------===//

#include "Emitters.h"

#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::codegen;

static constexpr int64_t kTileSize = kWarpSize;
/// The padding puts the elements of a column in different banks.
static constexpr int64_t kTilePitch = kTileSize + 1;
/// With a shorter dimension, a warp reads few cache lines as it is.
static constexpr int64_t kMinExtent = 8;
static constexpr size_t kMaxTiles = 4;

/// The stored elements that a pass loads at `position` without any branch.
static SmallVector<Element> findLoads(GridBuilder &builder, const RowPass &pass,
                                      const Index &position) {
  SmallVector<Element> loads, pending;
  for (const Stage &stage : pass.stages)
    pending.push_back({stage.value, position});
  DenseMap<Value, SmallVector<Index, 1>> visited;
  while (!pending.empty()) {
    auto [tensor, at] = pending.pop_back_val();
    if (getNumElements(tensor) == 0 || llvm::is_contained(visited[tensor], at))
      continue;
    visited[tensor].push_back(at);
    Operation *op = tensor.getDefiningOp();
    if (!op)
      loads.push_back({tensor, at});
    else if (!isa<nn::ConcatOp, nn::GatherOp>(op))
      for (OpOperand &use : op->getOpOperands())
        pending.push_back(
            {use.get(), getOperandPosition(builder.space, use, at)});
  }
  return loads;
}

namespace {
class TranspositionEmitter {
public:
  TranspositionEmitter(GridBuilder &builder, const RowPass &pass)
      : builder(builder), space(builder.space), pass(pass) {}

  /// Returns whether any load needs a tile.
  bool findTiles();
  void emit();

private:
  SmallVector<Element> splitIntoDims();
  void emitBlock(ArrayRef<Index> place);
  void forEachInTile(ArrayRef<Index> place, unsigned fast, unsigned slow,
                     function_ref<void(const Index &slot)> body);

  GridBuilder &builder;
  IndexSpace &space;
  const RowPass &pass;
  /// The result's dimensions, as finely as the views cut them.
  SmallVector<Variable> dims;
  Index position;
  /// The one along which the loads in `tiled` are contiguous.
  unsigned across = 0;
  SmallVector<Element> tiled;
};
} // namespace

bool codegen::emitTransposition(GridBuilder &builder, const Kernel &kernel) {
  if (kernel.rows != 1 || kernel.passes.size() != 1 ||
      llvm::any_of(kernel.passes.front().stages,
                   [](const Stage &stage) { return stage.getReduction(); }))
    return false;
  TranspositionEmitter emitter(builder, kernel.passes.front());
  if (!emitter.findTiles())
    return false;
  emitter.emit();
  return true;
}

/// Returns the loads in terms of the dimensions.
SmallVector<Element> TranspositionEmitter::splitIntoDims() {
  position = dims.emplace_back(space.addVariable(pass.length));
  while (true) {
    SmallVector<Element> loads = findLoads(builder, pass, position);
    std::optional<Split> split;
    for (const Element &load : loads)
      split = split ? split : space.findSplit(load.position, dims);
    if (!split)
      return loads;
    Variable outer = space.addVariable(split->outerExtent);
    Variable inner = space.addVariable(split->innerExtent);
    dims.insert(llvm::find(dims, split->variable), outer);
    llvm::replace(dims, split->variable, inner);
    position = position.substitute(split->variable,
                                   Index(outer) * split->innerExtent + inner);
  }
}

bool TranspositionEmitter::findTiles() {
  SmallVector<Element> loads = splitIntoDims();
  auto isLong = [&](const Size &size) {
    return builder.getBound(size) >= kMinExtent;
  };
  if (!isLong(space.getExtent(dims.back())))
    return false;
  for (; across + 1 < dims.size(); ++across) {
    for (const Element &load : loads)
      if (load.position.getStride(dims[across]) == 1 &&
          isLong(space.getExtent(dims[across])) &&
          isLong(load.position.getStride(dims.back())) &&
          tiled.size() < kMaxTiles)
        tiled.push_back(load);
    if (!tiled.empty())
      return true;
  }
  return false;
}

void TranspositionEmitter::emit() {
  Shape blocks = llvm::map_to_vector<4>(
      dims, [&](Variable dim) { return space.getExtent(dim); });
  blocks[across] = ceilDiv(blocks[across], kTileSize);
  blocks.back() = ceilDiv(blocks.back(), kTileSize);
  builder.setNumThreads(kUsualThreads);
  builder.emitPhase(multiplyAll(blocks), [&](const Index &block) {
    emitBlock(builder.addCoordinates(block, blocks));
  });
}

void TranspositionEmitter::emitBlock(ArrayRef<Index> place) {
  for (auto [dim, coordinate] : llvm::zip_equal(dims, place))
    builder.bind(dim, builder.buildIndex(coordinate));
  SmallVector<Storage> tiles;
  for (const Element &load : tiled)
    tiles.push_back(builder.addShared(kTileSize * kTilePitch,
                                      getElementTypeOrSelf(load.tensor)));

  unsigned last = dims.size() - 1;
  forEachInTile(place, across, last, [&](const Index &slot) {
    ElementEmitter emitter(builder);
    for (auto [load, tile] : llvm::zip_equal(tiled, tiles))
      builder.store(emitter.emit(load.tensor, load.position), tile, slot);
  });
  builder.emitBarrier();
  forEachInTile(place, last, across, [&](const Index &slot) {
    ElementEmitter emitter(builder);
    for (auto [load, tile] : llvm::zip_equal(tiled, tiles))
      emitter.provide(load.tensor, load.position, {builder.load(tile, slot)});
    SmallVector<Value> values;
    for (const Stage &stage : pass.stages)
      values.push_back(emitter.emit(stage.value, position));
    for (auto [stage, value] : llvm::zip_equal(pass.stages, values))
      for (unsigned result : stage.results)
        builder.store(value, builder.getResult(result), position);
  });
}

/// The threads of a warp run along dimension `fast`, and the warps along
/// `slow`.
void TranspositionEmitter::forEachInTile(
    ArrayRef<Index> place, unsigned fast, unsigned slow,
    function_ref<void(const Index &slot)> body) {
  constexpr int64_t kWarps = kUsualThreads / kWarpSize;
  constexpr int64_t kTrips = kTileSize / kWarps;
  Coordinates thread =
      builder.addCoordinates(builder.getThread(), {kWarps, kWarpSize});
  auto enter = [&](unsigned dim, const Index &inTile, auto inside) {
    builder.emitIfBelow(place[dim] * kTileSize + inTile,
                        space.getExtent(dims[dim]), [&](const Index &valid) {
                          builder.bind(dims[dim], builder.buildIndex(valid));
                          inside();
                        });
  };
  enter(fast, thread[1], [&] {
    builder.emitLoop({}, Size(kTrips), 1, kTrips, [&](const Index &trip) {
      Index line = trip * kWarps + thread[0];
      enter(slow, line, [&] {
        body(fast == across ? line * kTilePitch + thread[1]
                            : thread[1] * kTilePitch + line);
      });
    });
  });
}
