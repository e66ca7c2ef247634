//===- KVCacheOps.cpp - cache_write and paged_attention -------------------===//

#include "shardc/Dialect/NN/IR/Attention.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace shardc;
using namespace shardc::nn;

/// Leaves letters for the dimensions that a decomposition adds.
static constexpr unsigned kMaxReplicaRank = 20;

namespace {
/// The dimensions of a paged cache.
struct CacheShape {
  CacheShape(Value cache, bool isTransposed) : replicas(getShape(cache)) {
    depth = replicas.pop_back_val();
    pageSize = replicas.pop_back_val();
    heads = replicas.pop_back_val();
    pages = replicas.pop_back_val();
    if (isTransposed)
      std::swap(depth, pageSize);
  }

  /// The replicas, followed by `last`.
  Shape with(ArrayRef<Size> last) const {
    Shape shape = replicas;
    llvm::append_range(shape, last);
    return shape;
  }

  /// Puts letters for the replicas in front of each word, whose own letters are
  /// capitals.
  std::string spell(StringRef subscripts) const {
    StringRef letters = Subscripts::kLetters.take_front(replicas.size());
    std::string text = letters.str();
    for (char letter : subscripts) {
      text += letter;
      if (letter == ',' || letter == '>')
        text += letters;
    }
    return text;
  }

  Shape replicas;
  Size pages, heads, pageSize, depth;
};
} // namespace

static LogicalResult verifyCacheRank(Operation *op, Value cache) {
  if (getRank(cache) < 4 || getRank(cache) > kMaxReplicaRank + 4)
    return op->emitOpError(
        "expects a cache of [replicas..., pages, heads, page size, depth]");
  return success();
}

static TensorFactors appendDims(TensorFactors first,
                                ArrayRef<DimFactors> last) {
  llvm::append_range(first, last);
  return first;
}

//===----------------------------------------------------------------------===//
// CacheWriteOp
//===----------------------------------------------------------------------===//

LogicalResult CacheWriteOp::verify() {
  if (failed(verifyCacheRank(*this, getCache())))
    return failure();
  CacheShape cache(getCache(), getTransposed());
  if (getRank(getSlots()) != cache.replicas.size() + 1)
    return emitOpError("expects slots of [replicas..., tokens]");
  Size tokens = getShape(getSlots()).back();
  if (failed(verifyShape(*this, "slots", getSlots(), cache.with(tokens))))
    return failure();
  return verifyShape(*this, "vectors", getVectors(),
                     cache.with({tokens, cache.heads, cache.depth}));
}

ShardingRule CacheWriteOp::getShardingRule() {
  ShardingRule rule;
  CacheShape cache(getCache(), getTransposed());
  TensorFactors replicas = rule.addFactors(cache.replicas);
  unsigned pages = rule.addFactor(cache.pages, FactorKind::Whole);
  unsigned heads = rule.addFactor(cache.heads);
  unsigned offsets = rule.addFactor(cache.pageSize, FactorKind::Whole);
  unsigned depth = rule.addFactor(cache.depth);
  unsigned tokens =
      rule.addFactor(getShape(getSlots()).back(), FactorKind::Whole);
  TensorFactors stored =
      appendDims(replicas, {{pages}, {heads}, {offsets}, {depth}});
  if (getTransposed())
    std::swap(stored.end()[-2], stored.back());
  rule.operands = {stored, appendDims(replicas, {DimFactors{tokens}}),
                   appendDims(replicas, {{tokens}, {heads}, {depth}})};
  rule.results = {stored};
  return rule;
}

SmallVector<Value> CacheWriteOp::decompose(TensorBuilder &builder) {
  CacheShape cache(getCache(), getTransposed());
  if (cache.pageSize == 0)
    return {getCache()};
  Value size = builder.fill(getSlots().getType(), cache.pageSize);
  // Both round toward 0, so a negative slot leaves one of them negative.
  Value pages = builder.div(getSlots(), size);
  Value offsets = builder.sub(getSlots(), builder.mul(pages, size));
  return {builder.scatter(
      cache.spell(getTransposed() ? "?HD?,T,T->THD" : "?H?D,T,T->THD"),
      getCache(), {pages, offsets}, getVectors(), std::nullopt)};
}

//===----------------------------------------------------------------------===//
// PagedAttentionOp
//===----------------------------------------------------------------------===//

LogicalResult PagedAttentionOp::verify() {
  if (failed(verifyCacheRank(*this, getKey())))
    return failure();
  CacheShape cache(getKey(), getTransposedKeys());
  size_t rank = cache.replicas.size();
  if (getRank(getQuery()) != rank + 3 || getRank(getValue()) != rank + 4 ||
      getRank(getBlockTable()) != rank + 2)
    return emitOpError("expects queries of [tokens, heads, depth], values of "
                       "[pages, heads, page size, width] and a block table of "
                       "[sequences, n], each after the replicas");
  Shape query = getShape(getQuery()), table = getShape(getBlockTable());
  Size tokens = query[rank], heads = query[rank + 1];
  Size width = getShape(getValue()).back();
  if (heads != cache.heads && !heads.divideExactly(cache.heads))
    return emitOpError() << "cannot share " << cache.heads.str()
                         << " heads of keys among " << heads.str()
                         << " of queries";
  if (std::optional<APFloat> cap = getSoftCap();
      cap && (!cap->isFinite() || cap->convertToDouble() <= 0))
    return emitOpError("needs a soft cap that is finite and above 0");

  auto has = [&](StringRef role, Value tensor, ArrayRef<Size> last) {
    return succeeded(verifyShape(*this, role, tensor, cache.with(last)));
  };
  return success(
      has("query", getQuery(), {tokens, heads, cache.depth}) &&
      has("value", getValue(),
          {cache.pages, cache.heads, cache.pageSize, width}) &&
      has("block table", getBlockTable(), ArrayRef(table).take_back(2)) &&
      has("lengths", getLengths(), table[rank]) &&
      has("result", getResult(), {tokens, heads, width}) &&
      (!getSinks() ||
       succeeded(verifyShape(*this, "sinks", getSinks(), heads))));
}

/// How many heads of the queries share one of the keys.
static Size getGroupSize(PagedAttentionOp op) {
  return getShape(op.getQuery())
      .end()[-2]
      .divideExactly(getShape(op.getKey()).end()[-3])
      .value_or(1);
}

ShardingRule PagedAttentionOp::getShardingRule() {
  ShardingRule rule;
  auto addWhole = [&](const Size &size) {
    return DimFactors{rule.addFactor(size, FactorKind::Whole)};
  };
  CacheShape cache(getKey(), getTransposedKeys());
  Shape table = getShape(getBlockTable());
  TensorFactors replicas = rule.addFactors(cache.replicas);
  DimFactors tokens = addWhole(getShape(getQuery()).end()[-3]);
  DimFactors keyHeads;
  Size group = getGroupSize(*this);
  if (cache.heads != 1 || group == 1)
    keyHeads.push_back(rule.addFactor(cache.heads));
  DimFactors heads = keyHeads;
  if (group != 1)
    heads.push_back(rule.addFactor(group));
  DimFactors depth = addWhole(cache.depth), pages = addWhole(cache.pages);
  DimFactors offsets = addWhole(cache.pageSize);
  DimFactors width = addWhole(getShape(getValue()).back());
  DimFactors sequences = addWhole(table.end()[-2]);
  DimFactors entries = addWhole(table.back());

  TensorFactors keys = appendDims(replicas, {pages, keyHeads, offsets, depth});
  if (getTransposedKeys())
    std::swap(keys.end()[-2], keys.back());
  rule.operands = {appendDims(replicas, {tokens, heads, depth}),
                   keys,
                   appendDims(replicas, {pages, keyHeads, offsets, width}),
                   appendDims(replicas, sequences),
                   appendDims(replicas, sequences),
                   appendDims(replicas, {sequences, entries})};
  if (getSinks())
    rule.operands.push_back({heads});
  rule.results = {appendDims(replicas, {tokens, heads, width})};
  for (const DimFactors &vector : {depth, width}) {
    DimFactors &product = rule.contractions.emplace_back();
    for (const DimFactors &dim :
         appendDims(replicas, {tokens, heads, entries, offsets, vector}))
      llvm::append_range(product, dim);
  }
  return rule;
}

/// For each of the first `count` positions, the run that it lies in, or the
/// number of runs if it lies past them. `ends` has where each run ends.
static Value findRuns(TensorBuilder &builder, Value ends, const Size &count) {
  Shape shape = getShape(ends);
  int64_t last = shape.size();
  shape.insert(shape.end() - 1, count);
  Value positions = builder.broadcast(builder.iota(count), last - 1, shape);
  Value isBefore =
      builder.less(positions, builder.unreduce(ends, last - 1, positions));
  Value ones = builder.fill(positions.getType(), Size(1));
  Value passed =
      builder.select(isBefore, builder.zeros(positions.getType()), ones);
  return builder.reduce(Combiner::Sum, passed, last);
}

// Cuts each sequence's tokens into tiles of one length, which are then the
// batch of an `nn.flash_attention`. With tiles of 4, the counts [5, 1, 2] give
//
//   tile       0        1        2        3
//   tokens     0 1 2 3  4 . . .  5 . . .  6 7 . .
//
// The length follows the sizes, so that it is 1 when all sequences decode.
SmallVector<Value> PagedAttentionOp::decompose(TensorBuilder &builder) {
  constexpr int64_t kMinTileLength = 16, kTileRows = 64;
  CacheShape cache(getKey(), getTransposedKeys());
  int64_t rank = cache.replicas.size();
  Shape shape = getShape(getQuery());
  Size tokens = shape[rank], sequences = getShape(getCounts()).back();
  int64_t longest = std::max(
      kMinTileLength,
      kTileRows /
          std::max<int64_t>(getGroupSize(*this).getConstant().value_or(1), 1));
  Size length = Size::min(Size::max(tokens - sequences + 1, 1), longest);
  Size tiles =
      length == 1
          ? tokens
          : Size::min(tokens, sequences + Size::floorDiv(tokens, longest));

  auto times = [&](Value x, const Size &factor) {
    return builder.mul(x, builder.fill(x.getType(), factor));
  };
  auto plus = [&](Value x, const Size &term) {
    return builder.add(x, builder.fill(x.getType(), term));
  };
  auto divide = [&](Value x, const Size &divisor) {
    return builder.div(x, builder.fill(x.getType(), divisor));
  };
  auto lookUp = [&](Value bySequence, Value owners) {
    return builder.gather(cache.spell("?,N->N"), bySequence, owners);
  };
  auto findOffsets = [&](Value starts, Value owners) {
    Value positions = builder.positions(rank, owners);
    return builder.sub(positions, lookUp(starts, owners));
  };
  Value counts = getCounts();
  Value ends = builder.scan(Combiner::Sum, counts, rank);
  Value starts = builder.sub(ends, counts);
  Value tileCounts = divide(plus(counts, length - 1), length);
  Value tileEnds = builder.scan(Combiner::Sum, tileCounts, rank);
  Value tileStarts = builder.sub(tileEnds, tileCounts);

  // A tile that no sequence owns looks up zeros, and so sees no key.
  Value owners = findRuns(builder, tileEnds, tiles);
  Value earlier = times(findOffsets(tileStarts, owners), length);
  Value rows = builder.broadcast(builder.iota(length), rank + 1,
                                 cache.with({tiles, length}));
  Value first = builder.add(lookUp(starts, owners), earlier);
  rows = builder.add(rows, builder.unreduce(first, rank + 1, rows));
  Value offsets =
      builder.add(lookUp(builder.sub(getLengths(), counts), owners), earlier);
  Value reach = plus(offsets, length);
  reach = arith::MinSIOp::create(builder, reach, lookUp(getLengths(), owners));

  auto forKeyHeads = [&](Value byTile) {
    return builder.broadcast(byTile, llvm::to_vector(llvm::seq(rank + 1)),
                             cache.with({tiles, cache.heads}));
  };
  AttentionInputs inputs;
  // Tiles of one token are the tokens.
  inputs.query =
      length == 1
          ? builder.reshape(getQuery(), cache.with({tiles, shape[rank + 1], 1,
                                                    cache.depth}))
          : builder.gather(cache.spell("?HD,NQ->NHQD"), getQuery(), rows);
  inputs.key = getKey();
  if (getTransposedKeys()) {
    auto order = llvm::to_vector(llvm::seq(rank + 4));
    std::swap(order[rank + 2], order[rank + 3]);
    Shape upright =
        cache.with({cache.pages, cache.heads, cache.pageSize, cache.depth});
    inputs.key = TransposeOp::create(
        builder, getTensorType(upright, getElementTypeOrSelf(getKey())),
        getKey(), order);
  }
  inputs.value = getValue();
  inputs.blockTable =
      builder.gather(cache.spell("?M,N->NM"), getBlockTable(), owners);
  inputs.lengths = forKeyHeads(reach);
  inputs.causal = length != 1;
  if (inputs.causal)
    inputs.offsets = forKeyHeads(offsets);
  if (getSinks())
    inputs.sinks = builder.broadcast(getSinks(), rank + 1,
                                     cache.with({tiles, shape[rank + 1]}));
  inputs.scale = getScale().convertToDouble();
  inputs.window = getWindow();
  if (std::optional<APFloat> cap = getSoftCap())
    inputs.softCap = cap->convertToDouble();
  Value averages =
      builder.convertLike(inputs.build(builder).getAverage(), getQuery());
  if (length == 1)
    return {builder.reshape(averages, getShape(getResult()))};

  Value sequenceOf = findRuns(builder, ends, tokens);
  Value index = findOffsets(starts, sequenceOf);
  Value tile = divide(index, length);
  Value row = builder.sub(index, times(tile, length));
  tile = builder.add(tile, lookUp(tileStarts, sequenceOf));
  Value isOwned = builder.isIndexBelow(sequenceOf, sequences);
  tile = builder.select(isOwned, tile, builder.fill(tile.getType(), Size(-1)));
  return {builder.gather(cache.spell("?H?D,T,T->THD"), averages, {tile, row})};
}
