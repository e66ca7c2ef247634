//===- StepChecker.cpp - Checks the fields of a step ----------------------===//

#include "Program/StepChecker.h"

#include "Base/TensorType.h"

namespace shardc::runtime {

/// More than an address space holds, and far enough from overflowing.
static constexpr uint64_t kMaxBytes = uint64_t(1) << 56;

void checkIndex(int64_t index, size_t count, const char *what) {
  if (index < 0 || uint64_t(index) >= count)
    failMalformed("it refers to ", what, " ", index, ", out of ", count);
}

void checkBytes(uint64_t bytes) {
  if (bytes > kMaxBytes)
    failMalformed("it has a buffer of ", bytes, " bytes");
}

void checkComputeType(format::ElementType type) {
  checkEnum(type, "element type");
  if (getComputeType(convert(type)) != convert(type))
    failMalformed("a step computes on ", getName(convert(type)));
}

void StepChecker::checkValue(uint32_t expression) const {
  checkIndex(expression, program.expressions()->size(), "expression");
  if (dependencies.getCounters(expression) >> loopDepth != 0)
    failMalformed("it uses a counter outside its loop");
  if (checked)
    checked->push_back(expression);
}

void StepChecker::checkSize(uint32_t expression) const {
  checkValue(expression);
  if (dependencies.getCounters(expression) != 0)
    failMalformed("a size depends on a loop's counter");
}

void StepChecker::checkSizes(const ExpressionList &expressions) const {
  for (uint32_t expression : expressions)
    checkSize(expression);
}

void StepChecker::checkAddress(const format::Address &address) const {
  checkEnum(address.space(), "address space");
  checkValue(address.offset());
  if (address.space() == format::Space::Input)
    checkIndex(address.index(), entry->inputs()->size(), "input");
  else if (address.space() == format::Space::Output)
    checkIndex(address.index(), entry->outputs()->size(), "output");
  else if (address.space() == format::Space::Weight)
    checkIndex(address.index(), program.weights()->size(), "weight");
}

void StepChecker::checkWritable(const format::Address &address) const {
  checkAddress(address);
  const format::Tensor *weight = address.space() == format::Space::Weight
                                     ? program.weights()->Get(address.index())
                                     : nullptr;
  if (address.space() == format::Space::Input ||
      address.space() == format::Space::Constant ||
      (weight && weight->role() == format::TensorRole::Parameter &&
       !weight->is_trained()))
    failMalformed("it writes to an input, a constant or a parameter");
}

void StepChecker::checkMatrices(const format::Matrices &matrices,
                                const ExpressionList &batch) const {
  checkAddress(*matrices.address());
  checkSize(matrices.leading_stride());
  checkSizes(*matrices.batch_strides());
  if (matrices.batch_strides()->size() != batch.size())
    failMalformed("a matrix's strides do not match its batch");
}

} // namespace shardc::runtime
