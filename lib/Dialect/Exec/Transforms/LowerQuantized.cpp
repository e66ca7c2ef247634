//===- LowerQuantized.cpp - Reads quantized weights where they lie --------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"

#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/NN/IR/Quantized.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

namespace shardc::exec {
#define GEN_PASS_DEF_LOWERQUANTIZEDPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;
using namespace shardc::exec;
using format::kGroupSize;
using format::kPanelRows;

/// Null unless `words` is a quantized parameter.
static const format::QuantizationInfo *findQuantization(Value words) {
  auto argument = dyn_cast<BlockArgument>(words);
  if (!argument)
    return nullptr;
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return function ? nn::getQuantization(function, argument.getArgNumber())
                  : nullptr;
}

/// Whether each column of the view's matrices is a run of whole groups, and the
/// next column is the same run of the next row.
static bool readsWholeGroups(ViewAttr view, const Size &rowLength,
                             const SymbolRanges &ranges) {
  if (rowLength.getBounds(ranges).max > format::kMaxSummedGroups * kGroupSize)
    return false;
  auto isWhole = [](const Size &size) {
    return size.divideExactly(kGroupSize).has_value();
  };
  ArrayRef<Size> strides = view.getStrides();
  return strides.end()[-2] == 1 && strides.back() == rowLength &&
         isWhole(view.getNumRows()) && isWhole(view.getOffset()) &&
         llvm::all_of(strides.drop_back(2), isWhole);
}

static bool isReadByRuntime(OpOperand &use) {
  Operation *op = use.getOwner();
  ViewAttr view;
  if (auto matmul = dyn_cast<MatmulOp>(op))
    view = &use == &matmul.getRhsMutable() ? matmul.getRhsView() : nullptr;
  else if (auto grouped = dyn_cast<GroupedMatmulOp>(op);
           grouped && !grouped.getOuter())
    view = &use == &grouped.getRhsMutable() ? grouped.getRhsView() : nullptr;
  return view && readsWholeGroups(view, nn::getShape(use.get()).back(),
                                  nn::getSymbolRanges(op));
}

/// The groups of the rows that `rows` numbers, of a parameter whose panels are
/// interleaved. A row that is out of range gives zeros.
static Value readInterleaved(nn::TensorBuilder &builder, Value words,
                             Value rows) {
  Shape stored = nn::getShape(words), shape = nn::getShape(rows);
  Size numRows = multiplyAll(ArrayRef(stored).drop_back(2));
  Size rowWords = multiplyAll(ArrayRef(stored).take_back(2));
  llvm::append_range(shape, ArrayRef(stored).take_back(2));
  Value row = builder.broadcast(
      rows, llvm::to_vector(llvm::seq<int64_t>(shape.size() - 2)), shape);
  auto fill = [&](const Size &size) {
    return builder.fill(row.getType(), size);
  };
  auto times = [&](Value value, const Size &factor) {
    return builder.mul(value, fill(factor));
  };
  auto keep = [&](Value value, int64_t mask) -> Value {
    return arith::AndIOp::create(builder, value, fill(mask));
  };

  Value word = builder.positions(shape.size() - 1, row);
  Value group = times(builder.positions(shape.size() - 2, row), shape.back());
  // How many of the row's words are stored side by side, and the first of them.
  Value isInteger =
      builder.less(word, fill(findQuantization(words)->getIntegerWords()));
  Value second = builder.mask(isInteger, keep(word, 1));
  Value first = builder.add(group, builder.sub(word, second));
  Value lane = keep(row, kPanelRows - 1);
  Value panel = builder.sub(row, lane);
  lane = builder.add(lane, builder.mask(isInteger, lane));
  Value position = times(panel, rowWords);
  position = builder.add(position, times(first, kPanelRows));
  position = builder.add(position, builder.add(lane, second));

  Value plain = times(row, rowWords);
  plain = builder.add(plain, builder.add(group, word));
  Value isInPanel = builder.isIndexBelow(
      row, Size::floorDiv(numRows, kPanelRows) * kPanelRows);
  position = builder.select(isInPanel, position, plain);
  StringRef letters = nn::Subscripts::kLetters.take_front(shape.size());
  return builder.gather(("?," + letters + "->" + letters).str(),
                        builder.reshape(words, numRows * rowWords), position);
}

/// The number of each row of `words`, in the shape of its leading dimensions.
static Value numberRows(nn::TensorBuilder &builder, Value words) {
  Shape shape = nn::getShape(words);
  shape.pop_back_n(2);
  return builder.reshape(builder.iota(multiplyAll(shape)), shape);
}

/// Whether `gather` picks whole rows, with its one index.
static bool looksUpRows(nn::GatherOp gather) {
  nn::Subscripts subscripts(gather.getSubscripts());
  StringRef table = subscripts.operands[0];
  return table.size() == 2 && table[0] == nn::Subscripts::kIndexed &&
         subscripts.operands.size() == 2 && gather.getLenient() &&
         subscripts.result == (subscripts.operands[1] + table.substr(1)).str();
}

static void replaceByPrimitives(nn::DequantizeOp op) {
  nn::TensorBuilder builder(op.getLoc(), op);
  if (!op->use_empty())
    op->replaceAllUsesWith(op.decompose(builder));
  op.erase();
}

namespace {
struct LowerQuantizedPass
    : exec::impl::LowerQuantizedPassBase<LowerQuantizedPass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    readers.clear();
    for (auto op : collectOps<nn::DequantizeOp>(function))
      lower(op);
    if (!isInterleaved)
      return;
    for (Value words : function.getArguments())
      if (findQuantization(words))
        undoInterleaving(words);
  }

  void lower(nn::DequantizeOp op) {
    const format::QuantizationInfo *info = findQuantization(op.getInput());
    Value inPlace;
    for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
      auto gather = dyn_cast<nn::GatherOp>(use.getOwner());
      if (gather && looksUpRows(gather)) {
        lookUpGroups(op, gather);
      } else if (info && StringRef(info->name) == op.getFormat() &&
                 isReadByRuntime(use)) {
        OpBuilder builder(op);
        if (!inPlace)
          inPlace = QuantizedOp::create(builder, op.getLoc(), op.getType(),
                                        op.getInput());
        use.set(inPlace);
      }
    }
    numStored += !op->use_empty();
    replaceByPrimitives(op);
  }

  /// Dequantizes the rows that `gather` picks, and not the table.
  void lookUpGroups(nn::DequantizeOp table, nn::GatherOp gather) {
    nn::TensorBuilder builder(gather.getLoc(), gather);
    Value words = table.getInput(), rows = gather.getIndices().front();
    if (isInterleaved && findQuantization(words)) {
      // So that no huge index wraps around to a position in range.
      Value isValid = builder.isIndexBelow(rows, nn::getShape(words).front());
      rows =
          builder.select(isValid, rows, builder.fill(rows.getType(), Size(-1)));
      words = readInterleaved(builder, words, rows);
      readers.insert(words.getDefiningOp()->getOperand(0).getDefiningOp());
    } else {
      unsigned rank = nn::getRank(rows);
      StringRef letters = nn::Subscripts::kLetters.take_front(rank + 2);
      words = builder.gather(("?" + letters.drop_front(rank) + "," +
                              letters.take_front(rank) + "->" + letters)
                                 .str(),
                             words, rows);
    }
    auto picked = nn::DequantizeOp::create(builder, gather.getType(),
                                           table.getFormat(), words);
    gather.replaceAllUsesWith(picked.getResult());
    gather.erase();
    replaceByPrimitives(picked);
  }

  /// Any other reader of the parameter gets its rows one after another.
  void undoInterleaving(Value words) {
    SmallVector<OpOperand *> uses;
    for (OpOperand &use : words.getUses())
      if (!isa<QuantizedOp>(use.getOwner()) &&
          !readers.contains(use.getOwner()))
        uses.push_back(&use);
    for (OpOperand *use : uses) {
      nn::TensorBuilder builder(use->getOwner()->getLoc(), use->getOwner());
      use->set(readInterleaved(builder, words, numberRows(builder, words)));
    }
  }

  /// The ops that expect a parameter to be interleaved.
  DenseSet<Operation *> readers;
};
} // namespace
