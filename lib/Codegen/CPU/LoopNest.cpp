//===- LoopNest.cpp - Loops whose innermost one vectorizes ----------------===//

#include "LoopNest.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace shardc;
using namespace shardc::codegen;

/// Each cut repeats the body. Once a nest has led to this many elements, the
/// concats that are left get a branch instead.
static constexpr int64_t kElementBudget = 4096;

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
  }

  std::optional<Split> split;
  /// The outermost of those that would help.
  std::optional<Cut> cut;
  int64_t numElements = 0;

private:
  void visit(Value tensor, const Index &position);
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
  if (builder.findStorage(tensor) || isa<nn::IotaOp>(op))
    split = space.findSplit(position, loops);
  else if (auto concat = dyn_cast<nn::ConcatOp>(op))
    visitConcat(concat, position);
  else
    for (OpOperand &use : op->getOpOperands())
      visitOperand(use, position);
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

static void emitFor(KernelBuilder &builder, Value lower, Value upper,
                    int64_t step, function_ref<void(Value)> body) {
  auto loop =
      scf::ForOp::create(builder, lower, upper, builder.buildSize(step));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  body(loop.getInductionVar());
}

static void emitPlainLoops(KernelBuilder &builder, ArrayRef<Variable> loops,
                           function_ref<void()> body) {
  if (loops.empty())
    return body();
  Value lower = builder.buildSize(0);
  Value upper = builder.buildSize(builder.space.getExtent(loops.front()));
  emitFor(builder, lower, upper, 1, [&](Value index) {
    builder.bind(loops.front(), index);
    emitPlainLoops(builder, loops.drop_front(), body);
  });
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
  void emitAsItIs(const LoopNest &nest);
  void emitRuns(Variable loop, function_ref<void()> point);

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
    return emitAsItIs(nest);

  auto [depth, at] = *survey.cut;
  SmallVector<Variable> outer(ArrayRef(nest.loops).take_front(depth));
  nest.loops.erase(nest.loops.begin(), nest.loops.begin() + depth);
  Variable loop = nest.loops.front();
  emitPlainLoops(builder, outer, [&] {
    refineAndEmit(replaceLoop(space, nest, loop, 0, at));
    refineAndEmit(
        replaceLoop(space, nest, loop, at, space.getExtent(loop) - at));
  });
}

void NestEmitter::emitAsItIs(const LoopNest &nest) {
  auto point = [&] {
    ElementEmitter emitter(builder);
    SmallVector<Value> values;
    for (const auto &[tensor, position] : nest.elements)
      values.push_back(emitter.emit(tensor, position));
    body(values, nest.positions);
  };
  if (!afterRun)
    return emitPlainLoops(builder, nest.loops, point);
  if (nest.loops.empty()) {
    point();
    return afterRun();
  }
  emitPlainLoops(builder, ArrayRef(nest.loops).drop_back(),
                 [&] { emitRuns(nest.loops.back(), point); });
}

void NestEmitter::emitRuns(Variable loop, function_ref<void()> point) {
  Value zero = builder.buildSize(0);
  Value extent = builder.buildSize(builder.space.getExtent(loop));
  emitFor(builder, zero, extent, LoopNest::kRunLength, [&](Value start) {
    Value end = arith::AddIOp::create(builder, start,
                                      builder.buildSize(LoopNest::kRunLength));
    end = arith::MinSIOp::create(builder, end, extent);
    emitFor(builder, start, end, 1, [&](Value index) {
      builder.bind(loop, index);
      point();
    });
    afterRun();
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
                       function_ref<void(const Index &)> body) {
  LoopNest nest;
  Index index = nest.addLoop(builder.space, extent);
  if (extent != 0)
    emitPlainLoops(builder, nest.loops, [&] { body(index); });
}
