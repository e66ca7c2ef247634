//===- LoopOps.cpp - for and yield ----------------------------------------===//

#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/Reassociation.h"
#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::nn;

static Type getCounterType(MLIRContext *context) {
  return RankedTensorType::get({}, IntegerType::get(context, 64));
}

void ForOp::build(OpBuilder &builder, OperationState &state, const Size &trips,
                  ValueRange initial, LoopBodyBuilder buildBody) {
  state.getOrAddProperties<Properties>().trips =
      SizeAttr::get(builder.getContext(), trips);
  state.addOperands(initial);
  state.addTypes(initial.getTypes());
  TensorBuilder inside(state.location, builder);
  Block *body = inside.createBlock(state.addRegion());
  Value counter =
      body->addArgument(getCounterType(builder.getContext()), state.location);
  for (Value value : initial)
    body->addArgument(value.getType(), state.location);
  if (!buildBody)
    return;
  SmallVector<Value> yielded =
      buildBody(inside, counter, body->getArguments().drop_front());
  YieldOp::create(inside, yielded);
}

ParseResult ForOp::parse(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::Argument> arguments(1);
  SmallVector<OpAsmParser::UnresolvedOperand> initial;
  SizeAttr trips;
  if (parser.parseArgument(arguments[0]) || parser.parseKeyword("in") ||
      parser.parseCustomAttributeWithFallback(trips))
    return failure();
  state.getOrAddProperties<Properties>().trips = trips;

  SMLoc carriedLoc = parser.getCurrentLocation();
  if (succeeded(parser.parseOptionalKeyword("iter_args")) &&
      (parser.parseAssignmentList(arguments, initial) ||
       parser.parseArrowTypeList(state.types)))
    return failure();
  if (initial.size() != state.types.size())
    return parser.emitError(carriedLoc, "needs a type for each carried value");
  arguments[0].type = getCounterType(parser.getContext());
  for (auto [argument, type] : zip_equal(drop_begin(arguments), state.types))
    argument.type = type;
  return failure(parser.resolveOperands(initial, state.types, carriedLoc,
                                        state.operands) ||
                 parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
                 parser.parseRegion(*state.addRegion(), arguments));
}

void ForOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getCounter() << " in ";
  printer.printStrippedAttrOrType(getTrips());
  if (getNumOperands() != 0) {
    printer << " iter_args(";
    llvm::interleaveComma(getCarried(), printer, [&](BlockArgument carried) {
      printer << carried << " = " << getOperand(carried.getArgNumber() - 1);
    });
    printer << ") -> (" << getResultTypes() << ')';
  }
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(),
                                           {getTripsAttrName()});
  printer << ' ';
  printer.printRegion(getRegion(), /*printEntryBlockArgs=*/false);
}

LogicalResult ForOp::verify() {
  Block *body = getBody();
  if (body->getNumArguments() == 0 ||
      getCounter().getType() != getCounterType(getContext()))
    return emitOpError("needs a counter of type tensor<i64> as the first "
                       "argument of its body");
  if (!isa<YieldOp>(body->back()))
    return emitOpError("body must end in nn.yield");
  if (!llvm::equal(getOperandTypes(), getResultTypes()) ||
      !llvm::equal(ValueRange(getCarried()).getTypes(), getResultTypes()) ||
      !llvm::equal(getYielded().getTypes(), getResultTypes()))
    return emitOpError("must take, carry, yield and give the same types");

  // Ranks that ran different numbers of collectives would deadlock.
  bool dependsOnRank = false;
  getTripCount().forEachSymbol([&](StringRef name) {
    dependsOnRank |= name.starts_with(kRankSymbolPrefix);
  });
  if (dependsOnRank)
    return emitOpError("must make as many trips on each rank");
  if (getTripCount().getConstant().value_or(0) < 0)
    return emitOpError("has a negative number of trips");
  return success();
}

//===----------------------------------------------------------------------===//
// Canonicalization
//===----------------------------------------------------------------------===//

// The driver revisits a loop after every change in its body, so these patterns
// do not walk the body. What has to is in nn-simplify-loops.

static LogicalResult inlineShortLoop(ForOp loop, PatternRewriter &rewriter) {
  if (loop.getTripCount() == 0) {
    rewriter.replaceOp(loop, loop.getInitial());
    return success();
  }
  if (loop.getTripCount() != 1)
    return failure();
  SmallVector<Value> arguments{TensorBuilder(loop.getLoc(), rewriter)
                                   .zeros(loop.getCounter().getType())};
  llvm::append_range(arguments, loop.getInitial());
  Operation *yield = loop.getBody()->getTerminator();
  rewriter.inlineBlockBefore(loop.getBody(), loop, arguments);
  rewriter.replaceOp(loop, yield->getOperands());
  rewriter.eraseOp(yield);
  return success();
}

/// What each trip adds to a carried integer scalar, if that is always the same.
static Value findStep(const Carry &carry) {
  auto add = carry.getYielded().get().getDefiningOp<arith::AddIOp>();
  if (!add || getRank(add) != 0 || getElementTypeOrSelf(add).isInteger(1) ||
      !llvm::is_contained(add.getOperands(), carry.getArgument()))
    return nullptr;
  Value step = add.getOperand(add.getLhs() == carry.getArgument() ? 1 : 0);
  return ForOp(carry.loop).isDefinedOutsideOfLoop(step) ? step : nullptr;
}

/// Computes such a scalar from the counter, and leaves its carry unused.
static void replaceInduction(PatternRewriter &rewriter, const Carry &carry,
                             Value step) {
  ForOp loop = carry.loop;
  TensorBuilder builder(loop.getLoc(), rewriter);
  auto buildAfter = [&](Value trips) {
    if (trips.getType() != step.getType())
      trips = arith::TruncIOp::create(builder, step.getType(), trips);
    return builder.add(carry.getInitial().get(), builder.mul(trips, step));
  };
  builder.setInsertionPoint(loop);
  Value all = builder.fill(loop.getCounter().getType(), loop.getTripCount());
  rewriter.replaceAllUsesWith(carry.getResult(), buildAfter(all));
  builder.setInsertionPointToStart(loop.getBody());
  rewriter.replaceAllUsesWith(carry.getArgument(),
                              buildAfter(loop.getCounter()));
}

/// Drops the carries that are unused, never change, or only count.
static LogicalResult dropNeedlessCarries(ForOp loop,
                                         PatternRewriter &rewriter) {
  llvm::BitVector dropped(loop.getNumResults());
  for (const Carry &carry : listCarries(loop)) {
    Value initial = carry.getInitial().get();
    Value yielded = carry.getYielded().get();
    if (yielded == initial || yielded == carry.getArgument()) {
      rewriter.replaceAllUsesWith(carry.getArgument(), initial);
      rewriter.replaceAllUsesWith(carry.getResult(), initial);
    } else if (Value step = findStep(carry)) {
      replaceInduction(rewriter, carry, step);
    }
    dropped[carry.index] =
        carry.getArgument().use_empty() && carry.getResult().use_empty();
  }
  if (dropped.none())
    return failure();
  dropCarries(rewriter, loop, dropped);
  return success();
}

void ForOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                        MLIRContext *) {
  patterns.add(inlineShortLoop, /*benefit=*/2);
  patterns.add(dropNeedlessCarries);
}

//===----------------------------------------------------------------------===//
// LoopLikeOpInterface
//===----------------------------------------------------------------------===//

SmallVector<Region *> ForOp::getLoopRegions() { return {&getRegion()}; }

std::optional<SmallVector<Value>> ForOp::getLoopInductionVars() {
  return SmallVector<Value>{getCounter()};
}

MutableArrayRef<OpOperand> ForOp::getInitsMutable() {
  return getInitialMutable();
}

Block::BlockArgListType ForOp::getRegionIterArgs() { return getCarried(); }

std::optional<MutableArrayRef<OpOperand>> ForOp::getYieldedValuesMutable() {
  return getBody()->back().getOpOperands();
}

std::optional<ResultRange> ForOp::getLoopResults() { return getResults(); }

FailureOr<LoopLikeOpInterface>
ForOp::replaceWithAdditionalYields(RewriterBase &rewriter, ValueRange added,
                                   bool replaceAddedUsesInLoop,
                                   const NewYieldValuesFn &buildYielded) {
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPoint(*this);
  SmallVector<Value> initial = getInitial();
  llvm::append_range(initial, added);
  ForOp grown = create(rewriter, getLoc(), getTripCount(), initial);
  copyReassociation(*this, grown);
  // The body keeps its block, so that its arguments stay the same values.
  grown.getRegion().takeBody(getRegion());
  for (Value value : added)
    grown.getBody()->addArgument(value.getType(), value.getLoc());
  Block::BlockArgListType arguments =
      grown.getCarried().take_back(added.size());

  Operation *yield = grown.getBody()->getTerminator();
  rewriter.setInsertionPoint(yield);
  SmallVector<Value> yielded = buildYielded(rewriter, getLoc(), arguments);
  rewriter.modifyOpInPlace(
      yield, [&] { yield->insertOperands(yield->getNumOperands(), yielded); });
  if (replaceAddedUsesInLoop)
    for (auto [value, argument] : zip_equal(added, arguments))
      rewriter.replaceUsesWithIf(value, argument, [&](OpOperand &use) {
        return grown->isProperAncestor(use.getOwner());
      });
  rewriter.replaceOp(*this, grown.getResults().drop_back(added.size()));
  return cast<LoopLikeOpInterface>(*grown);
}
