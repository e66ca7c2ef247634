//===- AllowGaps.cpp - Works on columns of the caller's tensors -----------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Support/SetEachAttr.h"

#include "llvm/ADT/MapVector.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_ALLOWGAPSPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

/// Shorter runs would not fill vectors, and are better copied together.
static constexpr int64_t kMinRunLength = 32;

/// The length of the runs, if a rank's elements are evenly spaced runs of the
/// whole tensor: if just one factor is split, apart from the first.
static std::optional<Size> findRunLength(const spmd::Layout &layout,
                                         const spmd::Mesh &mesh) {
  std::optional<Size> length;
  bool isFirst = true;
  for (const IndexSet &dim : layout.getRegion(mesh)) {
    for (const FactorRange &factor : dim.factors) {
      if (length && !factor.isWhole())
        return std::nullopt;
      if (length || (!isFirst && !factor.isWhole()))
        length = length.value_or(1) * factor.extent;
      isFirst &= factor.size == 1;
    }
  }
  return length;
}

namespace {
/// A step's operand or result, numbered as its kernel's buffers are.
struct Place {
  Operation *step;
  unsigned number;
};
} // namespace

static void appendReaders(Value tensor, SmallVectorImpl<Place> &places) {
  for (OpOperand &use : tensor.getUses()) {
    Operation *user = use.getOwner();
    if (auto reshape = dyn_cast<nn::ReshapeOp>(user))
      appendReaders(reshape, places);
    else if (!isa<func::ReturnOp>(user))
      places.push_back({user, use.getOperandNumber()});
  }
}

/// A kernel can, unless it works in place. A matmul can if the runs are the
/// lines of its one matrix.
static bool canSkipGaps(const Place &place, const Size &runLength) {
  auto [step, number] = place;
  if (isa<exec::LaunchOp>(step))
    return !step->hasAttr(exec::kTiedAttrName);
  auto matmul = dyn_cast<exec::MatmulOp>(step);
  if (!matmul || matmul.getInPlace() ||
      (number >= 2 && number < step->getNumOperands()))
    return false;
  exec::ViewAttr view = number == 0   ? matmul.getLhsView()
                        : number == 1 ? matmul.getRhsView()
                                      : matmul.getResultView();
  unsigned lines = view.isTransposed() ? 1 : 0;
  return view.getBatch().empty() && view.getOffset() == 0 &&
         view.getStrides()[lines] == runLength &&
         view.getShape()[1 - lines] == runLength;
}

namespace {
struct AllowGapsPass : codegen::impl::AllowGapsPassBase<AllowGapsPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal())
        markSignature(function);
    specializeKernels();
    runLengths.clear();
  }

  void markSignature(func::FuncOp function);
  nn::SizeAttr mark(Value tensor, const std::optional<spmd::Layout> &layout);
  void specializeKernels();

  /// For each buffer of a launch, and 0 for one that is always dense.
  llvm::MapVector<exec::LaunchOp, SmallVector<Attribute>> runLengths;
};
} // namespace

void AllowGapsPass::markSignature(func::FuncOp function) {
  setEachArgAttr(function, exec::kRunLengthAttrName, [&](unsigned number) {
    return nn::getRole(function, number) == nn::ArgumentRole::Input
               ? mark(function.getArgument(number),
                      spmd::getArgumentLayout(function, number))
               : nullptr;
  });
  Operation *terminator = function.front().getTerminator();
  setEachResultAttr(function, exec::kRunLengthAttrName, [&](unsigned number) {
    return nn::getUpdatedArgument(function, number)
               ? nullptr
               : mark(exec::getUnderlyingTensor(terminator->getOperand(number)),
                      spmd::getResultLayout(function, number));
  });
}

/// Returns null unless every step that touches `tensor` can skip its gaps.
nn::SizeAttr AllowGapsPass::mark(Value tensor,
                                 const std::optional<spmd::Layout> &layout) {
  std::optional<Size> length;
  if (layout && layout->partial.getAxes().empty())
    length = findRunLength(*layout, spmd::getMesh(getOperation()));
  if (!length ||
      length->getBounds(nn::getSymbolRanges(getOperation())).max <
          kMinRunLength ||
      !getNumElements(tensor).divideExactly(*length))
    return {};

  SmallVector<Place> places;
  appendReaders(tensor, places);
  if (auto result = dyn_cast<OpResult>(tensor))
    places.push_back({result.getOwner(), result.getOwner()->getNumOperands() +
                                             result.getResultNumber()});
  if (!llvm::all_of(places, [&](const Place &place) {
        return canSkipGaps(place, *length);
      }))
    return {};

  auto attribute = nn::SizeAttr::get(&getContext(), *length);
  for (auto [step, number] : places) {
    if (auto launch = dyn_cast<exec::LaunchOp>(step)) {
      runLengths[launch].resize(step->getNumOperands() + step->getNumResults(),
                                nn::SizeAttr::get(&getContext(), 0));
      runLengths[launch][number] = attribute;
    }
  }
  return attribute;
}

void AllowGapsPass::specializeKernels() {
  if (runLengths.empty())
    return;
  ModuleOp module = exec::getKernelModule(getOperation());
  SymbolTable kernels(module);
  DenseMap<std::pair<StringAttr, Attribute>, StringAttr> copies;
  for (auto &[key, lengths] : runLengths) {
    exec::LaunchOp launch = key;
    auto attribute = ArrayAttr::get(&getContext(), lengths);
    StringAttr name = launch.getKernel().getLeafReference();
    StringAttr &copy = copies[{name, attribute}];
    if (!copy) {
      Operation *kernel = kernels.lookup(name)->clone();
      kernel->setAttr(exec::kRunLengthsAttrName, attribute);
      copy = kernels.insert(kernel);
    }
    launch->setAttr(exec::kRunLengthsAttrName, attribute);
    launch.setKernelAttr(SymbolRefAttr::get(module.getSymNameAttr(),
                                            FlatSymbolRefAttr::get(copy)));
  }

  DenseSet<StringAttr> used;
  getOperation().walk([&](exec::LaunchOp launch) {
    used.insert(launch.getKernel().getLeafReference());
  });
  for (auto kernel : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (!used.contains(kernel.getNameAttr()))
      kernel.erase();
}
