//===- Builder.cpp - Makes the code of a kernel ---------------------------===//

#include "Builder.h"

#include "Layout.h"

#include <algorithm>
#include <cfenv>
#include <span>

using namespace shardc::ptx;

Value Builder::makeRegister(uint8_t bytes) {
  registerBytes.push_back(bytes);
  isTemporary.push_back(false);
  return {{0, 0, uint32_t(registerBytes.size() - 1)}, bytes};
}

Value Builder::makeTemporary(uint8_t bytes) {
  Value value = makeRegister(bytes);
  isTemporary.back() = true;
  return value;
}

Value Builder::getConstant(uint64_t bits, uint8_t bytes) {
  auto [entry, isNew] = constants.try_emplace({bits, bytes});
  if (isNew) {
    entry->second = {{1, 0, uint32_t(kernel.constants.size())}, bytes};
    auto lane = std::as_bytes(std::span(&bits, 1)).first(bytes);
    for (int i = 0; i < warpSize; ++i)
      kernel.constants.insert(kernel.constants.end(), lane.begin(), lane.end());
  }
  return entry->second;
}

Instruction &Builder::emit(Instruction::Kind kind,
                           Instruction::GeneralFunction *execute,
                           const std::vector<Value> &results,
                           const std::vector<Value> &sources) {
  Instruction &instruction = kernel.code.emplace_back();
  instruction.kind = kind;
  instruction.execute = execute;
  instruction.position = position;
  instruction.resultBytes = results.empty() ? 0 : results[0].bytes;
  for (Value value : results)
    instruction.operands.at(instruction.numResults++) = value.operand;
  for (Value value : sources)
    instruction.operands.at(results.size() + instruction.numSources++) =
        value.operand;
  return instruction;
}

Value Builder::emitLanewise(Instruction::LanewiseFunction *function,
                            uint8_t resultBytes,
                            const std::vector<Value> &sources,
                            const uint8_t *sourceBytes) {
  for (Value source : sources)
    if (source.bytes != *sourceBytes++)
      reject("the instruction does not take this type");
  Value result = makeTemporary(resultBytes);
  emit(Instruction::Lanewise, nullptr, {result}, sources).lanewise = function;
  return result;
}

void Builder::setRounding(int mode) {
  if (mode == FE_TONEAREST)
    return;
  kernel.code.back().kind = Instruction::Directed;
  kernel.code.back().immediate = mode;
}

void Builder::assign(Value destination, Value value) {
  if (destination.bytes != value.bytes)
    reject("the result's register has the wrong size");
  if (!value.operand.isConstant && isTemporary[value.operand.offset]) {
    Instruction &last = kernel.code.back();
    for (Operand &result : std::span(last.operands).first(last.numResults)) {
      if (result.offset == value.operand.offset) {
        result = destination.operand;
        return;
      }
    }
  }
  assign(destination, withUnsigned(value.bytes, [&]<typename T>(T) {
           return map([](T x) { return x; }, value);
         }));
}

Value Builder::resize(Value value, uint8_t bytes, bool isSigned) {
  if (bytes == value.bytes)
    return value;
  Type type{isSigned ? Type::Signed : Type::Unsigned, value.bytes};
  return withInteger(type, [&]<typename From>(From) {
    return withUnsigned(bytes, [&]<typename To>(To) {
      return map([](From x) { return To(x); }, value);
    });
  });
}

std::array<Value, 2> Builder::split(Value value) {
  Value low = resize(value, value.bytes / 2);
  if (value.bytes == 8)
    return {low, map([](uint64_t x) { return uint32_t(x >> 32); }, value)};
  if (value.bytes == 4)
    return {low, map([](uint32_t x) { return uint16_t(x >> 16); }, value)};
  return {low, map([](uint16_t x) { return uint8_t(x >> 8); }, value)};
}

Value Builder::join(Value low, Value high) {
  if (low.bytes == 4)
    return map([](uint32_t x, uint32_t y) { return x | uint64_t(y) << 32; },
               low, high);
  if (low.bytes == 2)
    return map([](uint16_t x, uint16_t y) { return x | uint32_t(y) << 16; },
               low, high);
  return map([](uint8_t x, uint8_t y) { return uint16_t(x | y << 8); }, low,
             high);
}

Value Builder::negate(Value predicate) {
  return map([](bool x) { return !x; }, predicate);
}

Builder::Label Builder::makeLabel() {
  labels.emplace_back();
  return labels.size() - 1;
}

void Builder::place(Label label) {
  if (labels[label])
    reject("the label is defined twice");
  // Lanes that fall through must stop here too, to meet those that jumped.
  jump(label);
  labels[label] = kernel.code.size();
}

void Builder::jump(Label label) { emit(Instruction::Jump).immediate = label; }

void Builder::branch(Value condition, Label label) {
  emit(Instruction::Branch, nullptr, {}, {condition}).immediate = label;
}

void Builder::finish() {
  for (Instruction &instruction : kernel.code) {
    if (instruction.kind != Instruction::Jump &&
        instruction.kind != Instruction::Branch)
      continue;
    position = instruction.position;
    if (!labels[instruction.immediate])
      reject("the label is not defined");
    instruction.immediate = *labels[instruction.immediate];
  }
  kernel.ranks = rankInstructions(kernel.code);
  kernel.registerBytes = allocateRegisters(kernel.code, registerBytes);
}
