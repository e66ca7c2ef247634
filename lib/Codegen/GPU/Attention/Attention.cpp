//===- Attention.cpp - Kernels that store no scores -----------------------===//
//
// A block takes a tile of rows, and goes through the terms a tile at a time: it
// loads their vectors, multiplies, turns the products into weights in
// registers, and adds up the weighted values. A softmax is taken on the way, by
// scaling the sums down whenever a row's maximum grows (Milakov and Gimelshein,
// 2018; Dao et al., 2022). A tile that its masks hide is skipped.
//
//===----------------------------------------------------------------------===//

#include "Results.h"
#include "WarpProducts.h"

#include "../../Common/ScalarOps.h"
#include "../Emitters.h"
#include "../Exponentials.h"
#include "../ThreadGroup.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace shardc;
using namespace shardc::codegen;

namespace {
/// Emits what one block does.
class BlockEmitter {
public:
  /// `place` has the block's coordinates in the batch, and then its tile.
  BlockEmitter(GridBuilder &builder, const WeightedSum &sum,
               const Tiling &tiling, const SymbolRanges &ranges,
               Results &results, Coordinates place, const Index &chunk)
      : builder(builder), sum(sum), tiling(tiling), ranges(ranges),
        results(results), type(getElementTypeOrSelf(sum.getResult())),
        warp(builder, type), firstRow(place.pop_back_val() * tiling.getRows()),
        batch(std::move(place)), chunk(chunk),
        numTiles(ceilDiv(sum.getNumTerms(), tiling.terms)),
        values(addTermTile(skipWidening(sum.getValues()))),
        sums(builder, values.depth / WarpProducts::kQuadSize, getNumber(0)),
        maxima(builder, 1, getNumber(kMinusInfinity)),
        totals(builder, 1, getNumber(0)) {}

  void emit();

private:
  /// The operands of a product.
  struct Operands {
    Tile rows, terms;
  };

  Value getNumber(double number) {
    return buildScalar(builder, builder.getFloatAttr(type, number));
  }
  Value getTruth(bool truth) {
    return buildScalar(builder, builder.getBoolAttr(truth));
  }
  Tile addTermTile(Value tensor) {
    return {builder, tensor, tiling.terms, tiling.buffers, ranges};
  }

  void emitPlainLoop();
  void emitOverlappedLoop();
  void startLoading(const Index &tile, const Index &buffer);
  void addTerms(const Index &tile, const Index &buffer);
  Value buildBarrier(Value flag);

  using WeightVisitor = function_ref<void(unsigned row, int64_t number,
                                          const Index &position, Value exists)>;
  void forEachWeight(const Index &firstTerm, WeightVisitor visit);
  Value buildShowsAny(const Index &firstTerm);
  Fragment buildWeights(const Index &firstTerm, const Index &buffer);
  void takeSoftmax(Fragment &scores);
  void storeResults();

  GridBuilder &builder;
  const WeightedSum &sum;
  const Tiling &tiling;
  const SymbolRanges &ranges;
  Results &results;
  Type type;
  WarpProducts warp;
  Index firstRow;
  Coordinates batch;
  Index chunk;
  Size numTiles;
  SmallVector<Operands, 2> operands;
  Tile values;
  FragmentVariable sums;
  /// For a softmax: each row's maximum so far, and the thread's share of the
  /// sum of its exponentials.
  FragmentVariable maxima, totals;
};
} // namespace

void BlockEmitter::emit() {
  for (nn::ContractOp product : sum.getProducts()) {
    Value rowSide = sum.getRowSide(product),
          termSide = sum.getTermSide(product);
    if (getTileType(product) != type) {
      rowSide = skipWidening(rowSide);
      termSide = skipWidening(termSide);
    }
    Tile rows(builder, rowSide, tiling.getRows(), 1, ranges);
    rows.startLoading(builder, batch, firstRow);
    operands.push_back({rows, addTermTile(termSide)});
  }

  auto emitLoop = [&] {
    tiling.buffers == 1 ? emitPlainLoop() : emitOverlappedLoop();
  };
  // Tensor cores take the weights rounded to 16 bits.
  if (values.suitsTensorCores())
    withQuickExps(builder, emitLoop);
  else
    emitLoop();
  storeResults();
}

//===----------------------------------------------------------------------===//
// The loop over the terms
//===----------------------------------------------------------------------===//

void BlockEmitter::emitPlainLoop() {
  builder.emitLoop(chunk, numTiles, results.getNumChunks(), numTiles,
                   [&](const Index &tile) {
                     builder.emitIf(
                         buildBarrier(buildShowsAny(tile * tiling.terms)), [&] {
                           startLoading(tile, {});
                           finishLoading(builder);
                           builder.emitBarrier();
                           addTerms(tile, {});
                         });
                   });
}

/// Each trip starts to load a tile, and then adds the one of the trip before.
/// Its barrier says both that the one has arrived, and that the other's buffer
/// is free.
void BlockEmitter::emitOverlappedLoop() {
  auto addVariable = [&](Value initial) {
    Storage variable = builder.addRegisters(1, initial.getType());
    builder.store(initial, variable, {});
    return variable;
  };
  Storage isLoading = addVariable(getTruth(false));
  Storage lastBuffer = addVariable(builder.buildSize(0));
  const Size &step = results.getNumChunks();
  Size end = numTiles + step;
  builder.emitLoop(chunk, end, step, end, [&](const Index &next) {
    Storage showsAny = addVariable(getTruth(false));
    builder.emitIfBelow(next, numTiles, [&](const Index &tile) {
      builder.store(buildShowsAny(tile * tiling.terms), showsAny, {});
    });
    finishLoading(builder);
    Value isShown = buildBarrier(builder.load(showsAny, {}));

    Index full = builder.addIndex(builder.load(lastBuffer, {}), 2);
    Index free = Index(1) - full;
    auto getTile = [&](const Index &number) {
      return builder.addIndex(builder.buildIndex(number), numTiles);
    };
    builder.emitIf(isShown, [&] { startLoading(getTile(next), free); });
    builder.emitIf(builder.load(isLoading, {}),
                   [&] { addTerms(getTile(next - step), full); });
    builder.store(isShown, isLoading, {});
    builder.store(builder.buildIndex(free), lastBuffer, {});
  });
}

void BlockEmitter::startLoading(const Index &tile, const Index &buffer) {
  for (const Operands &each : operands)
    each.terms.inBuffer(buffer).startLoading(builder, batch,
                                             tile * tiling.terms);
  values.inBuffer(buffer).startLoading(builder, batch, tile * tiling.terms);
}

void BlockEmitter::addTerms(const Index &tile, const Index &buffer) {
  Fragment weights = buildWeights(tile * tiling.terms, buffer);
  if (sum.takesSoftmax())
    takeSoftmax(weights);
  warp.accumulate(weights, values.inBuffer(buffer), sums);
}

/// A barrier that tells whether any thread of the block has `flag`.
Value BlockEmitter::buildBarrier(Value flag) {
  if (matchPattern(flag, m_One())) {
    builder.emitBarrier();
    return flag;
  }
  Type word = builder.getI32Type();
  Value any =
      NVVM::BarrierOp::create(builder, word, /*barrierId=*/Value(),
                              /*numberOfThreads=*/Value(),
                              builder.getAttr<NVVM::BarrierReductionAttr>(
                                  NVVM::BarrierReduction::OR),
                              arith::ExtUIOp::create(builder, word, flag))
          .getRes();
  return arith::TruncIOp::create(builder, builder.getI1Type(), any);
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
      visit(row, number, locate(sum.getWeights(), batch, last), exists);
    }
  }
}

/// Whether the masks show any of the thread's weights in the tile.
Value BlockEmitter::buildShowsAny(const Index &firstTerm) {
  SmallVector<Hiding> hidings = sum.findHidings();
  if (hidings.empty())
    return getTruth(true);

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
  return showsAny;
}

Fragment BlockEmitter::buildWeights(const Index &firstTerm,
                                    const Index &buffer) {
  auto products = llvm::map_to_vector(operands, [&](const Operands &each) {
    return warp.multiply(each.rows, each.terms.inBuffer(buffer));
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

    Value shift = buildShift(builder, max);
    Value scale = buildExp(builder, old, shift);
    for (Value &each : newSums[row])
      each = arith::MulFOp::create(builder, each, scale);
    for (Value &score : scores[row])
      score = buildExp(builder, score, shift);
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
  Shape shape = nn::getShape(sum.getResult());
  Fragment elements = sums.load(), rowMaxima = maxima.load();
  Fragment rowTotals = totals.load();
  int64_t dealt = WarpProducts::getRunOfSums(values);
  unsigned run = chooseRun(sum.getResult(), dealt);
  for (unsigned number : {0, 1}) {
    Value total;
    if (sum.takesSoftmax()) {
      total = warp.combineInQuad(nn::Combiner::Sum, rowTotals[number].front());
      Value divisor = buildDivisor(builder, total);
      Value scale = arith::DivFOp::create(builder, getNumber(1), divisor);
      for (Value &element : elements[number])
        element = arith::MulFOp::create(builder, element, scale);
    }

    auto storeRow = [&](const Index &rowInMatrix) {
      Coordinates place = batch;
      place.push_back(rowInMatrix);
      Index row = linearize(place, ArrayRef(shape).drop_back());
      if (total)
        builder.emitIf(builder.buildIsLess(warp.getMember(), Size(1)), [&] {
          results.storeStatistics(row, chunk, rowMaxima[number].front(), total);
        });
      ArrayRef<Value> all = elements[number];
      for (size_t first = 0; first < all.size(); first += run)
        builder.emitIfBelow(builder.space.floorDiv(warp.getColumn(first, dealt),
                                                   run, values.depth / run),
                            *shape.back().divideExactly(run),
                            [&](const Index &piece) {
                              results.storeElements(row, chunk, piece * run,
                                                    all.slice(first, run));
                            });
    };
    builder.emitIfBelow(firstRow + warp.getRow(number), sum.getNumRows(),
                        storeRow);
  }
}

//===----------------------------------------------------------------------===//
// The kernel
//===----------------------------------------------------------------------===//

static bool yieldsOnly(const WeightedSum &sum, Operation *root) {
  SmallVector<Value> results(root->getResults());
  Operation *next = root->getNextNode();
  for (Operation *op : sum.findEpilogue()) {
    if (op != next)
      return false;
    results.back() = op->getResult(0);
    next = op->getNextNode();
  }
  return !next->getNextNode() && llvm::equal(results, next->getOperands());
}

LogicalResult codegen::verifyAttention(const Kernel &kernel) {
  Operation *root = kernel.loneStage;
  std::optional<WeightedSum> sum = WeightedSum::match(root);
  auto ops = llvm::to_vector(llvm::make_pointer_range(llvm::make_range(
      root->getBlock()->begin(), std::next(root->getIterator()))));
  if (!sum || !Tiling::plan(*sum, kernel.ranges) ||
      !sum->keepsProductsInTiles(ops) || !yieldsOnly(*sum, root))
    return root->emitOpError("cannot be part of this kernel");
  for (Operation *op : llvm::drop_end(ops)) {
    bool isSource = isFusible(op) && op->getNumOperands() == 0;
    if (!isSource && !isView(op) && !isElementwise(op) &&
        !isa<nn::ConcatOp, nn::GatherOp>(op) &&
        !llvm::is_contained(sum->getProducts(), dyn_cast<nn::ContractOp>(op)))
      return op->emitOpError("cannot be part of this kernel");
  }
  return success();
}

void codegen::emitAttention(GridBuilder &builder, const Kernel &kernel) {
  WeightedSum sum = *WeightedSum::match(kernel.loneStage);
  Tiling tiling = *Tiling::plan(sum, kernel.ranges);
  builder.setNumThreads(tiling.warps * kWarpSize);
  Results results(builder, sum, tiling);

  Shape grid = nn::getShape(sum.getResult());
  grid.back() = results.getNumChunks();
  Size numRowTiles = grid.end()[-2] =
      ceilDiv(sum.getNumRows(), tiling.getRows());
  builder.emitPhase(multiplyAll(grid), [&](const Index &block) {
    Coordinates place = builder.addCoordinates(block, grid);
    Index chunk = place.pop_back_val();
    // Under a causal mask the last queries take longest, so they start first.
    if (!sum.hasTransposedWeights() && numRowTiles != 1)
      place.back() = builder.addIndex(
          builder.buildIndex(Index(numRowTiles - 1) - place.back()),
          numRowTiles);
    BlockEmitter(builder, sum, tiling, kernel.ranges, results, place, chunk)
        .emit();
  });
  results.emitMerge();
}
