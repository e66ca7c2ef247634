//===- Schedule.cpp - An entry point's steps and their addresses ----------===//

#include "ProgramWriter.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

StepList ProgramWriter::writeBody(Block &body) {
  Operation *parent = body.getParentOp();
  if (getControlFlowBody(parent))
    for (auto [carried, initial] :
         llvm::zip(body.getArguments(), parent->getOperands()))
      memories.try_emplace(carried, getMemory(initial));

  StepList outer = std::exchange(steps, {});
  for (Operation &op : body)
    TypeSwitch<Operation *>(&op)
        .Case([&](arith::ConstantOp op) { addConstant(op); })
        .Case([&](AdjacentOp op) { addAdjacent(op); })
        .Case([&](QuantizedOp op) {
          memories.try_emplace(op, getMemory(op.getParameter()));
        })
        .Case([&](StepOp op) { addPlannedStep(op); })
        .Case([&](StepOpInterface step) {
          for (auto [result, operand] :
               llvm::zip(step->getResults(), step->getOperands()))
            memories.try_emplace(result, getMemory(operand));
          addStep(step);
        });
  return std::exchange(steps, std::move(outer));
}

void ProgramWriter::addPlannedStep(StepOp op) {
  auto function = op->getParentOfType<func::FuncOp>();
  for (auto [result, inner, address] :
       llvm::zip_equal(op.getResults(), op.getInner()->getResults(),
                       op.getAddresses().getAsRange<AddressAttr>())) {
    uint64_t position = address.getPosition();
    Memory memory{format::Space::Arena, 0, position};
    if (address.getSpace() == Space::Argument)
      memory = getMemory(function.getArgument(position));
    else if (address.getSpace() == Space::Result)
      memory = {format::Space::Output, outputOfResult.at(position)};
    memories[result] = memory;
    memories[inner] = memory;
  }
  addStep(cast<StepOpInterface>(op.getInner()));
}

void ProgramWriter::addStep(StepOpInterface step) {
  uint32_t first = steps.size();
  stepIndices[step] = first;
  step.write(*this);
  if (first < steps.size())
    steps[first]->microseconds = step.estimateTime(timeModel, ranges);
}

format::Address ProgramWriter::getAddress(Value tensor, const Size &offset) {
  Memory memory = getMemory(tensor);
  Size bytes = offset * nn::getElementBytes(tensor.getType()) + memory.offset;
  return {memory.space, memory.index, expressions.get(bytes)};
}

bool ProgramWriter::isPacked(Value tensor) const {
  Memory memory = getMemory(tensor);
  return memory.space == format::Space::Weight &&
         program.weights[memory.index]->packed;
}

void ProgramWriter::addResource(StringRef name, ArrayRef<char> bytes) {
  format::ResourceT &resource = appendTable(program.resources);
  resource.name = name;
  resource.offset = llvm::alignTo(program.constants.size(), kConstantAlignment);
  resource.size = bytes.size();
  resourceOffsets[name] = resource.offset;
  program.constants.resize(resource.offset);
  llvm::append_range(program.constants, bytes);
}

void ProgramWriter::addConstant(arith::ConstantOp op) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(op.getValue())) {
    memories[op] = {format::Space::Constant, 0,
                    resourceOffsets.at(resource.getRawHandle().getKey())};
    return;
  }
  std::vector<uint8_t> &bytes = program.constants;
  auto elements = cast<DenseElementsAttr>(op.getValue());
  auto [known, isNew] = constantOffsets.try_emplace(
      elements, llvm::alignTo(bytes.size(), kConstantAlignment));
  memories[op] = {format::Space::Constant, 0, known->second};
  if (!isNew)
    return;
  bytes.resize(known->second);
  // MLIR packs bools, and stores all else as a little-endian host does.
  if (elements.getElementType().isInteger(1))
    llvm::append_range(bytes, elements.getValues<bool>());
  else
    llvm::append_range(bytes, elements.getRawData());
}

void ProgramWriter::addAdjacent(exec::AdjacentOp op) {
  memories.try_emplace(op, getMemory(op.getParameters().front()));
  std::vector<uint32_t> run;
  for (Value parameter : op.getParameters())
    run.push_back(memories.at(parameter).index);
  if (placedWeights.insert(run.front()).second)
    appendTable(program.adjacent_weights).weights = run;
}
