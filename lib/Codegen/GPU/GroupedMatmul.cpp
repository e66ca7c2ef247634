//===- GroupedMatmul.cpp - The kernel of a grouped matmul -----------------===//
//
// A block computes one tile of the result. The operands' tiles pass through a
// ring of buffers in shared memory, which `cp.async` fills ahead of the warps.
//
// The host never learns the groups' sizes. It launches blocks for the most
// tiles that the rows could need, and each finds its group from the offsets:
//
//   offsets    0     70 70    100       with tiles of 64 rows
//   tile       0  1  -  2               and the block of tile 3 has no work
//
// A warp skips the strips of 16 rows that lie past its group's end, so a few
// tokens cost little more than reading their experts. Terms are added in one
// order whatever the tiles are, so a row's result depends on no other row.
//
// In the outer form, a block has a tile of one group's matrix, and that group's
// rows are its terms.
//
//===----------------------------------------------------------------------===//

#include "Attention/WarpProducts.h"
#include "Attention/WeightedSum.h"
#include "Emitters.h"

#include "../Common/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace shardc;
using namespace shardc::codegen;

/// Tensor cores take squares of this size, and give a strip of so many rows.
static constexpr int64_t kStrip = 16;
static constexpr int64_t kNumBuffers = 3;

namespace {
/// How a block's warps share its tile of the result.
struct GroupedTiling {
  int64_t getRows() const { return rowWarps * warpRows; }
  int64_t getColumns() const { return columnWarps * warpColumns; }

  int64_t rowWarps, columnWarps, warpRows, warpColumns;
  /// The terms in one buffer.
  int64_t terms;
};

/// The indices from `first` to just before `end`.
struct IndexRun {
  Index first, end;
};

/// An operand's tile. A *line* is a row or a column of the result.
struct OperandTile {
  /// The element of `line` for `term`.
  Index locate(const Index &line, const Index &term) const {
    return hasContiguousTerms ? line * tile.pitch + term
                              : term * tile.pitch + line;
  }

  Tile tile;
  bool hasContiguousTerms;
};

class GroupedMatmulEmitter {
public:
  GroupedMatmulEmitter(GridBuilder &builder, nn::GroupedMatmulOp op);

  void emitRowsOfGroups();
  void emitOuterProducts();

private:
  GroupedTiling chooseTiling() const;
  Value loadOffset(const Index &group);
  std::pair<Value, Value> findRowTile(const Index &number);
  void emitTile(const Index &group, const IndexRun &rows,
                const IndexRun &columns, const IndexRun &terms);
  OperandTile addTile(Value tensor, int64_t lines, bool hasContiguousTerms);
  void startLoading(const Tile &tile, const Coordinates &batch,
                    const IndexRun &vectors, const IndexRun &elements,
                    const Index &numNeeded);
  void forEachStrip(const Index &numRows,
                    function_ref<void(int64_t, const Index &)> body);
  void multiplyOnTensorCores(const OperandTile &lhs, const OperandTile &rhs,
                             const Index &numRows);
  void multiplyByFMAs(const OperandTile &lhs, const OperandTile &rhs,
                      const Index &numRows);
  void storeSums(const Coordinates &batch, const IndexRun &rows,
                 const Index &firstColumn);

  GridBuilder &builder;
  nn::GroupedMatmulOp op;
  bool isOuter;
  Size numGroups, numRows, numColumns, numTerms;
  GroupedTiling tiling;

  // These last for the phase.
  std::optional<WarpProducts> products;
  /// The warp's first row and column in the block's tile.
  Index warpRow, warpColumn, lane;
  /// One for each of the warp's strips.
  SmallVector<FragmentVariable> sums;
};
} // namespace

GroupedMatmulEmitter::GroupedMatmulEmitter(GridBuilder &builder,
                                           nn::GroupedMatmulOp op)
    : builder(builder), op(op), isOuter(op.getForm() == nn::GroupedForm::Outer),
      numGroups(nn::getShape(op.getOffsets())[0] - 1),
      numRows(nn::getShape(op.getLhs())[isOuter]),
      numColumns(nn::getShape(op.getResult()).back()),
      numTerms(nn::getShape(op.getLhs())[!isOuter]), tiling(chooseTiling()) {
  builder.setNumThreads(tiling.rowWarps * tiling.columnWarps * kWarpSize);
  Coordinates place = builder.addCoordinates(
      builder.getThread(), {tiling.rowWarps, tiling.columnWarps, kWarpSize});
  warpRow = place[0] * tiling.warpRows;
  warpColumn = place[1] * tiling.warpColumns;
  lane = place[2];
}

/// With few rows a group, the time goes into reading the matrices. Tiles are
/// then narrow and deep, so that many blocks each have many loads in flight.
GroupedTiling GroupedMatmulEmitter::chooseTiling() const {
  nn::GroupedMatmulOp matmul = op;
  int64_t bytes = nn::getElementBytes(matmul.getLhs().getType());
  int64_t rows = builder.getBound(numRows);
  if (!isOuter) {
    // Groups are seldom even, so a tile has room for twice the mean.
    int64_t expected = builder.getBound(matmul.getExpectedRows().getValue());
    rows = std::min(
        rows, 2 * expected / std::max<int64_t>(builder.getBound(numGroups), 1));
  }
  rows = roundToPowerOfTwo(rows, kStrip, bytes == 8 ? 32 : 128);
  bool isNarrow = rows == kStrip;
  int64_t warpRows = std::min<int64_t>(rows, 64);
  int64_t warpColumns = isNarrow ? kStrip : 2 * kStrip;
  int64_t columnWarps = roundToPowerOfTwo(
      llvm::divideCeil(builder.getBound(numColumns), warpColumns), 1, 4);
  int64_t termBytes = isNarrow ? 256 : rows > 64 ? 64 : 128;
  return {rows / warpRows, columnWarps, warpRows, warpColumns,
          roundToPowerOfTwo(builder.getBound(numTerms), kStrip,
                            std::max(termBytes / bytes, kStrip))};
}

//===----------------------------------------------------------------------===//
// Which tile a block has
//===----------------------------------------------------------------------===//

/// As an `i32`, which a shuffle can take.
Value GroupedMatmulEmitter::loadOffset(const Index &group) {
  return builder.convertInteger(
      ElementEmitter(builder).emit(op.getOffsets(), group),
      builder.getI32Type());
}

/// The group and the first row of tile `number`, or -1 if there are fewer
/// tiles. Each warp counts the tiles of 32 groups at a time.
std::pair<Value, Value> GroupedMatmulEmitter::findRowTile(const Index &number) {
  using namespace arith;
  Type i32 = builder.getI32Type();
  auto constant = [&](int64_t value) {
    return buildScalar(builder, builder.getI32IntegerAttr(value));
  };
  auto narrow = [&](const Index &index) {
    return builder.convertInteger(builder.buildIndex(index), i32);
  };
  auto shuffle = [&](Value value, int32_t other, gpu::ShuffleMode mode) {
    return gpu::ShuffleOp::create(builder, value, other, kWarpSize, mode);
  };
  // The tiles that are still to be passed, and what this lane has found.
  Storage ahead = builder.addRegisters(1, i32);
  std::array found{builder.addRegisters(1, i32), builder.addRegisters(1, i32)};
  builder.store(narrow(number), ahead, {});
  for (const Storage &each : found)
    builder.store(constant(-1), each, {});

  Value tileRows = constant(tiling.getRows());
  builder.emitLoop({}, numGroups, kWarpSize, numGroups, [&](const Index &base) {
    Value group = narrow(base + lane);
    auto loadClamped = [&](const Index &at) {
      Value index = MinSIOp::create(builder, narrow(at), narrow(numGroups));
      return loadOffset(builder.addIndex(index, numGroups + 1));
    };
    Value first = loadClamped(base + lane);
    Value rows =
        SubIOp::create(builder, loadClamped(base + lane + Size(1)), first);
    rows = AddIOp::create(builder, rows, constant(tiling.getRows() - 1));
    Value own = DivUIOp::create(builder, rows, tileRows), total = own;
    for (int32_t distance = 1; distance < kWarpSize; distance *= 2) {
      auto below = shuffle(total, distance, gpu::ShuffleMode::UP);
      Value sum = AddIOp::create(builder, total, below.getShuffleResult());
      total = SelectOp::create(builder, below.getValid(), sum, total);
    }
    Value left = builder.load(ahead, {});
    Value tile =
        SubIOp::create(builder, left, SubIOp::create(builder, total, own));
    builder.emitIf(CmpIOp::create(builder, CmpIPredicate::ult, tile, own), [&] {
      builder.store(group, found[0], {});
      Value skipped = MulIOp::create(builder, tile, tileRows);
      builder.store(AddIOp::create(builder, first, skipped), found[1], {});
    });
    total =
        shuffle(total, kWarpSize - 1, gpu::ShuffleMode::IDX).getShuffleResult();
    builder.store(SubIOp::create(builder, left, total), ahead, {});
  });

  auto share = [&](const Storage &own) {
    Value value = builder.load(own, {});
    for (int32_t distance = 1; distance < kWarpSize; distance *= 2)
      value = MaxSIOp::create(
          builder, value,
          shuffle(value, distance, gpu::ShuffleMode::XOR).getShuffleResult());
    return value;
  };
  Value group = share(found[0]);
  return {group, share(found[1])};
}

void GroupedMatmulEmitter::emitRowsOfGroups() {
  Size rowTiles =
      Size::min(numRows, Size::floorDiv(numRows, tiling.getRows()) + numGroups);
  Size columnTiles = ceilDiv(numColumns, tiling.getColumns());
  builder.emitPhase(rowTiles * columnTiles, [&](const Index &block) {
    Coordinates at = builder.addCoordinates(block, {rowTiles, columnTiles});
    std::pair<Value, Value> found = findRowTile(at[0]);
    Value hasWork = arith::CmpIOp::create(
        builder, arith::CmpIPredicate::sge, found.first,
        buildScalar(builder, builder.getI32IntegerAttr(0)));
    builder.emitIf(hasWork, [&] {
      Index group = builder.addIndex(found.first, numGroups);
      IndexRun rows = {
          builder.addIndex(found.second, numRows),
          builder.addIndex(loadOffset(group + Size(1)), numRows + 1)};
      emitTile(group, rows, {at[1] * tiling.getColumns(), numColumns},
               {{}, numTerms});
    });
  });
}

void GroupedMatmulEmitter::emitOuterProducts() {
  Shape tiles = {numGroups, ceilDiv(numRows, tiling.getRows()),
                 ceilDiv(numColumns, tiling.getColumns())};
  builder.emitPhase(multiplyAll(tiles), [&](const Index &block) {
    Coordinates at = builder.addCoordinates(block, tiles);
    IndexRun terms = {
        builder.addIndex(loadOffset(at[0]), numTerms + 1),
        builder.addIndex(loadOffset(at[0] + Size(1)), numTerms + 1)};
    emitTile(at[0], {at[1] * tiling.getRows(), numRows},
             {at[2] * tiling.getColumns(), numColumns}, terms);
  });
}

//===----------------------------------------------------------------------===//
// Loading
//===----------------------------------------------------------------------===//

OperandTile GroupedMatmulEmitter::addTile(Value tensor, int64_t lines,
                                          bool hasContiguousTerms) {
  int64_t count = lines, depth = tiling.terms;
  if (!hasContiguousTerms)
    std::swap(count, depth);
  return {Tile(builder, tensor, count, depth, kNumBuffers), hasContiguousTerms};
}

/// Fills the tile's first `numNeeded` vectors, with zeros past the runs' ends.
/// `elements` ends where the tensor's vectors do.
void GroupedMatmulEmitter::startLoading(const Tile &tile,
                                        const Coordinates &batch,
                                        const IndexRun &vectors,
                                        const IndexRun &elements,
                                        const Index &numNeeded) {
  Shape shape = nn::getShape(tile.tensor);
  unsigned run =
      chooseRun(tile.tensor, LaneSet::kVectorBytes /
                                 nn::getElementBytes(tile.tensor.getType()));
  int64_t runsInVector = tile.depth / run;
  Size length = *shape.back().divideExactly(run);
  auto loadRun = [&](const Index &number) {
    Coordinates at = builder.addCoordinates(number, {tile.count, runsInVector});
    ElementEmitter emitter(builder, run);
    Index to = at[0] * tile.pitch + at[1] * run + emitter.lanes.getLane();
    Index piece = builder.space.floorDiv(elements.first, run, length) + at[1];
    Value hasVector = builder.buildIsLess(vectors.first + at[0], vectors.end);
    Value exists = arith::AndIOp::create(builder, hasVector,
                                         builder.buildIsLess(piece, length));
    builder.emitIf(exists, [&] {
      Index vector = builder.addIndex(builder.buildIndex(vectors.first + at[0]),
                                      shape.end()[-2]);
      Index start = builder.addIndex(builder.buildIndex(piece), length) * run;
      tile.startCopying(
          builder, emitter, tile.tensor,
          locate(tile.tensor, batch, {vector, start + emitter.lanes.getLane()}),
          to);
    });
    builder.emitIf(
        arith::XOrIOp::create(builder, exists,
                              buildScalar(builder, builder.getBoolAttr(true))),
        [&] { tile.storeZeros(builder, emitter.lanes, to); });
  };
  builder.emitLoop(builder.getThread(), numNeeded * runsInVector,
                   builder.getNumThreads(), tile.count * runsInVector, loadRun);
}

//===----------------------------------------------------------------------===//
// Multiplying
//===----------------------------------------------------------------------===//

/// `body` gets the number and the first row of each of the warp's strips that
/// starts among the tile's first `numRows`.
void GroupedMatmulEmitter::forEachStrip(
    const Index &numRows, function_ref<void(int64_t, const Index &)> body) {
  for (int64_t strip : llvm::seq<int64_t>(sums.size())) {
    Index first = warpRow + Size(strip * kStrip);
    builder.emitIf(builder.buildIsLess(first, numRows),
                   [&] { body(strip, first); });
  }
}

void GroupedMatmulEmitter::multiplyOnTensorCores(const OperandTile &lhs,
                                                 const OperandTile &rhs,
                                                 const Index &numRows) {
  constexpr int64_t kHalf = kStrip / 2;
  Coordinates place = builder.addCoordinates(lane, {2, 2, kHalf});
  Index major = place[0] * kHalf, minor = place[1] * kHalf;
  // A lane points at one vector of one of four squares, which start at these.
  auto load = [&](const OperandTile &operand, const Index &line,
                  const Index &term) {
    return products->loadMatrices(operand.tile,
                                  operand.locate(line, term) +
                                      place[2] * operand.tile.pitch,
                                  /*transposed=*/!operand.hasContiguousTerms);
  };
  for (int64_t term = 0; term < tiling.terms; term += kStrip) {
    SmallVector<SmallVector<Value>> columns;
    for (int64_t column = 0; column < tiling.warpColumns; column += kStrip)
      columns.push_back(
          load(rhs, warpColumn + major + Size(column), minor + Size(term)));
    forEachStrip(numRows, [&](int64_t strip, const Index &first) {
      SmallVector<Value> rows = load(lhs, first + minor, major + Size(term));
      Fragment fragment = sums[strip].load();
      for (auto [number, squares] : llvm::enumerate(columns))
        products->multiplyAdd(rows, squares, lhs.tile.storage.elementType,
                              fragment,
                              number * kStrip / WarpProducts::kQuadSize);
      sums[strip].store(fragment);
    });
  }
}

void GroupedMatmulEmitter::multiplyByFMAs(const OperandTile &lhs,
                                          const OperandTile &rhs,
                                          const Index &numRows) {
  constexpr unsigned kRun = 4;
  auto load = [&](const OperandTile &operand, const Index &line,
                  const Index &run) {
    LaneSet lanes(builder, kRun);
    return lanes.load(operand.tile.storage,
                      operand.locate(line, run * kRun + lanes.getLane()));
  };
  Size numRuns = tiling.terms / kRun;
  builder.emitLoop({}, numRuns, 1, numRuns, [&](const Index &run) {
    SmallVector<Lanes> columns;
    for (int64_t i : llvm::seq(tiling.warpColumns / WarpProducts::kQuadSize))
      columns.push_back(load(
          rhs, warpColumn + products->getColumn(i, WarpProducts::kPair), run));
    forEachStrip(numRows, [&](int64_t strip, const Index &first) {
      Fragment fragment = sums[strip].load();
      for (auto [number, row] : llvm::enumerate(fragment)) {
        Lanes left = load(lhs, first + products->getRowInWarp(number), run);
        for (auto [sum, right] : llvm::zip_equal(row, columns))
          for (auto [x, y] : llvm::zip_equal(left, right))
            sum = math::FmaOp::create(builder, x, y, sum);
      }
      sums[strip].store(fragment);
    });
  });
}

void GroupedMatmulEmitter::storeSums(const Coordinates &batch,
                                     const IndexRun &rows,
                                     const Index &firstColumn) {
  unsigned run = chooseRun(op.getResult(), WarpProducts::kPair);
  Size length = *numColumns.divideExactly(run);
  auto storeRow = [&](ArrayRef<Value> values, const Index &row) {
    for (size_t i = 0; i < values.size(); i += run) {
      Index column = firstColumn + warpColumn +
                     products->getColumn(i, WarpProducts::kPair);
      builder.emitIfBelow(
          builder.space.floorDiv(column, run, length + tiling.getColumns()),
          length, [&](const Index &piece) {
            LaneSet lanes(builder, run);
            lanes.store(values.slice(i, run), builder.getResult(0),
                        locate(op.getResult(), batch,
                               {row, piece * run + lanes.getLane()}));
          });
    }
  };
  for (auto [strip, variable] : llvm::enumerate(sums)) {
    Fragment fragment = variable.load();
    for (unsigned number : llvm::seq(fragment.size())) {
      Index row = rows.first + warpRow + products->getRowInWarp(number) +
                  Size(strip * kStrip);
      builder.emitIf(builder.buildIsLess(row, rows.end), [&] {
        storeRow(fragment[number],
                 builder.addIndex(builder.buildIndex(row), numRows));
      });
    }
  }
}

void GroupedMatmulEmitter::emitTile(const Index &group, const IndexRun &rows,
                                    const IndexRun &columns,
                                    const IndexRun &terms) {
  Type type = getRegisterType(op.getLhs().getType());
  products.emplace(builder, type);
  for (int64_t row = 0; row < tiling.warpRows; row += kStrip)
    sums.emplace_back(builder, tiling.warpColumns / WarpProducts::kQuadSize,
                      buildScalar(builder, builder.getZeroAttr(type)));
  OperandTile lhs = addTile(op.getLhs(), tiling.getRows(), !isOuter);
  OperandTile rhs = addTile(op.getRhs(), tiling.getColumns(),
                            op.getForm() == nn::GroupedForm::Transposed);

  // Every thread of a block gets the same values for these.
  auto countUnits = [&](const IndexRun &run, int64_t unit, const Size &most) {
    Value rounded = builder.buildIndex(run.end - run.first + Size(unit - 1));
    Value count =
        arith::DivUIOp::create(builder, rounded, builder.buildSize(unit));
    return builder.addIndex(
        arith::MinUIOp::create(builder, count, builder.buildSize(most)),
        most + 1);
  };
  Size maxSteps = ceilDiv(numTerms, tiling.terms);
  Index numSteps = countUnits(terms, tiling.terms, maxSteps);
  Index neededRows =
      countUnits(rows, kStrip, tiling.getRows() / kStrip) * kStrip;

  auto inBuffer = [&](const OperandTile &operand, const Index &step) {
    Index buffer = builder.addCoordinates(step, {maxSteps, kNumBuffers})[1];
    return OperandTile{operand.tile.inBuffer(buffer),
                       operand.hasContiguousTerms};
  };
  auto load = [&](const OperandTile &operand, const Coordinates &batch,
                  const IndexRun &lines, const Index &numLines,
                  const Index &step) {
    IndexRun some = {terms.first + step * tiling.terms, terms.end};
    Tile tile = inBuffer(operand, step).tile;
    if (operand.hasContiguousTerms)
      startLoading(tile, batch, lines, some, numLines);
    else
      startLoading(tile, batch, some, lines, Size(tiling.terms));
  };
  auto ifIsStep = [&](const Index &step,
                      function_ref<void(const Index &)> body) {
    Value number = builder.buildIndex(step);
    builder.emitIf(arith::CmpIOp::create(builder, arith::CmpIPredicate::ult,
                                         number, builder.buildIndex(numSteps)),
                   [&] { body(builder.addIndex(number, maxSteps)); });
  };

  // A trip starts to load one step's terms, and multiplies an earlier step's.
  constexpr int64_t kLag = kNumBuffers - 1;
  Coordinates matrix = {group}, none;
  builder.emitLoop(
      {}, numSteps + Size(kLag), 1, maxSteps + kLag, [&](const Index &trip) {
        NVVM::CpAsyncWaitGroupOp::create(builder, kLag - 1);
        builder.emitBarrier();
        ifIsStep(trip, [&](const Index &step) {
          load(lhs, none, rows, neededRows, step);
          load(rhs, isOuter ? none : matrix, columns, Size(tiling.getColumns()),
               step);
        });
        NVVM::CpAsyncCommitGroupOp::create(builder);
        ifIsStep(trip - Size(kLag), [&](const Index &step) {
          OperandTile left = inBuffer(lhs, step), right = inBuffer(rhs, step);
          if (lhs.tile.suitsTensorCores())
            multiplyOnTensorCores(left, right, neededRows);
          else
            multiplyByFMAs(left, right, neededRows);
        });
      });
  storeSums(isOuter ? matrix : none, rows, columns.first);
}

FailureOr<KernelNeeds> codegen::emitGroupedMatmul(const Kernel &kernel) {
  auto op = cast<nn::GroupedMatmulOp>(kernel.loneStage);
  Block &body = *op->getBlock();
  if (body.getTerminator()->getOperands() != op->getResults())
    return op.emitOpError("must give the only result of its kernel");
  for (Operation &other : body.without_terminator())
    if (&other != op && (!isFusible(&other) ||
                         isa<nn::ReduceOp, nn::ScanOp, nn::ScatterOp>(other)))
      return other.emitOpError("cannot be part of this kernel");

  GridBuilder builder(kernel);
  GroupedMatmulEmitter emitter(builder, op);
  if (op.getForm() == nn::GroupedForm::Outer)
    emitter.emitOuterProducts();
  else
    emitter.emitRowsOfGroups();
  return builder.finish();
}
