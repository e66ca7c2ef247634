//===- KernelBuilder.cpp - Builds a kernel on buffers ---------------------===//

#include "KernelBuilder.h"
#include "Access.h"
#include "ScalarOps.h"

#include "shardc/Dialect/Exec/IR/ExecOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::codegen;

KernelBuilder::KernelBuilder(func::FuncOp kernel, const SymbolRanges &ranges)
    : ImplicitLocOpBuilder(kernel.getLoc(), kernel), space(ranges),
      ranges(ranges) {
  function =
      func::FuncOp::create(*this, kernel.getName(), getFunctionType({}, {}));
  setInsertionPointToEnd(function.addEntryBlock());

  status = addBuffer(RankedTensorType::get({}, getI32Type()));
  for (Value argument : kernel.getArguments())
    setStorage(argument, addBuffer(argument.getType()));
  for (auto [number, type] : llvm::enumerate(kernel.getResultTypes())) {
    results.push_back(addBuffer(type));
    // Memory that is passed twice must be reached through one of the two.
    if (std::optional<unsigned> tied = exec::getTiedOperand(kernel, number))
      results.back() = stored[kernel.getArgument(*tied)];
  }
  for (auto check : kernel.getOps<nn::CheckIndexOp>()) {
    Storage holds = addScratch(1, getI1Type());
    store(buildScalar(*this, getBoolAttr(true)), holds, {});
    checks[check] = {function.front().addArgument(getIndexType(), getLoc()),
                     holds};
  }
}

func::FuncOp KernelBuilder::finish() {
  // Loops only note their failures, since a store would need a branch.
  for (const Check &check : llvm::make_second_range(checks)) {
    Value earlier = load(status, {});
    Value zero = buildScalar(*this, getI32IntegerAttr(0));
    Value hasFailed =
        arith::CmpIOp::create(*this, arith::CmpIPredicate::ne, earlier, zero);
    Value keeps = arith::OrIOp::create(*this, hasFailed, load(check.holds, {}));
    Value code = arith::IndexCastOp::create(*this, getI32Type(), check.code);
    store(arith::SelectOp::create(*this, keeps, earlier, code), status, {});
  }
  func::ReturnOp::create(*this);

  function.setFunctionType(
      getFunctionType(function.front().getArgumentTypes(), {}));
  SmallVector<DictionaryAttr> attributes;
  for (Type type : function.getArgumentTypes())
    attributes.push_back(
        isa<MemRefType>(type)
            ? getDictionaryAttr(getNamedAttr("llvm.noalias", getUnitAttr()))
            : getDictionaryAttr({}));
  function.setAllArgAttrs(attributes);
  return function;
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

static Type getMemoryType(Type elementType) {
  return elementType.isInteger(1)
             ? IntegerType::get(elementType.getContext(), 8)
             : elementType;
}

Storage KernelBuilder::addBuffer(Type tensorType) {
  Type elementType = getElementTypeOrSelf(tensorType);
  int64_t count =
      getMaxBytes(tensorType, ranges) / nn::getElementBytes(elementType);
  Type type = MemRefType::get(count, getMemoryType(elementType));
  return {function.front().addArgument(type, getLoc()), elementType, {}};
}

Storage KernelBuilder::addScratch(const Size &count, Type elementType) {
  if (count != 1)
    return addBuffer(
        scratchTypes.emplace_back(nn::getTensorType(count, elementType)));
  // LLVM keeps such a variable in a register.
  InsertionGuard guard(*this);
  setInsertionPointToStart(&function.front());
  auto type = MemRefType::get(1, elementType);
  return {memref::AllocaOp::create(*this, type), elementType, {}};
}

const Storage *KernelBuilder::findStorage(Value tensor) const {
  auto found = stored.find(tensor);
  return found == stored.end() ? nullptr : &found->second;
}

Value KernelBuilder::load(const Storage &storage, const Index &position) {
  Value value = memref::LoadOp::create(*this, storage.memref,
                                       buildIndex(position - storage.origin));
  if (value.getType() == storage.elementType)
    return convertFloat(*this, value, getRegisterType(storage.elementType));
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::ne, value,
                               buildScalar(*this, getI8IntegerAttr(0)));
}

void KernelBuilder::store(Value value, const Storage &storage,
                          const Index &position) {
  value = convertFloat(*this, value, storage.elementType);
  Type memoryType = getElementTypeOrSelf(storage.memref);
  if (memoryType != storage.elementType)
    value = arith::ExtUIOp::create(*this, memoryType, value);
  memref::StoreOp::create(*this, value, storage.memref,
                          buildIndex(position - storage.origin));
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

Value KernelBuilder::buildSize(const Size &size) {
  if (std::optional<int64_t> constant = size.getConstant())
    return arith::ConstantIndexOp::create(*this, *constant);
  Attribute key = getAttr<nn::SizeAttr>(size);
  Value &argument = sizeArguments[key];
  if (!argument) {
    argument = function.front().addArgument(getIndexType(), getLoc());
    sizes.push_back(key);
  }
  return argument;
}

Value KernelBuilder::buildIndex(const Index &index) {
  DenseMap<Variable, Value> quotients;
  return buildIndex(index, quotients);
}

Value KernelBuilder::buildIndex(const Index &index,
                                DenseMap<Variable, Value> &quotients) {
  // Terms come outermost loop first, so that partial sums can be hoisted.
  Value sum = index.getOffset() == 0 ? Value() : buildSize(index.getOffset());
  for (const auto &[variable, stride] : index.getTerms()) {
    Value term = bindings.lookup_or(variable, quotients.lookup(variable));
    if (!term) {
      auto [dividend, divisor] = *space.getQuotient(variable);
      term = buildIndex(dividend, quotients);
      term = arith::DivUIOp::create(*this, term, buildSize(divisor));
      quotients[variable] = term;
    }
    if (stride != 1)
      term = arith::MulIOp::create(*this, term, buildSize(stride));
    sum = sum ? arith::AddIOp::create(*this, sum, term) : term;
  }
  return sum ? sum : buildSize(0);
}

Value KernelBuilder::buildIsBelow(Value index, const Size &bound) {
  Value limit = createOrFold<arith::IndexCastOp>(
      getI64Type(),
      buildSize(space.isNonNegative(bound) ? bound : Size::max(bound, 0)));
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::ult, index, limit);
}

void KernelBuilder::require(nn::CheckIndexOp check, Value holds) {
  const Storage &flag = checks[check].holds;
  store(arith::AndIOp::create(*this, load(flag, {}), holds), flag, {});
}
