//===- LowerAttention.cpp - Attention as a step of the runtime ------------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/IR/Attention.h"
#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/SetVector.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_LOWERATTENTIONPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

/// Adds the elementwise ops that give `tensor`, after what they start from.
static void collectArithmetic(Value tensor, SetVector<Value> &values,
                              unsigned depth = 0) {
  constexpr unsigned kMaxDepth = 16;
  Operation *op = tensor.getDefiningOp();
  if (op && isElementwise(op) && depth < kMaxDepth && !values.contains(tensor))
    for (Value operand : op->getOperands())
      collectArithmetic(operand, values, depth + 1);
  values.insert(tensor);
}

static SmallVector<int64_t> getVaryingDims(nn::BroadcastOp op) {
  SmallVector<int64_t> dims;
  for (auto [dim, size] : llvm::zip(op.getDims(), nn::getShape(op.getInput())))
    if (size != 1)
      dims.push_back(dim);
  return dims;
}

/// `tensor` as the broadcast of one without the dimensions along which it only
/// repeats, such as the heads. The last dimension stays.
static Value hoistBroadcast(nn::TensorBuilder &builder, Value tensor) {
  if (Operation *view = tensor.getDefiningOp();
      isa_and_present<nn::ReshapeOp, nn::TransposeOp>(view) &&
      nn::getRank(view->getOperand(0)) > 0) {
    Value input = hoistBroadcast(builder, view->getOperand(0));
    view = builder.clone(*view);
    view->setOperand(0, input);
    return view->getResult(0);
  }
  Shape shape = nn::getShape(tensor), smallShape;
  SetVector<Value> values;
  collectArithmetic(tensor, values);
  SmallVector<int64_t> kept = {int64_t(shape.size()) - 1};
  for (Value value : values) {
    Operation *op = value.getDefiningOp();
    if (auto broadcast = dyn_cast_if_present<nn::BroadcastOp>(op))
      llvm::append_range(kept, getVaryingDims(broadcast));
    else if (!op || !isFusible(op) ||
             !(isElementwise(op) || isa<arith::ConstantOp>(op)) ||
             !llvm::all_of(op->getOperands(), [&](Value operand) {
               return values.contains(operand);
             }))
      return tensor;
  }
  llvm::sort(kept);
  kept.erase(llvm::unique(kept), kept.end());
  for (int64_t dim : kept)
    smallShape.push_back(shape[dim]);

  DenseMap<Value, Value> smaller;
  for (Value value : values) {
    Operation *op = value.getDefiningOp();
    Type type = nn::getTensorType(smallShape, getElementTypeOrSelf(value));
    Value small;
    if (auto broadcast = dyn_cast<nn::BroadcastOp>(op)) {
      SmallVector<int64_t> dims = getVaryingDims(broadcast);
      Shape varying;
      for (int64_t &dim : dims) {
        varying.push_back(shape[dim]);
        dim = llvm::find(kept, dim) - kept.begin();
      }
      small = builder.reshape(broadcast.getInput(), varying);
      small = builder.broadcast(small, dims, smallShape);
    } else if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      small = builder.fill(type, cast<SplatElementsAttr>(constant.getValue())
                                     .getSplatValue<TypedAttr>());
    } else {
      small = builder.clone(*op)->getResult(0);
      small.setType(type);
      for (OpOperand &use : small.getDefiningOp()->getOpOperands())
        use.set(smaller.at(use.get()));
    }
    smaller[value] = small;
  }
  return builder.broadcast(smaller.at(tensor), kept, shape);
}

//===----------------------------------------------------------------------===//
// Strides
//===----------------------------------------------------------------------===//

namespace {
/// A batch of matrices, or of pages of them, and the dense tensor in which the
/// step finds them.
struct Operand {
  /// The views on the way to `base`, from the operand on.
  SmallVector<OpOperand *> path;
  Value tensor, base;
  /// Rows that repeat, and must be contiguous, as those of a mask.
  bool isByScore = false;
  exec::ViewAttr view;
};

/// Splits the batch until each operand has a stride for each of its dimensions,
/// as heads must be when a key serves a group of queries.
class StrideFinder {
public:
  StrideFinder(ArrayRef<Size> batch, const SymbolRanges &ranges)
      : space(ranges) {
    for (const Size &size : batch)
      point.push_back(size == 1 ? Index()
                                : loops.emplace_back(space.addVariable(size)));
  }

  /// Passes over the operands that are absent.
  void run(ArrayRef<Operand *> operands) {
    for (Operand *operand : operands)
      if (operand->tensor)
        settleBase(*operand);
    for (Operand *operand : operands)
      if (operand->tensor)
        operand->view = findView(*operand);
  }

private:
  struct Access {
    Index position;
    /// Of the dimensions after the batch.
    Shape strides;
  };

  Access follow(const Operand &operand);
  bool isStrided(const Operand &operand, const Access &access) const;
  void settleBase(Operand &operand);
  exec::ViewAttr findView(const Operand &operand);

  IndexSpace space;
  SmallVector<Variable> loops;
  Coordinates point;
};
} // namespace

static Operand reach(Value tensor, bool isByScore) {
  Operand operand = {{}, tensor, tensor, isByScore, {}};
  while (Operation *op = operand.base.getDefiningOp()) {
    if (!isView(op) && (isByScore || !isa<arith::ExtFOp>(op)))
      break;
    operand.path.push_back(&op->getOpOperand(0));
    operand.base = op->getOperand(0);
  }
  return operand;
}

StrideFinder::Access StrideFinder::follow(const Operand &operand) {
  Shape shape = nn::getShape(operand.tensor);
  Coordinates coordinates = point;
  SmallVector<std::optional<Variable>, 3> sides;
  for (const Size &size : ArrayRef(shape).drop_front(point.size())) {
    std::optional<Variable> &side = sides.emplace_back();
    if (size != 1)
      side = space.addVariable(size);
    coordinates.push_back(side ? Index(*side) : Index());
  }
  Access access = {linearize(coordinates, shape), {}};
  for (OpOperand *use : operand.path)
    access.position = getOperandPosition(space, *use, access.position);
  for (const std::optional<Variable> &side : sides)
    access.strides.push_back(side ? access.position.getStride(*side) : 1);
  return access;
}

bool StrideFinder::isStrided(const Operand &operand,
                             const Access &access) const {
  return llvm::none_of(access.position.getTerms(),
                       [&](const Index::Term &term) {
                         return space.getQuotient(term.variable).has_value();
                       }) &&
         (access.strides.back() == 1 ||
          (access.strides.end()[-2] == 1 && !operand.isByScore));
}

/// Gives up the last views until strides express the others.
void StrideFinder::settleBase(Operand &operand) {
  while (true) {
    Access access = follow(operand);
    if (std::optional<Split> split = space.findSplit(access.position, loops)) {
      Variable outer = space.addVariable(split->outerExtent);
      Variable inner = space.addVariable(split->innerExtent);
      loops.insert(llvm::find(loops, split->variable), outer);
      llvm::replace(loops, split->variable, inner);
      for (Index &coordinate : point)
        coordinate = coordinate.substitute(
            split->variable, Index(outer) * split->innerExtent + inner);
    } else if (isStrided(operand, access)) {
      return;
    } else {
      operand.base = operand.path.pop_back_val()->getOwner()->getResult(0);
    }
  }
}

exec::ViewAttr StrideFinder::findView(const Operand &operand) {
  Access access = follow(operand);
  Shape shape, strides;
  for (Variable loop : loops) {
    shape.push_back(space.getExtent(loop));
    strides.push_back(access.position.getStride(loop));
  }
  llvm::append_range(
      shape,
      ArrayRef<Size>(nn::getShape(operand.tensor)).drop_front(point.size()));
  llvm::append_range(strides, access.strides);
  return exec::ViewAttr::get(operand.base.getContext(), shape, strides,
                             access.position.getOffset());
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// Gives each head of each sequence a view of all the pages of its cache:
/// [sequences..., key heads, pages, page size, depth].
static Value spreadPages(nn::TensorBuilder &builder, Value cache,
                         ArrayRef<Size> keyBatch) {
  Shape shape = nn::getShape(cache);
  int64_t pages = shape.size() - 4;
  auto order = llvm::to_vector(llvm::seq<int64_t>(shape.size()));
  auto dims = order;
  std::swap(order[pages], order[pages + 1]);
  std::swap(shape[pages], shape[pages + 1]);
  cache = nn::TransposeOp::create(
      builder, nn::getTensorType(shape, getElementTypeOrSelf(cache)), cache,
      order);
  for (int64_t &dim : llvm::drop_begin(dims, pages))
    dim += keyBatch.size() - 1 - pages;
  Shape spread(keyBatch);
  llvm::append_range(spread, ArrayRef(shape).take_back(3));
  return builder.broadcast(cache, dims, spread);
}

namespace {
/// The operands and attributes that the step and its gradient share.
///
/// The steps' batch is that of the keys, and then the heads of a group. A
/// single query's group becomes the rows of one matrix, which reads its keys
/// once.
struct StepInputs {
  StepInputs(nn::TensorBuilder &builder, const nn::AttentionInputs &inputs,
             const SymbolRanges &ranges);

  template <typename Op, typename... Rest>
  Op build(nn::TensorBuilder &builder, TypeRange types, Rest... rest) const {
    auto getAttr = [&](std::optional<double> number) {
      return number ? builder.getF32FloatAttr(*number) : nullptr;
    };
    return Op::create(
        builder, types, query.base, key.base, value.base, bias.base, mask.base,
        ends.base, query.view, key.view, value.view, bias.view, mask.view,
        ends.view, getAttr(inputs.scale),
        inputs.window ? builder.getI64IntegerAttr(*inputs.window) : nullptr,
        getAttr(inputs.softCap), getAttr(inputs.maskedScore), rest...);
  }

  const nn::AttentionInputs &inputs;
  Operand query, key, value, bias, mask, ends, blockTable;
};
} // namespace

StepInputs::StepInputs(nn::TensorBuilder &builder,
                       const nn::AttentionInputs &inputs,
                       const SymbolRanges &ranges)
    : inputs(inputs) {
  Shape keyBatch = inputs.getKeyBatch(), batch = keyBatch;
  Size rows = nn::getShape(inputs.query).end()[-2];
  if (Size group = inputs.getGroupSize(); rows == 1)
    rows = group;
  else if (group != 1)
    batch.push_back(group);

  auto withBatch = [&](ArrayRef<Size> last) {
    Shape shape = batch;
    llvm::append_range(shape, last);
    return shape;
  };
  auto byQuery = [&](Value tensor) {
    return builder.reshape(tensor,
                           withBatch({rows, nn::getShape(tensor).back()}));
  };
  // Repeats `tensor` along what it lacks of the batch, which is the end.
  auto repeat = [&](Value tensor, int64_t numInner) {
    Shape shape = nn::getShape(tensor);
    auto dims = llvm::to_vector(llvm::seq<int64_t>(shape.size()));
    for (int64_t &dim : MutableArrayRef(dims).take_back(numInner))
      dim += batch.size() + numInner - shape.size();
    return builder.broadcast(tensor, dims,
                             withBatch(ArrayRef(shape).take_back(numInner)));
  };
  auto byKey = [&](Value vectors) {
    return inputs.blockTable
               ? repeat(spreadPages(builder, vectors, keyBatch), 3)
               : repeat(vectors, 2);
  };
  auto asRow = [&](Value tensor, const Size &length) {
    return reach(builder.reshape(tensor, withBatch({1, length})),
                 /*isByScore=*/true);
  };

  query = reach(byQuery(inputs.query), /*isByScore=*/false);
  key = reach(byKey(inputs.key), /*isByScore=*/false);
  value = reach(byKey(inputs.value), /*isByScore=*/false);
  if (inputs.bias) {
    Value wide = builder.convert(inputs.bias, builder.getF32Type());
    bias = reach(byQuery(hoistBroadcast(builder, wide)), /*isByScore=*/true);
  }
  if (inputs.mask)
    mask = reach(byQuery(hoistBroadcast(builder, inputs.mask)),
                 /*isByScore=*/true);
  if (Value tensor = inputs.buildEnds(builder))
    ends = asRow(hoistBroadcast(builder, tensor), rows);
  if (Value table = inputs.blockTable)
    blockTable = asRow(repeat(table, 1), nn::getShape(table).back());
  StrideFinder(batch, ranges)
      .run({&query, &key, &value, &bias, &mask, &ends, &blockTable});
}

static void lower(nn::FlashAttentionOp op, const SymbolRanges &ranges) {
  nn::TensorBuilder builder(op.getLoc(), op);
  nn::AttentionInputs inputs(op);
  StepInputs step(builder, inputs, ranges);
  op->replaceAllUsesWith(step.build<exec::AttentionOp>(
      builder, op->getResultTypes(), step.blockTable.base,
      step.blockTable.view));
}

/// `ops` are in order, and differ only in what they are the gradient by.
static void lower(ArrayRef<nn::FlashAttentionGradOp> ops,
                  const SymbolRanges &ranges) {
  nn::FlashAttentionGradOp first = ops.front();
  nn::TensorBuilder builder(first.getLoc(), first);
  SmallVector<Type> types;
  SmallVector<Attribute> by;
  for (nn::FlashAttentionGradOp op : ops) {
    types.push_back(op.getType());
    by.push_back(op.getByAttr());
  }
  nn::AttentionInputs inputs(first);
  auto step =
      StepInputs(builder, inputs, ranges)
          .build<exec::AttentionGradOp>(
              builder, types, first.getMax(), first.getSum(), first.getDelta(),
              first.getGradient(),
              builder.getAttr<nn::SizeAttr>(multiplyAll(inputs.getKeyBatch())),
              builder.getArrayAttr(by));
  for (auto [op, result] : llvm::zip_equal(ops, step.getResults()))
    op->getResult(0).replaceAllUsesWith(result);
}

/// Whether one step can give both gradients, and share the scores between them.
static bool areSiblings(nn::FlashAttentionGradOp lhs,
                        nn::FlashAttentionGradOp rhs) {
  return lhs->getBlock() == rhs->getBlock() && lhs.getBy() != rhs.getBy() &&
         llvm::equal(lhs.getOperands(), rhs.getOperands()) &&
         nn::AttentionInputs(lhs) == nn::AttentionInputs(rhs);
}

/// Notes why not, if that leaves scores to store.
static bool suitsStep(Operation *op) {
  nn::AttentionInputs inputs(op);
  // Kernels are faster than the step for the few queries of streaming.
  if (inputs.streaming || getNumElements(inputs.query) == 0 ||
      getNumElements(inputs.value) == 0 || inputs.getScoreShape().back() == 0)
    return false;
  if (getElementTypeOrSelf(inputs.query).isF64()) {
    nn::noteStoredScores(op, "it is in f64, on CPUs");
    return false;
  }
  auto gradient = dyn_cast<nn::FlashAttentionGradOp>(op);
  if (gradient && gradient.getBy() == nn::AttentionOperand::Bias) {
    nn::noteStoredScores(op, "its mask has a gradient");
    return false;
  }
  return true;
}

/// The runtime's limit on the vectors of a paged step.
static constexpr int64_t kMaxPagedDepth = 512;

static bool suitsPagedStep(nn::PagedAttentionOp op,
                           const SymbolRanges &ranges) {
  auto isShort = [&](Value vectors) {
    return nn::getShape(vectors).back().getBounds(ranges).max <= kMaxPagedDepth;
  };
  return op.getTransposedKeys() && !op.getType().getElementType().isF64() &&
         PagedAttentionOp::suitsPageSize(nn::getShape(op.getKey()).back()) &&
         isShort(op.getQuery()) && isShort(op.getValue());
}

static Value buildPagedStep(nn::TensorBuilder &builder,
                            nn::PagedAttentionOp op) {
  size_t replicaRank = nn::getRank(op.getCounts()) - 1;
  auto mergeReplicas = [&](Value tensor) {
    Shape shape = nn::getShape(tensor);
    Shape merged = {multiplyAll(ArrayRef(shape).take_front(replicaRank))};
    llvm::append_range(merged, ArrayRef(shape).drop_front(replicaRank));
    return merged;
  };
  SmallVector<Value> operands;
  for (Value operand : op->getOperands().take_front(6))
    operands.push_back(builder.reshape(operand, mergeReplicas(operand)));
  Value sinks = op.getSinks();
  if (sinks)
    sinks = builder.convert(sinks, builder.getF32Type());
  FloatAttr cap = op.getSoftCapAttr();
  if (cap)
    cap = builder.getF32FloatAttr(cap.getValueAsDouble());
  Value result = PagedAttentionOp::create(
      builder,
      nn::getTensorType(mergeReplicas(op), op.getType().getElementType()),
      operands[0], operands[1], operands[2], operands[3], operands[4],
      operands[5], sinks,
      builder.getF32FloatAttr(op.getScale().convertToDouble()),
      op.getWindowAttr(), cap);
  return builder.reshape(result, nn::getShape(op));
}

namespace {
struct LowerAttentionPass
    : codegen::impl::LowerAttentionPassBase<LowerAttentionPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    SymbolRanges ranges = nn::getSymbolRanges(function);
    function.walk([&](nn::PagedAttentionOp op) {
      nn::TensorBuilder builder(op.getLoc(), op);
      bool isStep = suitsPagedStep(op, ranges);
      numSteps += isStep;
      op.replaceAllUsesWith(isStep ? buildPagedStep(builder, op)
                                   : op.decompose(builder).front());
      op.erase();
    });
    nn::splitOffSinks(function);
    function.walk([&](nn::FlashAttentionOp op) {
      if (!suitsStep(op))
        return;
      lower(op, ranges);
      ++numSteps;
    });

    SmallVector<SmallVector<nn::FlashAttentionGradOp, 3>> families;
    function.walk([&](nn::FlashAttentionGradOp op) {
      if (!suitsStep(op))
        return;
      auto *family = llvm::find_if(families, [&](const auto &members) {
        return llvm::all_of(
            members, [&](auto member) { return areSiblings(member, op); });
      });
      (family == families.end() ? families.emplace_back() : *family)
          .push_back(op);
    });
    for (const auto &family : families)
      lower(family, ranges);
    numSteps += families.size();

    IRRewriter rewriter(function);
    (void)runRegionDCE(rewriter, function.getBody());
  }
};
} // namespace
