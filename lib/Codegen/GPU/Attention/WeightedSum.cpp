//===- WeightedSum.cpp - What an attention kernel computes ----------------===//

#include "WeightedSum.h"

#include "../Exponentials.h"
#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/SPMD/IR/TargetSpec.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

/// If `op` multiplies a batch of matrices, their subscripts with the result's
/// letters renamed to "ij" and the contracted one to "k". Otherwise nothing.
static std::string getMatrixSubscripts(nn::ContractOp op) {
  nn::Subscripts subscripts(op.getSubscripts());
  StringRef result = subscripts.result;
  if (result.size() < 2)
    return "";
  SmallVector<std::string, 2> renamed;
  for (StringRef letters : subscripts.operands) {
    if (!letters.consume_front(result.drop_back(2)) || letters.size() != 2)
      return "";
    renamed.emplace_back();
    for (char letter : letters)
      renamed.back() += letter == result.back()   ? 'j'
                        : result.contains(letter) ? 'i'
                                                  : 'k';
  }
  return llvm::join(renamed, ",");
}

std::optional<WeightedSum>
WeightedSum::match(Operation *op, function_ref<bool(Operation *)> isInside) {
  auto contract = dyn_cast<nn::ContractOp>(op);
  std::string form = contract ? getMatrixSubscripts(contract) : "";
  if (!isa<nn::AttendOp>(op) && form != "ik,kj" && form != "ki,kj")
    return std::nullopt;
  WeightedSum sum(op, /*isTransposed=*/form == "ki,kj");
  Type type = getElementTypeOrSelf(sum.getWeights());
  if (!isa<Float32Type, Float64Type>(type) ||
      !sum.findProducts(sum.getWeights(), isInside))
    return std::nullopt;
  return sum;
}

bool WeightedSum::findProducts(Value tensor,
                               function_ref<bool(Operation *)> isInside) {
  if (auto known = dependents.find(tensor); known != dependents.end())
    return known->second;
  Operation *producer = tensor.getDefiningOp();
  if (producer && isInside && !isInside(producer))
    return false;
  bool depends = false;
  if (auto product = dyn_cast_if_present<nn::ContractOp>(producer)) {
    depends =
        getMatrixSubscripts(product) == "ik,jk" &&
        getElementTypeOrSelf(tensor) == getElementTypeOrSelf(getWeights());
    if (depends)
      products.push_back(product);
  } else if (producer && isElementwise(producer)) {
    for (Value operand : producer->getOperands())
      depends |= findProducts(operand, isInside);
  }
  return dependents[tensor] = depends;
}

bool WeightedSum::keepsProductsInTiles(ArrayRef<Operation *> ops) const {
  return llvm::all_of(ops, [&](Operation *user) {
    return (isElementwise(user) && dependsOnProduct(user->getResult(0))) ||
           llvm::none_of(user->getOperands().drop_front(user == op),
                         [&](Value read) { return dependsOnProduct(read); });
  });
}

SmallVector<Operation *> WeightedSum::findEpilogue() const {
  SmallVector<Operation *> chain;
  for (Value value = getResult(); value.hasOneUse();) {
    Operation *user = *value.user_begin();
    auto transpose = dyn_cast<nn::TransposeOp>(user);
    if (transpose ? llvm::max_element(transpose.getDims()) + 1 !=
                        transpose.getDims().end()
                  : !isa<arith::TruncFOp, nn::ReshapeOp>(user))
      break;
    chain.push_back(user);
    value = user->getResult(0);
  }
  return chain;
}

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

SmallVector<Hiding> WeightedSum::findHidings() const {
  SmallVector<Hiding> found;
  findHidings(getWeights(), takesSoftmax() ? kMinusInfinity : 0, found);
  return found;
}

/// Adds the masks that make `tensor` equal `hidden`, which is 0 or -inf.
void WeightedSum::findHidings(Value tensor, double hidden,
                              SmallVectorImpl<Hiding> &found) const {
  if (!dependsOnProduct(tensor))
    return;
  Operation *producer = tensor.getDefiningOp();
  if (auto select = dyn_cast<arith::SelectOp>(producer)) {
    for (bool branch : {true, false}) {
      if (!isFilledWith(select->getOperand(branch ? 1 : 2), hidden))
        continue;
      if (!dependsOnProduct(select.getCondition()))
        found.push_back({select.getCondition(), branch});
      return findHidings(select->getOperand(branch ? 2 : 1), hidden, found);
    }
  } else if (hidden == 0 ? isa<arith::MulFOp>(producer)
                         : isa<arith::AddFOp, arith::SubFOp>(producer)) {
    findHidings(producer->getOperand(0), hidden, found);
  } else if (hidden == 0 && isa<math::ExpOp>(producer)) {
    findHidings(producer->getOperand(0), kMinusInfinity, found);
  }
}

//===----------------------------------------------------------------------===//
// Tiles
//===----------------------------------------------------------------------===//

Value codegen::skipWidening(Value tensor) {
  auto widening = tensor.getDefiningOp<arith::ExtFOp>();
  return widening && getElementTypeOrSelf(tensor).isF32() ? widening.getIn()
                                                          : tensor;
}

Type codegen::getTileType(nn::ContractOp product) {
  Type lhs = getElementTypeOrSelf(skipWidening(product.getLhs()));
  Type rhs = getElementTypeOrSelf(skipWidening(product.getRhs()));
  return lhs == rhs ? lhs : getElementTypeOrSelf(product);
}

int64_t Tiling::getDepth(Value tensor, const SymbolRanges &ranges) {
  int64_t length = nn::getShape(tensor).back().getBounds(ranges).max;
  return llvm::alignTo(std::max<int64_t>(length, 1), kDepthStep);
}

int64_t Tiling::getPitch(int64_t depth, Type elementType) {
  return depth + 16 / nn::getElementBytes(elementType);
}

/// From the fastest to the smallest.
static constexpr Tiling kTilings[] = {{4, 64, 2}, {4, 32, 2}, {4, 64}, {4, 32},
                                      {4, 16},    {2, 16},    {1, 16}};

std::optional<Tiling> Tiling::plan(const WeightedSum &sum,
                                   const SymbolRanges &ranges) {
  // What the target gives a block, less some for all that is not a tile.
  Operation *scope = sum.getValues().getParentRegion()->getParentOp();
  int64_t maxSharedBytes = spmd::getTargetSpec(scope).sharedMemory - (3 << 10);
  // What leaves room for three blocks on a multiprocessor of an A100, or four
  // of an H100.
  int64_t goodSharedBytes = std::min<int64_t>(maxSharedBytes, 54 << 10);
  // Of a thread's 255 registers, those that may hold sums and products.
  constexpr int64_t kMaxRegisters = 176, kGoodRegisters = 96;

  auto countVectorBytes = [&](Value tensor, Type type) {
    return getPitch(getDepth(tensor, ranges), type) * nn::getElementBytes(type);
  };
  int64_t productBytes = 0;
  for (nn::ContractOp product : sum.getProducts())
    productBytes += countVectorBytes(product.getLhs(), getTileType(product));
  Value values = skipWidening(sum.getValues());
  int64_t termBytes =
      productBytes + countVectorBytes(values, getElementTypeOrSelf(values));

  auto fits = [&](Tiling tiling, int64_t maxBytes, int64_t maxRegisters) {
    // A thread has half a row's worth of each matrix of its warp.
    int64_t sums =
        (getDepth(values, ranges) + tiling.terms * sum.getProducts().size()) /
        2;
    return sums * nn::getElementBytes(sum.getWeights().getType()) / 4 <=
               maxRegisters &&
           tiling.getRows() * productBytes +
                   tiling.buffers * tiling.terms * termBytes <=
               maxBytes;
  };
  int64_t rows = sum.getNumRows().getBounds(ranges).max;
  int64_t terms = sum.getNumTerms().getBounds(ranges).max;
  for (auto [maxBytes, maxRegisters] :
       {std::pair(goodSharedBytes, kGoodRegisters),
        std::pair(maxSharedBytes, kMaxRegisters)})
    for (Tiling tiling : kTilings) {
      // FMAs take so long that other blocks hide the loads.
      if (tiling.buffers > 1 && nn::getElementBytes(values.getType()) > 2)
        continue;
      while (tiling.warps > 1 && tiling.getRows() / 2 >= rows)
        tiling.warps /= 2;
      while (tiling.terms > kDepthStep && tiling.terms / 2 >= terms)
        tiling.terms /= 2;
      if (fits(tiling, maxBytes, maxRegisters))
        return tiling;
    }
  return std::nullopt;
}
