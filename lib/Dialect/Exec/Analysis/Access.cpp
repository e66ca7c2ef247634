//===- Access.cpp - Which elements of its operands an op reads ------------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"

#include "shardc/Dialect/Exec/Analysis/LargestShards.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace shardc;
using namespace shardc::exec;

Size exec::getNumElements(Value tensor) {
  return multiplyAll(nn::getShape(tensor));
}

int64_t exec::countMultiplyAdds(Operation *op, const SymbolRanges &ranges) {
  auto shardable = dyn_cast<nn::ShardableOpInterface>(op);
  if (!shardable)
    return 0;
  auto valueOf = [&](StringRef name) -> Size {
    return getValueForLargestShards(name, ranges);
  };
  nn::ShardingRule rule = shardable.getShardingRule();
  Size total = 0;
  for (const nn::DimFactors &factors : rule.contractions) {
    Size count = 1;
    for (unsigned factor : factors)
      count *= rule.factors[factor].size.substitute(valueOf);
    total += count;
  }
  return Size::floorDiv(total, rule.contractionDivisor.substitute(valueOf))
      .getConstantTerm();
}

bool exec::canFail(Operation *op) {
  return op
      ->walk([](Operation *inner) {
        auto step = dyn_cast<StepOpInterface>(inner);
        return isa<nn::CheckIndexOp>(inner) || (step && step.canFail())
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

bool exec::isElementwise(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         op->hasTrait<OpTrait::Elementwise>();
}

bool exec::isView(Operation *op) {
  return isa<nn::BroadcastOp, nn::ReshapeOp, nn::TransposeOp, nn::SliceOp>(op);
}

bool exec::isFusible(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<SplatElementsAttr>(constant.getValue());
  return isElementwise(op) || isView(op) ||
         isa<nn::SizeOp, nn::IotaOp, nn::ConcatOp, nn::ReduceOp, nn::ScanOp,
             nn::GatherOp, nn::ScatterOp, nn::CheckIndexOp>(op);
}

bool exec::isFilledWith(Value tensor, double number) {
  return getSplat(tensor) == number;
}

std::optional<double> exec::getSplat(Value tensor) {
  while (
      isa_and_present<nn::BroadcastOp, nn::ReshapeOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  APFloat number(0.0);
  if (!matchPattern(tensor, m_ConstantFloat(&number)))
    return std::nullopt;
  return number.convertToDouble();
}

Value exec::getDomain(Operation *op) {
  if (auto reduce = dyn_cast<nn::ReduceOp>(op))
    return reduce.getInput();
  if (auto scatter = dyn_cast<nn::ScatterOp>(op))
    return scatter.getUpdates();
  return op->getResult(0);
}

bool exec::isOverwritten(OpOperand &use) {
  return isa<nn::ScatterOp>(use.getOwner()) && use.getOperandNumber() == 0;
}

bool exec::preservesPositions(OpOperand &use) {
  Operation *op = use.getOwner();
  if (auto scatter = dyn_cast<nn::ScatterOp>(op))
    return &use == &scatter.getUpdatesMutable();
  if (isa<nn::BroadcastOp>(op))
    return getNumElements(use.get()) == getNumElements(op->getResult(0));
  return !isa<nn::TransposeOp, nn::SliceOp, nn::ConcatOp, nn::GatherOp>(op);
}

static nn::Subscripts getSubscripts(Operation *op) {
  if (auto gather = dyn_cast<nn::GatherOp>(op))
    return nn::Subscripts(gather.getSubscripts());
  return nn::Subscripts(cast<nn::ScatterOp>(op).getSubscripts());
}

SmallVector<unsigned> exec::getIndexedDims(Operation *op) {
  SmallVector<unsigned> dims;
  StringRef letters = getSubscripts(op).operands[0];
  for (auto [dim, letter] : llvm::enumerate(letters))
    if (letter == nn::Subscripts::kIndexed)
      dims.push_back(dim);
  return dims;
}

ConcatSource exec::locateInConcat(IndexSpace &space, nn::ConcatOp op,
                                  const Index &position) {
  ConcatSource source;
  source.coordinate =
      space.delinearize(position, nn::getShape(op.getResult()))[op.getDim()];
  Size end = 0;
  for (OpOperand &use : op->getOpOperands()) {
    Size start = std::exchange(end, end + nn::getShape(use.get())[op.getDim()]);
    if (start != end && !space.isBelow(source.coordinate, start) &&
        !space.isNonNegative(source.coordinate - end))
      source.pieces.push_back({&use, start});
  }
  return source;
}

namespace {
/// One coordinate of an operand: `start + step *` that of the domain's `dim`.
struct CoordinateSource {
  std::optional<unsigned> dim;
  Size start = 0;
  int64_t step = 1;
};
} // namespace

/// For a use that does not preserve positions.
static SmallVector<CoordinateSource, 4> getCoordinateSources(OpOperand &use) {
  Shape shape = nn::getShape(use.get());
  SmallVector<CoordinateSource, 4> sources;
  for (unsigned dim : llvm::seq(shape.size()))
    sources.push_back({dim});

  TypeSwitch<Operation *>(use.getOwner())
      .Case([&](nn::BroadcastOp op) {
        for (auto [from, to] : llvm::enumerate(op.getDims()))
          sources[from].dim =
              shape[from] == 1 ? std::nullopt : std::optional<unsigned>(to);
      })
      .Case([&](nn::TransposeOp op) {
        for (auto [to, from] : llvm::enumerate(op.getDims()))
          sources[from].dim = to;
      })
      .Case([&](nn::SliceOp op) {
        sources[op.getDim()].start = op.getStart().getValue();
        sources[op.getDim()].step = op.getStep();
      })
      .Case([&](nn::ConcatOp op) {
        unsigned dim = op.getDim();
        for (Value earlier : op.getInputs().take_front(use.getOperandNumber()))
          sources[dim].start += nn::getShape(earlier)[dim] * -1;
      })
      .Case<nn::GatherOp, nn::ScatterOp>([&](Operation *op) {
        nn::Subscripts subscripts = getSubscripts(op);
        for (auto [source, letter] :
             llvm::zip(sources, subscripts.operands[use.getOperandNumber()]))
          source.dim = letter == nn::Subscripts::kIndexed
                           ? std::nullopt
                           : std::optional(subscripts.result.find(letter));
      });
  return sources;
}

Index exec::getOperandPosition(IndexSpace &space, OpOperand &use,
                               const Index &position) {
  if (preservesPositions(use))
    return position;
  Coordinates domain =
      space.delinearize(position, nn::getShape(getDomain(use.getOwner())));
  Coordinates coordinates;
  for (const auto &[dim, start, step] : getCoordinateSources(use))
    coordinates.push_back(dim ? domain[*dim] * step + start : Index());
  return linearize(coordinates, nn::getShape(use.get()));
}

Size exec::countAlignedRows(OpOperand &use) {
  Shape shape = nn::getShape(use.get());
  if (preservesPositions(use))
    return multiplyAll(shape);

  // The rows are the leading dimensions that both sides have in common.
  Shape domain = nn::getShape(getDomain(use.getOwner()));
  Size rows = 1;
  unsigned next = 0;
  for (auto [size, source] : llvm::zip(shape, getCoordinateSources(use))) {
    if (size == 1)
      continue;
    while (next < domain.size() && domain[next] == 1)
      ++next;
    if (source.dim != next || domain[next] != size || source.start != 0 ||
        source.step != 1)
      break;
    rows *= domain[next++];
  }
  return rows;
}

std::optional<Size> exec::getReducedRows(Operation *op) {
  auto reduce = dyn_cast<nn::ReduceOp>(op);
  if (!reduce)
    return std::nullopt;
  Shape shape = nn::getShape(reduce.getInput());
  bool isPastRows = false;
  for (auto [dim, size] : llvm::enumerate(shape)) {
    if (size == 1)
      continue;
    bool isReduced = llvm::is_contained(reduce.getDims(), int64_t(dim));
    if (isPastRows && !isReduced)
      return std::nullopt;
    isPastRows |= isReduced;
  }
  return getNumElements(reduce.getResult());
}
