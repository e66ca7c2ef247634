//===- ExecOps.cpp - The ops of the exec dialect --------------------------===//

#include "shardc/Dialect/Exec/IR/ExecOps.h"

#include "Steps/ControlFlowSyntax.h"
#include "Steps/Models.h"
#include "shardc/Dialect/NN/IR/Quantized.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/Analysis/TimeModel.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Support/AlwaysInline.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace shardc;
using namespace shardc::exec;

#include "shardc/Dialect/Exec/IR/ExecDialect.cpp.inc"
#include "shardc/Dialect/Exec/IR/ExecEnums.cpp.inc"
#include "shardc/Dialect/Exec/IR/ExecInterfaces.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "shardc/Dialect/Exec/IR/ExecAttributes.cpp.inc"

#define GET_OP_CLASSES
#include "shardc/Dialect/Exec/IR/ExecOps.cpp.inc"

void ExecDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "shardc/Dialect/Exec/IR/ExecAttributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "shardc/Dialect/Exec/IR/ExecOps.cpp.inc"
      >();
  addInterfaces<AlwaysInline>();
  attachCollectiveModels(*getContext());
  attachLibraryCallModel(*getContext());
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

ModuleOp exec::getKernelModule(ModuleOp program) {
  return program.lookupSymbol<ModuleOp>(kKernelModuleName);
}

std::optional<unsigned> exec::getTiedOperand(Operation *op, unsigned result) {
  if (auto step = dyn_cast<StepOpInterface>(op); step && step.worksInPlace())
    return result;
  auto tied = op->getAttrOfType<DenseI64ArrayAttr>(kTiedAttrName);
  if (!tied || result >= tied.size() || tied[result] < 0)
    return std::nullopt;
  return tied[result];
}

void exec::tie(OpResult result, unsigned operand) {
  Operation *op = result.getOwner();
  SmallVector<int64_t> tied(op->getNumResults(), -1);
  if (auto old = op->getAttrOfType<DenseI64ArrayAttr>(kTiedAttrName))
    llvm::copy(old.asArrayRef(), tied.begin());
  tied[result.getResultNumber()] = operand;
  op->setAttr(kTiedAttrName, DenseI64ArrayAttr::get(op->getContext(), tied));
}

Size exec::getRunLength(Operation *op, unsigned buffer) {
  auto lengths = op->getAttrOfType<ArrayAttr>(kRunLengthsAttrName);
  return lengths && buffer < lengths.size()
             ? cast<nn::SizeAttr>(lengths[buffer]).getValue()
             : 0;
}

Value exec::getUnderlyingTensor(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<nn::ReshapeOp>())
    tensor = reshape.getInput();
  return tensor;
}

BlockArgument exec::getUpdatedSlot(OpOperand &given) {
  Block *block = given.getOwner()->getBlock();
  std::optional<unsigned> slot = given.getOperandNumber();
  if (auto function = dyn_cast<func::FuncOp>(block->getParentOp()))
    slot = nn::getUpdatedArgument(function, *slot);
  return slot ? block->getArgument(*slot) : nullptr;
}

SmallVector<Value> exec::getReadTensors(Operation *op) {
  SmallVector<Value> tensors(op->getOperands());
  tensors.append(getCaptures(op));
  return llvm::map_to_vector(tensors, getUnderlyingTensor);
}

void exec::moveReshapesToProducers(Block &block) {
  for (auto reshape : llvm::to_vector(block.getOps<nn::ReshapeOp>()))
    if (Operation *producer = reshape.getInput().getDefiningOp();
        producer && producer->getBlock() == &block)
      reshape->moveAfter(producer);
}

static LogicalResult verifyTies(Operation *op, Attribute attribute) {
  auto kernel = dyn_cast<func::FuncOp>(op);
  int64_t numOperands =
      kernel ? kernel.getNumArguments() : op->getNumOperands();
  int64_t numResults = kernel ? kernel.getNumResults() : op->getNumResults();
  auto tied = dyn_cast<DenseI64ArrayAttr>(attribute);
  if (tied && tied.size() <= numResults &&
      llvm::all_of(tied.asArrayRef(),
                   [&](int64_t operand) { return operand < numOperands; }))
    return success();
  return op->emitOpError() << "expects '" << kTiedAttrName
                           << "' to give an operand, or -1, for each result";
}

LogicalResult ExecDialect::verifyOperationAttribute(Operation *op,
                                                    NamedAttribute attribute) {
  StringRef name = attribute.getName();
  Attribute value = attribute.getValue();
  if (name == kTiedAttrName)
    return verifyTies(op, value);
  if (auto sharing = dyn_cast<SharingAttr>(value);
      sharing && name == kSharingAttrName &&
      sharing.getScratch() <= op->getNumResults())
    return success();
  if (auto lengths = dyn_cast<ArrayAttr>(value);
      lengths && name == kRunLengthsAttrName &&
      llvm::all_of(lengths, llvm::IsaPred<nn::SizeAttr>))
    return success();
  bool isCount = name == kArenaBytesAttrName || name == kFlopsAttrName;
  if (((isCount || name == kRecipeForAttrName) && isa<IntegerAttr>(value)) ||
      (name == kRepeatedAttrName && isa<UnitAttr>(value)) ||
      (name == kRowsAttrName && isa<nn::SizeAttr>(value)))
    return success();
  return op->emitOpError() << "has an unknown or mistyped attribute '" << name
                           << "'";
}

LogicalResult ViewAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               SmallVector<Size, 4> shape,
                               SmallVector<Size, 4> strides, Size offset) {
  if (shape.size() < 2 || shape.size() != strides.size())
    return emitError() << "a view needs at least two sizes, and a stride for "
                          "each";
  if (!llvm::is_contained(ArrayRef(strides).take_back(2), 1))
    return emitError() << "a view needs contiguous rows or columns";
  return success();
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

LogicalResult AdjacentOp::verify() {
  Size count = 0;
  for (Value parameter : getParameters()) {
    auto argument = dyn_cast<BlockArgument>(parameter);
    auto function = (*this)->getParentOfType<func::FuncOp>();
    if (!argument || !function || argument.getOwner() != &function.front() ||
        nn::getRole(function, argument.getArgNumber()) !=
            nn::ArgumentRole::Parameter)
      return emitOpError("takes only parameters");
    count += multiplyAll(nn::getShape(parameter));
  }
  if (count != multiplyAll(nn::getShape(getResult())))
    return emitOpError("must give as many elements as it takes");
  return success();
}

LogicalResult QuantizedOp::verify() {
  auto argument = dyn_cast<BlockArgument>(getParameter());
  auto function = (*this)->getParentOfType<func::FuncOp>();
  if (!argument || !function || argument.getOwner() != &function.front() ||
      !nn::getQuantization(function, argument.getArgNumber()))
    return emitOpError("takes only a quantized parameter");
  Shape shape = nn::getShape(argument);
  shape.back() = format::kGroupSize;
  if (multiplyAll(shape) != multiplyAll(nn::getShape(getResult())))
    return emitOpError("must give 32 elements for each group");
  return success();
}

LogicalResult FusionOp::verifyRegions() {
  if (!llvm::equal(getBody()->getArgumentTypes(), getOperandTypes()))
    return emitOpError("expects a block argument like each operand");
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), getResultTypes()))
    return emitOpError("expects its body to yield a value like each result");
  return success();
}

LogicalResult StepOp::verifyRegions() {
  Block &body = *getBody();
  if (body.getNumArguments() != 0 || !llvm::hasNItems(body, 2) ||
      !isa<YieldOp>(body.back()) ||
      !llvm::equal(body.back().getOperands(), getInner()->getResults()) ||
      !llvm::equal(getResultTypes(), getInner()->getResultTypes()))
    return emitOpError("must hold one op, and give all its results");
  if (getAddresses().size() != getNumResults())
    return emitOpError("expects an address for each result");
  return success();
}

double exec::estimateComputeTime(Operation *step, const spmd::TimeModel &model,
                                 const SymbolRanges &ranges) {
  double bytes = 0;
  for (Value tensor :
       llvm::concat<Value>(step->getOperands(), step->getResults()))
    bytes += getMaxBytes(tensor.getType(), ranges);
  double time = model.getMemoryTime(bytes);
  if (ProductsAttr products = cast<StepOpInterface>(step).countProducts(ranges))
    time += model.getMatmulTime(products.getMultiplyAdds(),
                                products.getOperandType());
  return time;
}
