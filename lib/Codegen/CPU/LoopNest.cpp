//===- LoopNest.cpp - Loops whose innermost one vectorizes ----------------===//

#include "LoopNest.h"
#include "StreamingStores.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMAttrs.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace shardc;
using namespace shardc::codegen;

/// Each cut repeats the body. Once a nest has led to this many elements, the
/// concats that are left get a branch instead.
static constexpr int64_t kElementBudget = 4096;
/// A tile of a transposition reads a cache line of `f32` for each column. Lines
/// that are a power of two apart compete for one set, so it takes few.
static constexpr int64_t kTileRows = 16, kTileColumns = 32;

//===----------------------------------------------------------------------===//
// Finding what stands in the way
//===----------------------------------------------------------------------===//

namespace {
/// A wish to run the first `at` trips of a loop apart from the rest.
struct Cut {
  unsigned depth;
  Size at;
};

/// Follows the elements of a nest to what they load, as the emitter would.
class Survey {
public:
  Survey(KernelBuilder &builder, const LoopNest &nest)
      : builder(builder), space(builder.space), loops(nest.loops) {
    for (const auto &[tensor, position] : nest.elements)
      visit(tensor, position);
    for (const Storage &storage : nest.written)
      visitGaps(storage, nest.positions.front());
  }

  std::optional<Split> split;
  /// The outermost of those that would help.
  std::optional<Cut> cut;
  /// An outer loop along which a load is contiguous, and the innermost is not.
  std::optional<Variable> transposed;
  int64_t numElements = 0;

private:
  void visit(Value tensor, const Index &position);
  void visitLoad(const Index &position);
  void visitGaps(const Storage &storage, const Index &position);
  void visitOperand(OpOperand &use, const Index &position);
  void visitConcat(nn::ConcatOp op, const Index &position);
  std::optional<Cut> findCut(const Index &coordinate, const Size &boundary);

  KernelBuilder &builder;
  IndexSpace &space;
  ArrayRef<Variable> loops;
  DenseMap<Value, SmallVector<Index, 1>> visited;
};
} // namespace

void Survey::visit(Value tensor, const Index &position) {
  if (split || llvm::is_contained(visited[tensor], position))
    return;
  visited[tensor].push_back(position);
  ++numElements;

  Operation *op = tensor.getDefiningOp();
  if (const Storage *storage = builder.findStorage(tensor)) {
    visitLoad(position);
    return visitGaps(*storage, position);
  }
  if (isa<nn::IotaOp>(op))
    split = space.findSplit(position, loops);
  else if (auto concat = dyn_cast<nn::ConcatOp>(op))
    visitConcat(concat, position);
  else
    for (OpOperand &use : op->getOpOperands())
      visitOperand(use, position);
}

void Survey::visitLoad(const Index &position) {
  split = space.findSplit(position, loops);
  if (loops.empty() ||
      space.getUpperBound(position.getStride(loops.back())) < kTileColumns ||
      space.getUpperBound(space.getExtent(loops.back())) <= kTileColumns)
    return;
  for (Variable loop : loops.drop_back())
    if (position.getStride(loop) == 1)
      transposed = loop;
}

void Survey::visitGaps(const Storage &storage, const Index &position) {
  if (!split)
    split = space.findSplit(builder.countGaps(storage, position), loops);
}

void Survey::visitOperand(OpOperand &use, const Index &position) {
  if (preservesPositions(use) || getNumElements(use.get()) != 0)
    visit(use.get(), getOperandPosition(space, use, position));
}

void Survey::visitConcat(nn::ConcatOp op, const Index &position) {
  auto [coordinate, pieces] = locateInConcat(space, op, position);
  if (pieces.size() > 1) {
    if ((split = space.findSplit(coordinate, loops)))
      return;
    if (auto found = findCut(coordinate, pieces[pieces.size() / 2].start)) {
      if (!cut || found->depth < cut->depth)
        cut = found;
      return;
    }
  }
  for (const ConcatSource::Piece &piece : pieces)
    visitOperand(*piece.use, position);
}

std::optional<Cut> Survey::findCut(const Index &coordinate,
                                   const Size &boundary) {
  Size distance = boundary - coordinate.getOffset();
  for (auto [depth, loop] : llvm::enumerate(loops)) {
    Size stride = coordinate.getStride(loop), extent = space.getExtent(loop);
    std::optional<Size> at = stride.isConstant() && distance.isConstant()
                                 ? Size::floorDiv(distance + stride - 1, stride)
                                 : distance.divideExactly(stride);
    if (at && *at != 0 && *at != extent && space.isNonNegative(*at) &&
        space.isNonNegative(extent - *at))
      return Cut{static_cast<unsigned>(depth), *at};
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Emitting
//===----------------------------------------------------------------------===//

namespace {
/// The trips of a loop from `start` to just before `end`.
struct Strip {
  Value start, end;
};

/// The one loop of a nest that threads share, if they do.
struct SharedLoop {
  Variable loop;
  ThreadShare share;
  /// Shares begin at multiples of this, so that vectors and tiles stay whole.
  int64_t multiple;
};
using Sharing = std::optional<SharedLoop>;
} // namespace

/// The outermost loop that is long enough to be cut evenly, or else the
/// longest.
static Sharing chooseSharedLoop(IndexSpace &space, const LoopNest &nest,
                                std::optional<Variable> transposed) {
  constexpr int64_t kEnoughUnits = 16;
  Sharing best;
  int64_t mostUnits = -1;
  for (Variable loop : nest.loops) {
    int64_t multiple = loop == nest.loops.back() ? kTileColumns
                       : loop == transposed      ? kTileRows
                                                 : 1;
    int64_t units = std::min(
        space.getUpperBound(space.getExtent(loop)) / multiple, kEnoughUnits);
    if (nest.share && units > mostUnits) {
      best = {loop, *nest.share, multiple};
      mostUnits = units;
    }
  }
  return best;
}

static Strip getTrips(KernelBuilder &builder, Variable loop,
                      const Sharing &sharing) {
  Size extent = builder.space.getExtent(loop);
  Strip all = {builder.buildSize(0), builder.buildSize(extent)};
  if (!sharing || sharing->loop != loop)
    return all;
  auto [part, numParts] = sharing->share;
  int64_t multiple = sharing->multiple;
  Value units =
      builder.buildSize(Size::floorDiv(extent + multiple - 1, multiple));
  auto getStart = [&](Value part) -> Value {
    Value start = arith::MulIOp::create(builder, units, part);
    start = arith::DivSIOp::create(builder, start, numParts);
    start = arith::MulIOp::create(builder, start, builder.buildSize(multiple));
    return arith::MinSIOp::create(builder, start, all.end);
  };
  Value next = arith::AddIOp::create(builder, part, builder.buildSize(1));
  return {getStart(part), getStart(next)};
}

static scf::ForOp emitFor(KernelBuilder &builder, Strip strip, int64_t step,
                          function_ref<void(Value)> body) {
  auto loop = scf::ForOp::create(builder, strip.start, strip.end,
                                 builder.buildSize(step));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  body(loop.getInductionVar());
  return loop;
}

static scf::ForOp emitTrips(KernelBuilder &builder, Variable loop, Strip strip,
                            function_ref<void()> body) {
  scf::ForOp trips = emitFor(builder, strip, 1, [&](Value index) {
    builder.bind(loop, index);
    body();
  });
  // LLVM does not know the bounds of a symbol. It would vectorize and unroll
  // such a loop for lengths that it never has, at a cost in compile time.
  constexpr int64_t kMaxShortTrips = 8;
  const Size &extent = builder.space.getExtent(loop);
  if (!extent.isConstant() &&
      builder.space.getUpperBound(extent) <= kMaxShortTrips)
    trips->setAttr("loop_annotation",
                   LLVM::LoopAnnotationAttr::get(
                       builder.getContext(),
                       /*disableNonforced=*/builder.getBoolAttr(true), {}, {},
                       {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}));
  return trips;
}

static void emitStrips(KernelBuilder &builder, Variable loop, int64_t length,
                       const Sharing &sharing, function_ref<void(Strip)> body) {
  Strip all = getTrips(builder, loop, sharing);
  bool isEven =
      builder.space.getExtent(loop).divideExactly(length) &&
      (!sharing || sharing->loop != loop || sharing->multiple % length == 0);
  emitFor(builder, all, length, [&](Value start) {
    Value end =
        arith::AddIOp::create(builder, start, builder.buildSize(length));
    body({start, isEven ? end : arith::MinSIOp::create(builder, end, all.end)});
  });
}

static void emitPlainLoops(KernelBuilder &builder, ArrayRef<Variable> loops,
                           const Sharing &sharing, function_ref<void()> body) {
  if (loops.empty())
    return body();
  emitTrips(
      builder, loops.front(), getTrips(builder, loops.front(), sharing),
      [&] { emitPlainLoops(builder, loops.drop_front(), sharing, body); });
}

/// Runs the innermost loop and `rows` tile by tile, inside all the others.
static void emitTiles(KernelBuilder &builder, SmallVector<Variable> loops,
                      Variable rows, const Sharing &sharing,
                      function_ref<void()> body) {
  Variable columns = loops.pop_back_val();
  llvm::erase(loops, rows);
  emitPlainLoops(builder, loops, sharing, [&] {
    emitStrips(builder, rows, kTileRows, sharing, [&](Strip someRows) {
      emitStrips(
          builder, columns, kTileColumns, sharing, [&](Strip someColumns) {
            emitTrips(builder, rows, someRows,
                      [&] { emitTrips(builder, columns, someColumns, body); });
          });
    });
  });
}

static void emitPrefetches(KernelBuilder &builder, const LoopNest &nest,
                           Strip run) {
  constexpr int64_t kCacheLine = 64;
  for (const LoopNest::Prefetch &prefetch : nest.prefetches) {
    const Storage &storage = prefetch.storage;
    int64_t step = kCacheLine / nn::getElementBytes(storage.elementType);
    emitFor(builder, run, step, [&](Value index) {
      builder.bind(nest.loops.back(), index);
      Value offset =
          builder.buildOffset(storage, nest.positions.front() + prefetch.ahead);
      memref::PrefetchOp::create(builder, storage.memref, offset,
                                 /*isWrite=*/false,
                                 /*localityHint=*/2, /*isDataCache=*/true);
    });
  }
}

/// Asks LLVM to work on four vectors at a time, which hides their latencies.
static void interleave(scf::ForOp loop) {
  Builder builder(loop.getContext());
  auto count =
      builder.getAttr<LLVM::LoopInterleaveAttr>(builder.getI32IntegerAttr(4));
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(builder.getContext(), {}, {},
                                              count, {}, {}, {}, {}, {}, {}, {},
                                              {}, {}, {}, {}, {}));
}

/// `nest` with `loop` equal to `start` plus an index over new loops.
static LoopNest replaceLoop(IndexSpace &space, const LoopNest &nest,
                            Variable loop, const Size &start,
                            ArrayRef<Size> extents) {
  LoopNest refined = nest;
  refined.loops.clear();
  Coordinates coordinates;
  for (Variable old : nest.loops) {
    if (old != loop)
      refined.loops.push_back(old);
    else
      for (const Size &extent : extents)
        coordinates.push_back(refined.addLoop(space, extent));
  }
  Index replacement = linearize(coordinates, extents) + start;
  for (Element &element : refined.elements)
    element.position = element.position.substitute(loop, replacement);
  for (Index &position : refined.positions)
    position = position.substitute(loop, replacement);
  return refined;
}

namespace {
struct NestEmitter {
  void refineAndEmit(LoopNest nest);
  void emitRefined(const LoopNest &nest, std::optional<Variable> transposed);
  void emitRuns(const LoopNest &nest, bool streams);
  /// Gives each element of `nest.streams` to `store`, with that stream's index.
  void emitPoint(const LoopNest &nest,
                 function_ref<void(unsigned, Value)> store = nullptr);

  KernelBuilder &builder;
  LoopNest::Body body;
  function_ref<void()> afterRun;
  int64_t budget = kElementBudget;
};
} // namespace

void NestEmitter::refineAndEmit(LoopNest nest) {
  IndexSpace &space = builder.space;
  Survey survey(builder, nest);
  if (const std::optional<Split> &split = survey.split)
    return refineAndEmit(replaceLoop(space, nest, split->variable, 0,
                                     {split->outerExtent, split->innerExtent}));
  budget -= survey.numElements;
  if (!survey.cut || budget < 0)
    return emitRefined(nest, survey.transposed);

  auto [depth, at] = *survey.cut;
  SmallVector<Variable> outer(ArrayRef(nest.loops).take_front(depth));
  nest.loops.erase(nest.loops.begin(), nest.loops.begin() + depth);
  Variable loop = nest.loops.front();
  emitPlainLoops(builder, outer, std::nullopt, [&] {
    refineAndEmit(replaceLoop(space, nest, loop, 0, at));
    refineAndEmit(
        replaceLoop(space, nest, loop, at, space.getExtent(loop) - at));
  });
}

void NestEmitter::emitPoint(const LoopNest &nest,
                            function_ref<void(unsigned, Value)> store) {
  ElementEmitter emitter(builder);
  SmallVector<Value> values;
  for (const auto &[tensor, position] : nest.elements)
    values.push_back(emitter.emit(tensor, position));
  body(values, nest.positions);
  for (auto [index, stream] : llvm::enumerate(nest.streams)) {
    if (store)
      store(index, values[stream.element]);
    else
      builder.store(values[stream.element], stream.storage,
                    nest.positions.front());
  }
}

/// Whether the innermost loop writes long runs of each stream, with no gaps.
static bool canStream(KernelBuilder &builder, const LoopNest &nest) {
  if (nest.streams.empty() || nest.loops.empty())
    return false;
  IndexSpace &space = builder.space;
  Variable innermost = nest.loops.back();
  const Index &position = nest.positions.front();
  for (const LoopNest::Stream &stream : nest.streams) {
    Index gaps = builder.countGaps(stream.storage, position);
    for (const Index::Term &term : gaps.getTerms())
      if (term.variable == innermost || space.getQuotient(term.variable))
        return false;
  }
  return position.getStride(innermost) == 1 &&
         space.getLowerBound(space.getExtent(innermost)) >=
             LoopNest::kShortRunLength;
}

void NestEmitter::emitRefined(const LoopNest &nest,
                              std::optional<Variable> transposed) {
  auto point = [&] { emitPoint(nest); };
  if (nest.share && nest.loops.empty()) {
    // One thread gets the only trip.
    Variable once = builder.space.addVariable(1);
    return emitPlainLoops(builder, once, SharedLoop{once, *nest.share, 1},
                          point);
  }
  bool streams = !transposed && canStream(builder, nest);
  if (!afterRun && !streams &&
      (nest.prefetches.empty() || transposed || nest.loops.empty())) {
    Sharing sharing = chooseSharedLoop(builder.space, nest, transposed);
    if (transposed && !nest.keepsOrder)
      return emitTiles(builder, nest.loops, *transposed, sharing, point);
    return emitPlainLoops(builder, nest.loops, sharing, point);
  }
  if (nest.loops.empty()) {
    point();
    return afterRun();
  }
  emitRuns(nest, streams);
}

void NestEmitter::emitRuns(const LoopNest &nest, bool streams) {
  Variable innermost = nest.loops.back();
  bool isShort = streams || !nest.prefetches.empty();
  int64_t length = isShort ? LoopNest::kShortRunLength : LoopNest::kRunLength;
  SmallVector<Storage> buffers;
  if (streams)
    for (const LoopNest::Stream &stream : nest.streams)
      buffers.push_back(
          builder.addStackBuffer(length, stream.storage.elementType));

  auto emitRun = [&](Strip run) {
    auto stage = [&](unsigned stream, Value value) {
      Value offset = arith::SubIOp::create(
          builder, builder.buildIndex(innermost), run.start);
      builder.store(value, buffers[stream], builder.addIndex(offset, length));
    };
    emitPrefetches(builder, nest, run);
    scf::ForOp loop = emitTrips(builder, innermost, run, [&] {
      streams ? emitPoint(nest, stage) : emitPoint(nest);
    });
    if (isShort)
      interleave(loop);
    builder.bind(innermost, run.start);
    for (auto [stream, buffer] : llvm::zip(nest.streams, buffers))
      emitStreamingCopy(builder, buffer,
                        arith::SubIOp::create(builder, run.end, run.start),
                        stream.storage, nest.positions.front());
    if (afterRun)
      afterRun();
  };
  Sharing sharing = chooseSharedLoop(builder.space, nest, std::nullopt);
  emitPlainLoops(builder, ArrayRef(nest.loops).drop_back(), sharing, [&] {
    emitStrips(builder, innermost, length, sharing, emitRun);
  });
}

Index LoopNest::addLoop(IndexSpace &space, const Size &extent) {
  return extent == 1 ? Index() : loops.emplace_back(space.addVariable(extent));
}

void LoopNest::emit(KernelBuilder &builder, Body body,
                    function_ref<void()> afterRun) const {
  if (llvm::none_of(loops, [&](Variable loop) {
        return builder.space.getExtent(loop) == 0;
      }))
    NestEmitter{builder, body, afterRun}.refineAndEmit(*this);
}

void codegen::emitLoop(KernelBuilder &builder, const Size &extent,
                       function_ref<void(const Index &)> body,
                       std::optional<ThreadShare> share) {
  LoopNest nest;
  Index index = nest.addLoop(builder.space, extent);
  Sharing sharing;
  if (share)
    sharing = {nest.loops.front(), *share, 1};
  if (extent != 0)
    emitPlainLoops(builder, nest.loops, sharing, [&] { body(index); });
}
