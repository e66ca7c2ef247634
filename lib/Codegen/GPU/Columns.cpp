//===- Columns.cpp - Scans, and reductions of any dimensions --------------===//
//
// The input is seen as *columns*, each with the *terms* that are combined. A
// thread group works on a column, or on one for each lane. Lanes, and then
// neighbouring threads, run along whichever of the two is contiguous.
//
// When the columns are too few to fill the GPU, their terms are cut into
// chunks, and a first phase reduces each chunk.
//
//===----------------------------------------------------------------------===//

#include "../Common/Accumulator.h"
#include "../Common/ScalarOps.h"
#include "Emitters.h"
#include "ThreadGroup.h"

using namespace shardc;
using namespace shardc::codegen;

/// The waves of blocks to aim at, and the least trips that are worth a chunk.
static constexpr int64_t kChunkWaves = 4, kChunkTrips = 16;

namespace {
/// How threads cover a tensor. They count columns and terms in groups, which
/// have an element for each lane along the contiguous one of the two.
struct ColumnLayout {
  ColumnLayout(GridBuilder &builder, ArrayRef<Size> shape,
               ArrayRef<int64_t> dims, int64_t maxChunks);

  /// The columns in a group.
  unsigned getWidth() const { return lanesTakeTerms ? 1 : lanes; }
  Size countColumnBlocks(int64_t threads) const {
    return ceilDiv(columns, threads / groupSize);
  }

  /// Both have each dimension, but with size 1 if it is of the other kind.
  Shape columnShape, termShape;
  bool lanesTakeTerms = false;
  unsigned lanes;
  Size columns, terms;
  int64_t groupSize, stride = 1;
  Size chunks = 1, termsInChunk;
};

/// A phase in which the thread groups go through a chunk of their columns.
class ColumnPhase {
public:
  using Reader = function_ref<Lanes(ElementEmitter &, const Index &position)>;
  using Visitor = function_ref<void(ElementEmitter &, const Index &position)>;

  ColumnPhase(GridBuilder &builder, const ColumnLayout &layout,
              nn::Combiner combiner, Type type, const Index &block);

  /// Writes the combination of each chunk to `totals`, as [chunks, columns].
  void reduce(Reader read, const Storage &totals);
  /// `totals` are those of `reduce`, if there are several chunks.
  void scan(Reader read, const Storage *totals, const Storage &result);

private:
  std::vector<Accumulator> addAccumulators(unsigned count);
  SmallVector<Value> combineMembers(std::vector<Accumulator> &accumulators);
  void visitColumns(const Index &ofChunk, Visitor visit);
  void visitElements(const Index &term, Visitor visit);
  void forEachTrip(function_ref<void(const Index &term)> body);

  GridBuilder &builder;
  const ColumnLayout &layout;
  nn::Combiner combiner;
  Type type;
  ThreadGroup threadGroup;
  /// The last block may have thread groups that are past the last column.
  Index column, chunk;
};
} // namespace

ColumnLayout::ColumnLayout(GridBuilder &builder, ArrayRef<Size> shape,
                           ArrayRef<int64_t> dims, int64_t maxChunks)
    : columnShape{1}, termShape{1} {
  // Neighbouring dimensions of one kind act as one.
  for (auto [dim, size] : llvm::enumerate(shape)) {
    if (size == 1)
      continue;
    bool isCombined = llvm::is_contained(dims, int64_t(dim));
    if (std::exchange(lanesTakeTerms, isCombined) != isCombined) {
      columnShape.push_back(1);
      termShape.push_back(1);
    }
    (isCombined ? termShape : columnShape).back() *= size;
  }
  Size &contiguous = (lanesTakeTerms ? termShape : columnShape).back();
  lanes = builder.chooseLanes(contiguous);
  contiguous = *contiguous.divideExactly(lanes);
  columns = multiplyAll(columnShape);
  terms = termsInChunk = multiplyAll(termShape);

  int64_t maxColumns = builder.getBound(columns);
  int64_t maxTerms = builder.getBound(terms);
  if (lanesTakeTerms) {
    groupSize = roundToPowerOfTwo(maxTerms / 4,
                                  std::clamp<int64_t>(maxTerms, 1, kWarpSize),
                                  kUsualThreads);
  } else {
    stride = roundToPowerOfTwo(maxColumns, 1, kWarpSize);
    // With enough columns, a thread for each fills the GPU.
    groupSize =
        maxColumns >= builder.getBlocksPerWave() * kUsualThreads
            ? 1
            : roundToPowerOfTwo(maxTerms / 4, 1, kUsualThreads / stride);
  }

  int64_t columnBlocks = builder.getBound(countColumnBlocks(kUsualThreads));
  maxChunks /= std::max<int64_t>(columnBlocks, 1);
  if (maxChunks < 2 || maxTerms < 4 * kChunkTrips * groupSize)
    return;
  chunks = Size::min(ceilDiv(terms, kChunkTrips * groupSize), maxChunks);
  chunks = Size::max(chunks, 1);
  termsInChunk = ceilDiv(terms, chunks * groupSize) * groupSize;
}

ColumnPhase::ColumnPhase(GridBuilder &builder, const ColumnLayout &layout,
                         nn::Combiner combiner, Type type, const Index &block)
    : builder(builder), layout(layout), combiner(combiner), type(type),
      threadGroup(builder, layout.groupSize, layout.stride) {
  Coordinates place = builder.addCoordinates(
      block,
      {layout.chunks, layout.countColumnBlocks(builder.getNumThreads())});
  chunk = place[0];
  column = threadGroup.getNumber(place[1]);
}

std::vector<Accumulator> ColumnPhase::addAccumulators(unsigned count) {
  std::vector<Accumulator> accumulators;
  while (accumulators.size() < count)
    accumulators
        .emplace_back(builder, combiner, type, 1, Accumulator::Order::AsGiven)
        .reset();
  return accumulators;
}

SmallVector<Value>
ColumnPhase::combineMembers(std::vector<Accumulator> &accumulators) {
  SmallVector<ThreadGroup::Term> terms;
  for (Accumulator &accumulator : accumulators)
    terms.push_back({combiner, accumulator.get()});
  return threadGroup.combine(terms);
}

/// Visits the thread group's positions in [chunks, columns], if it has any.
void ColumnPhase::visitColumns(const Index &ofChunk, Visitor visit) {
  builder.emitIfBelow(column, layout.columns, [&](const Index &group) {
    ElementEmitter emitter(builder, layout.getWidth());
    visit(emitter, (ofChunk * layout.columns + group) * layout.getWidth() +
                       emitter.lanes.getLane());
  });
}

/// Visits the positions of a term in the input, if they exist.
void ColumnPhase::visitElements(const Index &term, Visitor visit) {
  builder.emitIfBelow(column, layout.columns, [&](const Index &validColumn) {
    Coordinates across =
        builder.addCoordinates(validColumn, layout.columnShape);
    builder.emitIfBelow(term, layout.terms, [&](const Index &validTerm) {
      Coordinates along = builder.addCoordinates(validTerm, layout.termShape);
      Index group;
      for (unsigned dim : llvm::seq(along.size()))
        group = group * (layout.columnShape[dim] * layout.termShape[dim]) +
                across[dim] + along[dim];
      ElementEmitter emitter(builder, layout.lanes);
      visit(emitter, group * layout.lanes + emitter.lanes.getLane());
    });
  });
}

/// All threads of the block make all trips.
void ColumnPhase::forEachTrip(function_ref<void(const Index &term)> body) {
  Size trips = ceilDiv(layout.termsInChunk, threadGroup.size());
  builder.emitLoop({}, trips, 1, trips, [&](const Index &trip) {
    body(chunk * layout.termsInChunk + trip * threadGroup.size() +
         threadGroup.getMember());
  });
}

void ColumnPhase::reduce(Reader read, const Storage &totals) {
  std::vector<Accumulator> accumulators = addAccumulators(layout.getWidth());
  forEachTrip([&](const Index &term) {
    visitElements(term, [&](ElementEmitter &emitter, const Index &position) {
      Lanes values = read(emitter, position);
      if (layout.lanesTakeTerms)
        values = {combineInPairs(builder, combiner, values)};
      for (auto [accumulator, value] : llvm::zip_equal(accumulators, values))
        accumulator.add(value);
    });
  });
  SmallVector<Value> combined = combineMembers(accumulators);
  builder.emitIf(builder.buildIsLess(threadGroup.getMember(), Size(1)), [&] {
    visitColumns(chunk, [&](ElementEmitter &emitter, const Index &position) {
      emitter.lanes.store(combined, totals, position);
    });
  });
}

void ColumnPhase::scan(Reader read, const Storage *totals,
                       const Storage &result) {
  auto addTo = [](std::vector<Accumulator> &accumulators,
                  ArrayRef<Value> values) {
    for (auto [accumulator, value] : llvm::zip_equal(accumulators, values))
      accumulator.add(value);
  };
  std::vector<Accumulator> carries = addAccumulators(layout.getWidth());
  if (totals) {
    std::vector<Accumulator> earlier = addAccumulators(layout.getWidth());
    builder.emitLoop(
        threadGroup.getMember(), chunk, threadGroup.size(), layout.chunks,
        [&](const Index &other) {
          visitColumns(other, [&](ElementEmitter &emitter, const Index &at) {
            addTo(earlier, emitter.lanes.load(*totals, at));
          });
        });
    addTo(carries, combineMembers(earlier));
  }

  forEachTrip([&](const Index &term) {
    // A thread that is past the end takes part with the identity.
    std::vector<Accumulator> elements = addAccumulators(layout.lanes);
    visitElements(term, [&](ElementEmitter &emitter, const Index &position) {
      addTo(elements, read(emitter, position));
    });
    Lanes values;
    SmallVector<ThreadGroup::Term> own;
    for (Accumulator &element : elements) {
      if (layout.lanesTakeTerms && !values.empty())
        element.add(values.back());
      values.push_back(element.get());
    }
    for (Value value : ArrayRef(values).take_back(layout.getWidth()))
      own.push_back({combiner, value});

    SmallVector<Value> starts;
    for (auto [carry, scanned] :
         llvm::zip_equal(carries, threadGroup.scan(own))) {
      starts.push_back(
          combineInPairs(builder, combiner, {carry.get(), scanned.before}));
      carry.add(scanned.total);
    }
    for (auto [lane, value] : llvm::enumerate(values))
      value = combineInPairs(builder, combiner,
                             {starts[lane % starts.size()], value});
    visitElements(term, [&](ElementEmitter &emitter, const Index &position) {
      emitter.lanes.store(values, result, position);
    });
    threadGroup.prepareToRepeat();
  });
}

//===----------------------------------------------------------------------===//
// The kernels
//===----------------------------------------------------------------------===//

namespace {
struct ColumnKernel {
  ColumnKernel(GridBuilder &builder, nn::Combiner combiner, Value input,
               ArrayRef<int64_t> dims)
      : builder(builder), combiner(combiner), input(input),
        layout(builder, nn::getShape(input), dims,
               kChunkWaves * builder.getBlocksPerWave()) {
    int64_t wanted = builder.getBound(layout.columns) * layout.groupSize;
    builder.setNumThreads(
        layout.chunks == 1 ? roundToPowerOfTwo(wanted, kWarpSize, kUsualThreads)
                           : kUsualThreads);
  }

  void emitPhase(const ColumnLayout &of, Type type,
                 function_ref<void(ColumnPhase &)> body) {
    builder.emitPhase(of.chunks * of.countColumnBlocks(builder.getNumThreads()),
                      [&](const Index &block) {
                        ColumnPhase phase(builder, of, combiner, type, block);
                        body(phase);
                      });
  }
  auto getReader() const {
    return [this](ElementEmitter &emitter, const Index &position) {
      return emitter.emitLanes(input, position);
    };
  }
  Shape getTotalsShape() const {
    return {layout.chunks, layout.columns * layout.getWidth()};
  }
  Storage reduceChunks(Type type) {
    Storage totals =
        builder.addScratchBuffer(nn::getTensorType(getTotalsShape(), type));
    emitPhase(layout, type,
              [&](ColumnPhase &phase) { phase.reduce(getReader(), totals); });
    return totals;
  }

  GridBuilder &builder;
  nn::Combiner combiner;
  Value input;
  ColumnLayout layout;
};
} // namespace

void codegen::emitReduction(GridBuilder &builder, nn::ReduceOp op) {
  ColumnKernel kernel(builder, op.getCombiner(), op.getInput(), op.getDims());
  const ColumnLayout &layout = kernel.layout;
  const Storage &result = builder.getResult(0);
  auto getTotalType = [&](const ColumnLayout &of) {
    int64_t trips =
        builder.getBound(of.terms) / of.groupSize / builder.getBound(of.chunks);
    return builder.getTotalType(op.getCombiner(), op.getInput(), trips);
  };
  Type type = getTotalType(layout);
  if (layout.chunks == 1)
    return kernel.emitPhase(layout, type, [&](ColumnPhase &phase) {
      phase.reduce(kernel.getReader(), result);
    });

  Storage totals = kernel.reduceChunks(type);
  auto readTotals = [&](ElementEmitter &emitter, const Index &position) {
    return emitter.lanes.spread(emitter.lanes.load(totals, position));
  };
  ColumnLayout ofTotals(builder, kernel.getTotalsShape(), 0, /*maxChunks=*/1);
  kernel.emitPhase(
      ofTotals, type.isF64() ? type : getTotalType(ofTotals),
      [&](ColumnPhase &phase) { phase.reduce(readTotals, result); });
}

void codegen::emitScan(GridBuilder &builder, nn::ScanOp op) {
  ColumnKernel kernel(builder, op.getCombiner(), op.getInput(),
                      int64_t(op.getDim()));
  int64_t length = builder.getBound(nn::getShape(op.getInput())[op.getDim()]);
  Type type = builder.getTotalType(op.getCombiner(), op.getInput(), length);
  std::optional<Storage> totals;
  if (kernel.layout.chunks != 1)
    totals = kernel.reduceChunks(type);
  kernel.emitPhase(kernel.layout, type, [&](ColumnPhase &phase) {
    phase.scan(kernel.getReader(), totals ? &*totals : nullptr,
               builder.getResult(0));
  });
}
