//===- Tiles.cpp - Vectors in shared memory -------------------------------===//

#include "Tiles.h"
#include "WeightedSum.h"

#include "../../Common/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace shardc;
using namespace shardc::codegen;

Index codegen::locate(Value tensor, Coordinates batch, ArrayRef<Index> last) {
  llvm::append_range(batch, last);
  return linearize(batch, nn::getShape(tensor));
}

unsigned codegen::chooseRun(Value tensor, unsigned most) {
  while (!nn::getShape(tensor).back().divideExactly(most))
    most /= 2;
  return most;
}

Value codegen::buildPointer(GridBuilder &builder, const Storage &storage,
                            const Index &position) {
  bool isShared =
      cast<MemRefType>(storage.memref.getType()).getMemorySpace() != nullptr;
  Type type = LLVM::LLVMPointerType::get(
      builder.getContext(),
      static_cast<unsigned>(isShared ? NVVM::NVVMMemorySpace::Shared
                                     : NVVM::NVVMMemorySpace::Global));
  Value base = builder.convertInteger(
      memref::ExtractAlignedPointerAsIndexOp::create(builder, storage.memref),
      builder.getI64Type());
  base = LLVM::IntToPtrOp::create(builder, type, base);
  return LLVM::GEPOp::create(builder, type, storage.elementType, base,
                             builder.buildIndex(position - storage.origin));
}

Tile::Tile(GridBuilder &builder, Value tensor, int64_t count,
           int64_t numBuffers, const SymbolRanges &ranges)
    : Tile(builder, tensor, count, Tiling::getDepth(tensor, ranges),
           numBuffers) {}

Tile::Tile(GridBuilder &builder, Value tensor, int64_t count, int64_t depth,
           int64_t numBuffers)
    : tensor(tensor), count(count), depth(depth),
      pitch(Tiling::getPitch(depth, getElementTypeOrSelf(tensor))),
      storage(builder.addShared(numBuffers * count * pitch,
                                getElementTypeOrSelf(tensor))) {}

Tile Tile::inBuffer(const Index &number) const {
  Tile other = *this;
  other.storage.origin = number * -(count * pitch);
  return other;
}

static void emitIfElse(GridBuilder &builder, Value condition,
                       function_ref<void()> ifTrue,
                       function_ref<void()> ifFalse) {
  builder.emitIf(condition, ifTrue);
  Value truth = buildScalar(builder, builder.getBoolAttr(true));
  builder.emitIf(arith::XOrIOp::create(builder, condition, truth), ifFalse);
}

/// Copies the lanes' elements past the registers, if they are 16 bytes in
/// memory as they stand, or in a page or a row that an index names. The thread
/// goes on meanwhile.
static bool startCopy(GridBuilder &builder, LaneSet &lanes, Value tensor,
                      Index from, const Storage &destination, const Index &to,
                      function_ref<void()> storeZeros) {
  Value hasPage;
  while (!builder.findStorage(tensor)) {
    Operation *op = tensor.getDefiningOp();
    auto gather = dyn_cast<nn::GatherOp>(op);
    bool isLookup = gather && !hasPage && gather.getIndices().size() == 1;
    if (!(isView(op) || isLookup) || getNumElements(op->getOperand(0)) == 0)
      return false;
    Index offset;
    if (isLookup) {
      Index entry =
          getOperandPosition(builder.space, op->getOpOperand(1), from);
      if (lanes.varies(entry))
        return false;
      IndexedOffset page = applyIndices(
          builder, op, ElementEmitter(builder).emit(op->getOperand(1), entry));
      offset = page.offset;
      hasPage = page.isInRange;
    }
    from =
        getOperandPosition(builder.space, op->getOpOperand(0), from) + offset;
    tensor = op->getOperand(0);
  }
  const Storage &source = *builder.findStorage(tensor);
  if (lanes.countAlignedRun(from) * nn::getElementBytes(source.elementType) !=
      LaneSet::kVectorBytes)
    return false;
  auto copy = [&] {
    Value start = buildPointer(builder, source, lanes.fix(from, 0));
    NVVM::CpAsyncOp::create(
        builder, buildPointer(builder, destination, lanes.fix(to, 0)), start,
        LaneSet::kVectorBytes, NVVM::LoadCacheModifierKind::CG,
        /*cpSize=*/nullptr);
  };
  if (hasPage)
    emitIfElse(builder, hasPage, copy, storeZeros);
  else
    copy();
  return true;
}

void Tile::startCopying(GridBuilder &builder, ElementEmitter &emitter,
                        Value source, const Index &from,
                        const Index &to) const {
  if (!startCopy(builder, emitter.lanes, source, from, storage, to,
                 [&] { storeZeros(builder, emitter.lanes, to); }))
    emitter.lanes.store(emitter.emitLanes(source, from), storage, to);
}

void Tile::storeZeros(GridBuilder &builder, LaneSet &lanes,
                      const Index &to) const {
  Value zero = buildScalar(builder, builder.getZeroAttr(storage.elementType));
  lanes.store(lanes.spread({zero}), storage, to);
}

/// If `tensor` has zeros in the place of whole vectors of another, the select
/// that puts them there.
static arith::SelectOp findZeroedVectors(Value tensor) {
  auto select = tensor.getDefiningOp<arith::SelectOp>();
  if (!select || !isFilledWith(select.getFalseValue(), 0))
    return {};
  auto flags = select.getCondition().getDefiningOp<nn::BroadcastOp>();
  int64_t last = nn::getRank(tensor) - 1;
  return flags && !llvm::is_contained(flags.getDims(), last) ? select : nullptr;
}

void Tile::startLoading(GridBuilder &builder, const Coordinates &batch,
                        const Index &first) const {
  Shape shape = nn::getShape(tensor);
  unsigned run = chooseRun(
      tensor, LaneSet::kVectorBytes / nn::getElementBytes(storage.elementType));
  Size numVectors = shape.end()[-2], length = *shape.back().divideExactly(run);
  auto loadRun = [&](const Index &number) {
    Coordinates at = builder.addCoordinates(number, {count, depth / run});
    ElementEmitter emitter(builder, run);
    LaneSet &lanes = emitter.lanes;
    Index to = at[0] * pitch + at[1] * run + lanes.getLane();
    auto clear = [&] { storeZeros(builder, lanes, to); };
    builder.emitIfBelow(first + at[0], numVectors, [&](const Index &vector) {
      builder.emitIfBelow(at[1], length, [&](const Index &piece) {
        Index from =
            locate(tensor, batch, {vector, piece * run + lanes.getLane()});
        auto copy = [&](Value source) {
          startCopying(builder, emitter, source, from, to);
        };
        // A branch keeps the copy asynchronous, and reads no unused vector.
        arith::SelectOp zeroed = findZeroedVectors(tensor);
        if (!zeroed)
          return copy(tensor);
        Value isKept = ElementEmitter(builder).emit(
            zeroed.getCondition(), locate(tensor, batch, {vector, Index()}));
        emitIfElse(
            builder, isKept, [&] { copy(zeroed.getTrueValue()); }, clear);
      });
    });
    Value isBeyond = builder.buildIsLess(numVectors - 1, first + at[0]);
    Value isPadding = builder.buildIsLess(length - 1, at[1]);
    builder.emitIf(arith::OrIOp::create(builder, isBeyond, isPadding), clear);
  };
  Size numRuns = count * depth / run;
  builder.emitLoop(builder.getThread(), numRuns, builder.getNumThreads(),
                   numRuns, loadRun, /*unrolling=*/4);
}

void codegen::finishLoading(GridBuilder &builder) {
  NVVM::CpAsyncCommitGroupOp::create(builder);
  NVVM::CpAsyncWaitGroupOp::create(builder, 0);
}
