//===- PagedAttention.cpp - Attention over a paged KV cache ---------------===//
//
// A *row* is one head of one token. The rows of a sequence that share a head of
// the keys go through its pages together. A page of keys is stored transposed,
// so tiles read both keys and values where they lie.
//
// A row's bits depend on its own sequence alone. Its keys are cut into *spans*
// at fixed positions, each span is summed from zero, and the spans are merged
// in order. Which rows share a tile only adds terms of zero, and which thread
// takes a span changes nothing.
//
//===----------------------------------------------------------------------===//

#include "Devices/CPU/PagedAttention.h"

#include <algorithm>
#include <cmath>

namespace shardc::runtime {

/// A multiple of every size of pages.
static constexpr int64_t kSpanKeys = 128;
static constexpr int64_t kPagedBlockRows = 48;
/// The multiply-adds that are worth waking a thread for.
static constexpr double kPagedWorkForAThread = 1 << 16;
/// Fewer rows than this take as long, since they wait for memory.
static constexpr int64_t kRowsPerKeyRead = 6;

static_assert(4 * kPagedBlockRows <= ProductWorkspace::kRows &&
              kMaxPagedDepth + kMaxPanelColumns + 2 <= kTileLhsStride &&
              kSpanKeys * kMaxPanelColumns <=
                  sizeof(ProductWorkspace::panels) / sizeof(float));

namespace {
struct KeyInterval {
  bool isEmpty() const { return begin >= end; }
  KeyInterval within(KeyInterval bounds) const {
    return {std::max(begin, bounds.begin), std::min(end, bounds.end)};
  }

  int64_t begin, end;
};

/// A sequence's new tokens, which are the last of its `length`.
struct PagedSequence {
  int64_t firstToken, count, length;
  const int64_t *pages;
};

/// What some keys give a row, in memory: the greatest score, the sum of the
/// weights exp(score - max), and then the weighted sum of the values.
struct RowSummary {
  static constexpr int64_t kHeader = 2;

  float &getMax() const { return data[0]; }
  float &getSum() const { return data[1]; }
  float *getValues() const { return data + kHeader; }

  /// Every merge runs this one copy of the code, and so rounds alike.
  [[gnu::noinline]] void merge(RowSummary other, int64_t width) const {
    float ours = 1, theirs = 1;
    if (other.getMax() > getMax()) {
      ours = std::exp(getMax() - other.getMax());
      getMax() = other.getMax();
    } else if (other.getMax() < getMax()) {
      theirs = std::exp(other.getMax() - getMax());
    }
    for (int64_t i = 1; i < kHeader + width; ++i)
      data[i] = data[i] * ours + other.data[i] * theirs;
  }

  float *data;
};

/// Consecutive rows of one sequence and one head of the keys.
class PagedBlock {
public:
  PagedBlock(const PagedAttentionCall &call, const PagedSequence &sequence,
             int64_t keyHead, int64_t firstRow, int64_t numRows,
             const TileKernels &kernels, ProductWorkspace &workspace)
      : call(call), sequence(sequence), keyHead(keyHead), firstRow(firstRow),
        numRows(numRows), group(call.heads / call.keyHeads),
        elementBytes(getElementBytes(call.dtype)), kernels(kernels),
        typed(kernels.get(call.dtype)), workspace(workspace) {}

  /// The numbers of the spans that any row sees.
  KeyInterval getSpans() const {
    KeyInterval keys = getReach(0, numRows);
    return {keys.begin / kSpanKeys, (keys.end + kSpanKeys - 1) / kSpanKeys};
  }
  /// The floats that `summarize` stores for a span.
  int64_t getSpanFloats() const {
    return numRows * (RowSummary::kHeader + call.width);
  }

  void attend() const;
  /// `attend` in two halves, so that threads can share the spans. `stored` has
  /// room for all of `getSpans`.
  void summarize(KeyInterval spans, float *stored) const;
  void finish(float *stored) const;

private:
  enum Area : uint8_t { Queries, Scores, OfSpan, Totals };

  FloatRows getArea(Area area, int64_t row) const {
    return FloatRows{workspace.lhs, kTileLhsStride}.at(
        area * kPagedBlockRows + row, 0);
  }
  /// Its values start at a cache line.
  RowSummary getSummary(Area area, int64_t row) const {
    return {getArea(area, row).data + 16 - RowSummary::kHeader};
  }
  int64_t getHead(int64_t row) const {
    return keyHead * group + (firstRow + row) % group;
  }
  /// The number of a row's vector among the queries and the results.
  int64_t getVector(int64_t row) const {
    return (sequence.firstToken + (firstRow + row) / group) * call.heads +
           getHead(row);
  }

  KeyInterval getReach(int64_t row, int64_t count) const;
  const std::byte *getPage(const std::byte *cache, int64_t key,
                           int64_t length) const;
  void multiply(Tile tile, int64_t rows, int64_t columns) const;
  void summarizeTile(int64_t row, int64_t rows, KeyInterval keys) const;
  void addValues(Tile tile, int64_t rows) const;
  void forEachSummary(KeyInterval spans,
                      FunctionRef<void(int64_t, int64_t)> visit) const;
  void startTotals() const;
  void storeTotals() const;

  const PagedAttentionCall &call;
  PagedSequence sequence;
  int64_t keyHead, firstRow, numRows, group, elementBytes;
  const TileKernels &kernels;
  const TileKernels::ForType &typed;
  ProductWorkspace &workspace;
};
} // namespace

//===----------------------------------------------------------------------===//
// A block of rows
//===----------------------------------------------------------------------===//

/// The keys that any of `count` rows sees.
KeyInterval PagedBlock::getReach(int64_t row, int64_t count) const {
  auto getEnd = [&](int64_t row) {
    return sequence.length - sequence.count + (firstRow + row) / group + 1;
  };
  int64_t begin = call.window ? getEnd(row) - call.window : 0;
  return {std::max<int64_t>(begin, 0), getEnd(row + count - 1)};
}

/// The head's part of the page that holds `key`, whose vectors have `length`.
const std::byte *PagedBlock::getPage(const std::byte *cache, int64_t key,
                                     int64_t length) const {
  int64_t entry = std::min(key, sequence.length - 1) / call.pageSize;
  int64_t page =
      std::clamp<int64_t>(sequence.pages[entry], 0, call.numPages - 1);
  return cache + (page * call.keyHeads + keyHead) * call.pageSize * length *
                     elementBytes;
}

/// Runs `tile` across `columns`, which are whole panels.
void PagedBlock::multiply(Tile tile, int64_t rows, int64_t columns) const {
  tile.panelBytes = kernels.panelColumns * elementBytes;
  int64_t many = kernels.numPanels[rows - 1] * kernels.panelColumns;
  while (columns > 0) {
    int64_t taken = columns >= many ? many : kernels.panelColumns;
    // In the order of memory, which the processor's own prefetcher follows.
    tile.aheadBytes = taken * elementBytes;
    (taken == many ? typed.manyPanels : typed.onePanel)[rows - 1](tile);
    tile.rhs += taken * elementBytes;
    tile.ahead += tile.aheadBytes * tile.depth;
    tile.result.data += taken;
    if (tile.addend.stride != 0)
      tile.addend.data += taken;
    columns -= taken;
  }
}

/// Adds the product of weights and a page's values.
void PagedBlock::addValues(Tile tile, int64_t rows) const {
  int64_t panel = kernels.panelColumns, whole = call.width / panel * panel;
  multiply(tile, rows, whole);
  if (whole == call.width)
    return;
  // A tile would read past the end of the cache, so the last columns are
  // copied.
  std::fill_n(workspace.panels, tile.depth * panel, 0.0f);
  typed.widen({tile.rhs + whole * elementBytes,
               call.width,
               tile.depth,
               call.width - whole,
               {workspace.panels, panel}});
  tile.rhs = reinterpret_cast<const std::byte *>(workspace.panels);
  tile.rowBytes = panel * int64_t(sizeof(float));
  tile.result.data += whole;
  if (tile.addend.stride != 0)
    tile.addend.data += whole;
  kernels.f32.onePanel[rows - 1](tile);
}

/// Fills `OfSpan` for some rows. `keys` lie in one span.
void PagedBlock::summarizeTile(int64_t row, int64_t rows,
                               KeyInterval keys) const {
  // Tiles only read it.
  static float zeros[kMaxTilePanels * kMaxPanelColumns] = {};
  int64_t pageSize = call.pageSize, first = keys.begin / pageSize * pageSize;
  FloatRows scores = getArea(Scores, row);
  // Each tile prefetches the page that is read after its own.
  for (int64_t key = first; key < keys.end; key += pageSize) {
    const std::byte *next = key + pageSize < keys.end
                                ? getPage(call.key, key + pageSize, call.depth)
                                : getPage(call.value, first, call.width);
    Tile tile = {};
    tile.lhs = getArea(Queries, row).data;
    tile.rhs = getPage(call.key, key, call.depth);
    tile.depth = call.depth;
    tile.rowBytes = pageSize * elementBytes;
    tile.ahead = reinterpret_cast<uintptr_t>(next);
    tile.addend = {zeros, 0};
    tile.result = scores.at(0, key - first);
    multiply(tile, rows, pageSize);
  }

  for (int64_t i = 0; i < rows; ++i) {
    KeyInterval seen = getReach(row + i, 1).within(keys);
    ScoreRow weights = {.values = scores.at(i, 0).data,
                        .count = int32_t(keys.end - first),
                        .begin = int32_t(seen.begin - first),
                        .end = int32_t(std::max(seen.end, first) - first),
                        .scale = call.scale,
                        .softCap = call.softCap,
                        .maskedScore = -INFINITY,
                        .bias = nullptr,
                        .mask = nullptr,
                        .max = -INFINITY,
                        .sum = 0};
    kernels.exponentiate(weights);
    getSummary(OfSpan, row + i).getMax() = weights.max;
    getSummary(OfSpan, row + i).getSum() = weights.sum;
  }

  FloatRows values = {getSummary(OfSpan, row).getValues(), kTileLhsStride};
  for (int64_t key = first; key < keys.end; key += pageSize) {
    const std::byte *next =
        key + pageSize < keys.end
            ? getPage(call.value, key + pageSize, call.width)
            : getPage(call.key, key + pageSize, call.depth);
    Tile tile = {};
    tile.lhs = scores.at(0, key - first).data;
    tile.rhs = getPage(call.value, key, call.width);
    // The rest of the page may hold NaN.
    tile.depth = std::min(pageSize, keys.end - key);
    tile.rowBytes = call.width * elementBytes;
    tile.ahead = reinterpret_cast<uintptr_t>(next);
    tile.addend = key == first ? FloatRows{zeros, 0} : values;
    tile.result = values;
    addValues(tile, rows);
  }
}

static KeyInterval getKeysOfSpan(int64_t span) {
  return {span * kSpanKeys, (span + 1) * kSpanKeys};
}

/// Visits each span and row that sees any of it, with its summary in `OfSpan`.
void PagedBlock::forEachSummary(
    KeyInterval spans, FunctionRef<void(int64_t, int64_t)> visit) const {
  for (int64_t row = 0; row < numRows; ++row)
    typed.widen({call.query + getVector(row) * call.depth * elementBytes, 0, 1,
                 call.depth, getArea(Queries, row)});
  for (int64_t span = spans.begin; span < spans.end; ++span) {
    for (int64_t row = 0; row < numRows; row += kernels.maxRows) {
      int64_t rows = std::min(kernels.maxRows, numRows - row);
      KeyInterval keys = getReach(row, rows).within(getKeysOfSpan(span));
      if (keys.isEmpty())
        continue;
      summarizeTile(row, rows, keys);
      for (int64_t i = row; i < row + rows; ++i)
        if (!getReach(i, 1).within(keys).isEmpty())
          visit(span, i);
    }
  }
}

/// A sink is one more key, whose value is zeros.
void PagedBlock::startTotals() const {
  for (int64_t row = 0; row < numRows; ++row) {
    RowSummary total = getSummary(Totals, row);
    total.getMax() = call.sinks ? call.sinks[getHead(row)] : -INFINITY;
    total.getSum() = call.sinks ? 1 : 0;
    std::fill_n(total.getValues(), call.width, 0.0f);
  }
}

void PagedBlock::storeTotals() const {
  for (int64_t row = 0; row < numRows; ++row) {
    RowSummary total = getSummary(Totals, row);
    float share = total.getSum() == 0 ? 1 : 1 / total.getSum();
    for (float &value : std::span(total.getValues(), call.width))
      value *= share;
    typed.narrow(total.getValues(),
                 call.result + getVector(row) * call.width * elementBytes,
                 call.width);
  }
}

void PagedBlock::attend() const {
  startTotals();
  forEachSummary(getSpans(), [&](int64_t, int64_t row) {
    getSummary(Totals, row).merge(getSummary(OfSpan, row), call.width);
  });
  storeTotals();
}

void PagedBlock::summarize(KeyInterval spans, float *stored) const {
  int64_t floats = RowSummary::kHeader + call.width, first = getSpans().begin;
  forEachSummary(spans, [&](int64_t span, int64_t row) {
    std::copy_n(getSummary(OfSpan, row).data, floats,
                stored + ((span - first) * numRows + row) * floats);
  });
}

void PagedBlock::finish(float *stored) const {
  startTotals();
  KeyInterval spans = getSpans();
  for (int64_t span = spans.begin; span < spans.end; ++span) {
    for (int64_t row = 0; row < numRows; ++row) {
      if (!getReach(row, 1).within(getKeysOfSpan(span)).isEmpty())
        getSummary(Totals, row).merge({stored}, call.width);
      stored += RowSummary::kHeader + call.width;
    }
  }
  storeTotals();
}

//===----------------------------------------------------------------------===//
// Threads
//===----------------------------------------------------------------------===//

namespace {
/// Deals out the blocks of a call. A block that would keep one thread busy for
/// long, as in decoding a single sequence, is split by its keys.
class PagedWorkQueue {
public:
  PagedWorkQueue(const PagedAttentionCall &call, const TileKernels &kernels,
                 ThreadPool &pool, ProductWorkspace *workspaces);

  void run() const;

private:
  using BlockVisitor = FunctionRef<void(const PagedBlock &, float *stored)>;

  /// Returns the number of tokens in all sequences.
  int64_t forEachSequence(FunctionRef<void(const PagedSequence &)> visit) const;
  /// `stored` is where the spans of a split block go, and otherwise null.
  void forEachBlock(int thread, BlockVisitor visit) const;
  double countWork(const PagedSequence &sequence, int64_t rows) const;

  const PagedAttentionCall &call;
  const TileKernels &kernels;
  ThreadPool &pool;
  ProductWorkspace *workspaces;
  int64_t group, numTokens;
  double work = 0;
  int numThreads;
};
} // namespace

PagedWorkQueue::PagedWorkQueue(const PagedAttentionCall &call,
                               const TileKernels &kernels, ThreadPool &pool,
                               ProductWorkspace *workspaces)
    : call(call), kernels(kernels), pool(pool), workspaces(workspaces),
      group(call.heads / call.keyHeads) {
  numTokens = forEachSequence([&](const PagedSequence &sequence) {
    work += countWork(sequence, sequence.count * group) * double(call.keyHeads);
  });
  numThreads =
      int(std::clamp<double>(work / kPagedWorkForAThread, 1, pool.getSize()));
}

double PagedWorkQueue::countWork(const PagedSequence &sequence,
                                 int64_t rows) const {
  int64_t keys =
      call.window ? std::min(call.window, sequence.length) : sequence.length;
  return double(keys) * double(std::max(rows, kRowsPerKeyRead)) *
         double(call.depth + call.width);
}

// The counts and lengths are a caller's data, so they are brought into range.
int64_t PagedWorkQueue::forEachSequence(
    FunctionRef<void(const PagedSequence &)> visit) const {
  int64_t start = 0,
          room = call.numPages ? call.tableEntries * call.pageSize : 0;
  for (int64_t index = 0; index < call.sequences; ++index) {
    int64_t count = std::clamp<int64_t>(call.counts[index], 0,
                                        std::min(call.tokens - start, room));
    if (count > 0)
      visit({start, count, std::clamp(call.lengths[index], count, room),
             call.blockTable + index * call.tableEntries});
    start += count;
  }
  return start;
}

void PagedWorkQueue::forEachBlock(int thread, BlockVisitor visit) const {
  constexpr int kUnitsForAThread = 4;
  std::span<float> room = workspaces[0].sums;
  forEachSequence([&](const PagedSequence &sequence) {
    int64_t rows = sequence.count * group;
    bool isLong =
        numThreads > 1 && rows <= kPagedBlockRows &&
        countWork(sequence, rows) * kUnitsForAThread * numThreads > work;
    for (int64_t head = 0; head < call.keyHeads; ++head) {
      // The last rows see the most keys, so they go first.
      for (int64_t row = (rows - 1) / kPagedBlockRows * kPagedBlockRows;
           row >= 0; row -= kPagedBlockRows) {
        PagedBlock block(call, sequence, head, row,
                         std::min(kPagedBlockRows, rows - row), kernels,
                         workspaces[thread]);
        KeyInterval spans = isLong ? block.getSpans() : KeyInterval{};
        size_t floats = (spans.end - spans.begin) * block.getSpanFloats();
        bool isSplit = spans.end - spans.begin > 1 && floats <= room.size();
        visit(block, isSplit ? room.data() : nullptr);
        room = room.subspan(isSplit ? floats : 0);
      }
    }
  });
}

void PagedWorkQueue::run() const {
  std::atomic<int64_t> nextUnit = 0;
  pool.run(numThreads, [&](int thread, int) {
    // Each thread counts through all units, and takes those that it has drawn.
    int64_t unit = 0, drawn = nextUnit++;
    forEachBlock(thread, [&](const PagedBlock &block, float *stored) {
      KeyInterval spans = stored ? block.getSpans() : KeyInterval{0, 1};
      int64_t count = spans.end - spans.begin;
      int64_t numParts = std::min<int64_t>(count, numThreads);
      for (int64_t part = 0; part < numParts; ++part) {
        if (unit++ != drawn)
          continue;
        if (stored)
          block.summarize({spans.begin + count * part / numParts,
                           spans.begin + count * (part + 1) / numParts},
                          stored);
        else
          block.attend();
        drawn = nextUnit++;
      }
    });
  });
  if (numThreads > 1)
    forEachBlock(0, [](const PagedBlock &block, float *stored) {
      if (stored)
        block.finish(stored);
    });

  int64_t tokenBytes = call.heads * call.width * getElementBytes(call.dtype);
  std::fill(call.result + numTokens * tokenBytes,
            call.result + call.tokens * tokenBytes, std::byte());
}

void attendToPagesInTiles(const PagedAttentionCall &call,
                          const TileKernels &kernels, ThreadPool &pool,
                          ProductWorkspace *workspaces) {
  PagedWorkQueue(call, kernels, pool, workspaces).run();
}

} // namespace shardc::runtime
