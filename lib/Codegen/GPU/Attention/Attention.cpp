//===- Attention.cpp - Kernels that store no scores -----------------------===//
//
// A block takes a tile of rows, and goes through the terms a tile at a time: it
// loads their vectors, multiplies, turns the products into weights in
// registers, and adds up the weighted values. A softmax is taken on the way, by
// scaling the sums down whenever a row's maximum grows (Milakov and Gimelshein,
// 2018; Dao et al., 2022). A tile that its masks hide is skipped.
//
//===----------------------------------------------------------------------===//

#include "WarpProducts.h"
#include "WeightedSum.h"

#include "../../ScalarOps.h"
#include "../Emitters.h"
#include "../Team.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace shardc;
using namespace shardc::codegen;

static constexpr double kMinusInfinity =
    -std::numeric_limits<double>::infinity();

namespace {
/// Emits what one block does.
class BlockEmitter {
public:
  /// `place` has the block's coordinates in the batch, and then its tile.
  BlockEmitter(GridBuilder &builder, const WeightedSum &sum,
               const Tiling &tiling, const SymbolRanges &ranges,
               Coordinates place)
      : builder(builder), sum(sum), tiling(tiling), ranges(ranges),
        type(getElementTypeOrSelf(sum.getResult())), warp(builder, type),
        firstRow(place.pop_back_val() * tiling.getRows()),
        batch(std::move(place)),
        values(addTile(skipWidening(sum.getValues()), tiling.terms)),
        sums(builder, values.depth / WarpProducts::kQuadSize, getNumber(0)),
        maxima(builder, 1, getNumber(kMinusInfinity)),
        totals(builder, 1, getNumber(0)) {}

  void emit();

private:
  /// The operands of a product.
  struct Operands {
    Value termSide;
    Tile rows, terms;
  };

  Value getNumber(double number) {
    return buildScalar(builder, builder.getFloatAttr(type, number));
  }
  Value replace(Value value, double from, double to);
  Index locate(Value tensor, ArrayRef<Index> last) const;

  Tile addTile(Value tensor, int64_t count);
  void loadTile(const Tile &tile, Value tensor, const Index &first);

  using WeightVisitor = function_ref<void(unsigned row, int64_t number,
                                          const Index &position, Value exists)>;
  void forEachWeight(const Index &firstTerm, WeightVisitor visit);
  Value buildShowsAny(const Index &firstTerm);
  Fragment buildWeights(ArrayRef<Operands> operands, const Index &firstTerm);
  void takeSoftmax(Fragment &scores);
  void storeResults();

  GridBuilder &builder;
  const WeightedSum &sum;
  const Tiling &tiling;
  const SymbolRanges &ranges;
  Type type;
  WarpProducts warp;
  Index firstRow;
  Coordinates batch;
  Tile values;
  FragmentVariable sums;
  /// For a softmax: each row's maximum so far, and the thread's share of the
  /// sum of its exponentials.
  FragmentVariable maxima, totals;
};
} // namespace

void BlockEmitter::emit() {
  SmallVector<Operands, 2> operands;
  for (nn::ContractOp product : sum.getProducts()) {
    Value rowSide = sum.getRowSide(product),
          termSide = sum.getTermSide(product);
    if (getTileType(product) != type) {
      rowSide = skipWidening(rowSide);
      termSide = skipWidening(termSide);
    }
    Tile rows = addTile(rowSide, tiling.getRows());
    loadTile(rows, rowSide, firstRow);
    operands.push_back({termSide, rows, addTile(termSide, tiling.terms)});
  }

  Size numTiles = ceilDiv(sum.getNumTerms(), tiling.terms);
  builder.emitLoop({}, numTiles, 1, numTiles, [&](const Index &tile) {
    Index firstTerm = tile * tiling.terms;
    builder.emitIf(buildShowsAny(firstTerm), [&] {
      for (const Operands &each : operands)
        loadTile(each.terms, each.termSide, firstTerm);
      loadTile(values, skipWidening(sum.getValues()), firstTerm);
      builder.emitBarrier();

      Fragment weights = buildWeights(operands, firstTerm);
      if (sum.takesSoftmax())
        takeSoftmax(weights);
      warp.accumulate(weights, values, sums);
    });
  });
  storeResults();
}

Value BlockEmitter::replace(Value value, double from, double to) {
  Value matches = arith::CmpFOp::create(builder, arith::CmpFPredicate::OEQ,
                                        value, getNumber(from));
  return arith::SelectOp::create(builder, matches, getNumber(to), value);
}

/// The position in `tensor` that has the coordinates `last` in the block's part
/// of the batch.
Index BlockEmitter::locate(Value tensor, ArrayRef<Index> last) const {
  Coordinates coordinates = batch;
  llvm::append_range(coordinates, last);
  return linearize(coordinates, nn::getShape(tensor));
}

//===----------------------------------------------------------------------===//
// Tiles
//===----------------------------------------------------------------------===//

/// The longest run up to `most` that vectors of `tensor` are a multiple of.
static unsigned chooseRun(Value tensor, unsigned most) {
  while (!nn::getShape(tensor).back().divideExactly(most))
    most /= 2;
  return most;
}

Tile BlockEmitter::addTile(Value tensor, int64_t count) {
  Type element = getElementTypeOrSelf(tensor);
  int64_t depth = Tiling::getDepth(tensor, ranges);
  int64_t pitch = Tiling::getPitch(depth, element);
  return {builder.addShared(count * pitch, element), count, depth, pitch};
}

/// Loads the vectors from `first` on, with zeros for what the tensor lacks.
void BlockEmitter::loadTile(const Tile &tile, Value tensor,
                            const Index &first) {
  Type element = tile.storage.elementType;
  Shape shape = nn::getShape(tensor);
  unsigned run =
      chooseRun(tensor, LaneSet::kVectorBytes / nn::getElementBytes(element));
  Size numRuns = tile.count * tile.depth / run;
  auto loadRun = [&](const Index &number) {
    Coordinates at =
        builder.addCoordinates(number, {tile.count, tile.depth / run});
    ElementEmitter emitter(builder, run);
    LaneSet &lanes = emitter.lanes;
    Storage loaded = builder.addRegisters(run, element);
    lanes.store(lanes.spread({getNumber(0)}), loaded, lanes.getLane());
    builder.emitIfBelow(first + at[0], shape.end()[-2], [&](const Index &row) {
      Size length = *shape.back().divideExactly(run);
      builder.emitIfBelow(at[1], length, [&](const Index &piece) {
        Index position = locate(tensor, {row, piece * run + lanes.getLane()});
        lanes.store(emitter.emitLanes(tensor, position), loaded,
                    lanes.getLane());
      });
    });
    lanes.store(lanes.spread(lanes.load(loaded, lanes.getLane())), tile.storage,
                at[0] * tile.pitch + at[1] * run + lanes.getLane());
  };
  builder.emitLoop(builder.getThread(), numRuns, builder.getNumThreads(),
                   numRuns, loadRun);
}

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

/// Goes through the thread's weights in a tile. One beyond the last row or term
/// gets the position of that.
void BlockEmitter::forEachWeight(const Index &firstTerm, WeightVisitor visit) {
  auto clamp = [&](const Index &index, const Size &count) {
    if (count == 1 || builder.space.isBelow(index, count))
      return count == 1 ? Index() : index;
    Value wanted = builder.buildIndex(index);
    return builder.addIndex(
        arith::MinSIOp::create(builder, wanted, builder.buildSize(count - 1)),
        count);
  };
  std::array rows{clamp(firstRow + warp.getRow(0), sum.getNumRows()),
                  clamp(firstRow + warp.getRow(1), sum.getNumRows())};
  for (int64_t number : llvm::seq(tiling.terms / WarpProducts::kQuadSize)) {
    Index term = firstTerm + warp.getColumn(number, WarpProducts::kPair);
    Value exists = builder.buildIsLess(term, sum.getNumTerms());
    term = clamp(term, sum.getNumTerms());
    for (unsigned row : {0, 1}) {
      std::array last{rows[row], term};
      if (sum.hasTransposedWeights())
        std::swap(last[0], last[1]);
      visit(row, number, locate(sum.getWeights(), last), exists);
    }
  }
}

/// Whether the masks show any weight of the tile to any thread of the block.
/// This is a barrier too, after which the tiles may be overwritten.
Value BlockEmitter::buildShowsAny(const Index &firstTerm) {
  SmallVector<Hiding> hidings = sum.findHidings();
  auto getTruth = [&](bool truth) {
    return buildScalar(builder, builder.getBoolAttr(truth));
  };
  if (hidings.empty()) {
    builder.emitBarrier();
    return getTruth(true);
  }

  ElementEmitter emitter(builder);
  Value showsAny = getTruth(false);
  forEachWeight(firstTerm, [&](unsigned, int64_t, const Index &at, Value) {
    Value shows = getTruth(true);
    for (auto [mask, hidesIf] : hidings) {
      Value flag = emitter.emit(mask, at);
      flag = arith::XOrIOp::create(builder, flag, getTruth(hidesIf));
      shows = arith::AndIOp::create(builder, shows, flag);
    }
    showsAny = arith::OrIOp::create(builder, showsAny, shows);
  });
  Type word = builder.getI32Type();
  Value any =
      NVVM::BarrierOp::create(builder, word, /*barrierId=*/Value(),
                              /*numberOfThreads=*/Value(),
                              builder.getAttr<NVVM::BarrierReductionAttr>(
                                  NVVM::BarrierReduction::OR),
                              arith::ExtUIOp::create(builder, word, showsAny))
          .getRes();
  return arith::TruncIOp::create(builder, builder.getI1Type(), any);
}

Fragment BlockEmitter::buildWeights(ArrayRef<Operands> operands,
                                    const Index &firstTerm) {
  auto products = llvm::map_to_vector(operands, [&](const Operands &each) {
    return warp.multiply(each.rows, each.terms);
  });
  Value nothing = getNumber(sum.takesSoftmax() ? kMinusInfinity : 0);
  // Clamped positions coincide, so each weight has an emitter of its own.
  Fragment weights;
  forEachWeight(firstTerm, [&](unsigned row, int64_t number, const Index &at,
                               Value exists) {
    ElementEmitter emitter(builder);
    for (auto [product, elements] : zip_equal(sum.getProducts(), products))
      emitter.provide(product->getResult(0), at, {elements[row][number]});
    Value weight = emitter.emit(sum.getWeights(), at);
    weights[row].push_back(
        arith::SelectOp::create(builder, exists, weight, nothing));
  });
  return weights;
}

/// Turns scores into exponentials, and brings all sums to the same scale.
void BlockEmitter::takeSoftmax(Fragment &scores) {
  Fragment newMaxima = maxima.load(), newTotals = totals.load();
  Fragment newSums = sums.load();
  for (unsigned row : {0, 1}) {
    Value &max = newMaxima[row].front(), &total = newTotals[row].front();
    Value old = max;
    max = combineInPairs(builder, nn::Combiner::Max, scores[row]);
    max = warp.combineInQuad(nn::Combiner::Max, max);
    max = combineInPairs(builder, nn::Combiner::Max, {old, max});

    // -inf minus -inf would be NaN.
    Value shift = replace(max, kMinusInfinity, 0);
    auto exponentiate = [&](Value score) -> Value {
      return math::ExpOp::create(builder,
                                 arith::SubFOp::create(builder, score, shift));
    };
    Value scale = exponentiate(old);
    for (Value &each : newSums[row])
      each = arith::MulFOp::create(builder, each, scale);
    for (Value &score : scores[row])
      score = exponentiate(score);
    total = math::FmaOp::create(
        builder, total, scale,
        combineInPairs(builder, nn::Combiner::Sum, scores[row]));
  }
  maxima.store(newMaxima);
  totals.store(newTotals);
  sums.store(newSums);
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

void BlockEmitter::storeResults() {
  Value result = sum.getResult();
  Fragment elements = sums.load(), rowMaxima = maxima.load();
  Fragment rowTotals = totals.load();
  int64_t dealt = WarpProducts::getRunOfSums(values);
  unsigned run = chooseRun(result, dealt);
  for (unsigned number : {0, 1}) {
    Value total;
    if (sum.takesSoftmax()) {
      total = warp.combineInQuad(nn::Combiner::Sum, rowTotals[number].front());
      Value divisor = replace(total, 0, 1);
      Value scale = arith::DivFOp::create(builder, getNumber(1), divisor);
      for (Value &element : elements[number])
        element = arith::MulFOp::create(builder, element, scale);
    }

    auto storeRow = [&](const Index &row) {
      if (total) {
        builder.emitIf(builder.buildIsLess(warp.getMember(), Size(1)), [&] {
          Index at = locate(sum.getRowStatistic(), row);
          builder.store(rowMaxima[number].front(), builder.getResult(0), at);
          builder.store(total, builder.getResult(1), at);
        });
      }
      ArrayRef<Value> all = elements[number];
      for (size_t first = 0; first < all.size(); first += run) {
        Index column = warp.getColumn(first, dealt);
        Size width = nn::getShape(result).back();
        builder.emitIf(builder.buildIsLess(column, width), [&] {
          LaneSet lanes(builder, run);
          lanes.store(all.slice(first, run), builder.getResult(total ? 2 : 0),
                      locate(result, {row, column + lanes.getLane()}));
        });
      }
    };
    builder.emitIfBelow(firstRow + warp.getRow(number), sum.getNumRows(),
                        storeRow);
  }
}

//===----------------------------------------------------------------------===//
// The kernel
//===----------------------------------------------------------------------===//

LogicalResult codegen::verifyAttention(const Kernel &kernel) {
  Operation *last = kernel.loneStage;
  std::optional<WeightedSum> sum = WeightedSum::match(last);
  auto ops = llvm::to_vector(
      llvm::make_pointer_range(last->getBlock()->without_terminator()));
  if (!sum || !Tiling::plan(*sum, kernel.ranges) ||
      !sum->keepsProductsInTiles(ops) ||
      !llvm::equal(last->getResults(), last->getNextNode()->getOperands()))
    return last->emitOpError("cannot be part of this kernel");
  for (Operation *op : llvm::drop_end(ops)) {
    bool isSource = isFusible(op) && op->getNumOperands() == 0;
    if (!isSource && !isView(op) && !isElementwise(op) &&
        !llvm::is_contained(sum->getProducts(), dyn_cast<nn::ContractOp>(op)))
      return op->emitOpError("cannot be part of this kernel");
  }
  return success();
}

void codegen::emitAttention(GridBuilder &builder, const Kernel &kernel) {
  WeightedSum sum = *WeightedSum::match(kernel.loneStage);
  Tiling tiling = *Tiling::plan(sum, kernel.ranges);
  Shape grid = nn::getShape(sum.getResult());
  grid.pop_back();
  grid.back() = ceilDiv(grid.back(), tiling.getRows());
  builder.setNumThreads(tiling.warps * kWarpSize);
  builder.emitPhase(multiplyAll(grid), [&](const Index &block) {
    BlockEmitter(builder, sum, tiling, kernel.ranges,
                 builder.addCoordinates(block, grid))
        .emit();
  });
}
