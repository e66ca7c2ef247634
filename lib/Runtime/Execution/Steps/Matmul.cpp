//===- Matmul.cpp - The step that multiplies matrices ---------------------===//

#include "Base/TensorType.h"
#include "Execution/Steps/QuantizedOperand.h"

namespace shardc::runtime {

namespace {
/// The device takes the longest batch dimension, and this loops over the
/// others.
class MatmulCommand final : public Command {
public:
  MatmulCommand(const format::Matmul &step, const StepSite &site)
      : step(step), context(site.context), frame(site.frame),
        cache(context.device.createMatmulCache()),
        quantized(*step.rhs()->address(), site) {}

  void resolve(const Sizes &allSizes) override;
  void enqueue() override;
  void trace(ScheduleTracer &tracer) const override {
    tracer.noteWork({Activity::Matmul, "matmul"});
  }

private:
  struct Operand {
    const format::Matrices *matrices = nullptr;
    AddressMap::Place place;
    int64_t elementBytes = 0, leadingStride = 0, batchStride = 0;
  };

  Operand resolveOperand(const format::Matrices &matrices, shardrt_dtype dtype,
                         int64_t rows, int64_t columns) const;
  MatmulCall::Matrices locate(const Operand &operand, int64_t trip) const;

  void enqueueGroups();

  const format::Matmul &step;
  RankContext &context;
  const CallFrame &frame;
  std::unique_ptr<MatmulCache> cache;
  QuantizedOperand quantized;

  RankSizes sizes{nullptr};
  std::optional<uint32_t> deviceDim;
  int64_t numTrips = 0;
  Operand lhs, rhs, result;
  AddressMap::Place bias, groupOffsets;
  /// Lacks only the addresses.
  MatmulCall call = {};
};
} // namespace

/// Libraries insist on a valid stride, even where there is nothing to stride
/// to.
static int64_t getLeadingStride(const format::Matrices &matrices, int64_t rows,
                                int64_t columns, RankSizes sizes) {
  if (matrices.transposed())
    std::swap(rows, columns);
  if (rows <= 1 || columns == 0)
    return std::max<int64_t>(columns, 1);
  int64_t stride = sizes[matrices.leading_stride()];
  if (stride < columns)
    failMalformed("a matrix has lines of ", columns, " at a stride of ",
                  stride);
  return stride;
}

MatmulCommand::Operand
MatmulCommand::resolveOperand(const format::Matrices &matrices,
                              shardrt_dtype dtype, int64_t rows,
                              int64_t columns) const {
  return {&matrices, frame.addresses.locate(*matrices.address()),
          getElementBytes(dtype),
          getLeadingStride(matrices, rows, columns, sizes),
          deviceDim ? sizes[matrices.batch_strides()->Get(*deviceDim)] : 0};
}

void MatmulCommand::resolve(const Sizes &allSizes) {
  sizes = allSizes.on(context.rank);
  const ExpressionList &batch = *step.batch();
  int64_t m = sizes[step.m()], n = sizes[step.n()], k = sizes[step.k()];
  int64_t numMatrices = 1, deviceBatch = 1;
  deviceDim.reset();
  for (uint32_t dim = 0; dim < batch.size(); ++dim) {
    numMatrices *= sizes[batch[dim]];
    if (sizes[batch[dim]] > deviceBatch) {
      deviceBatch = sizes[batch[dim]];
      deviceDim = dim;
    }
  }
  if (std::min({numMatrices, m, n, k}) < 0)
    failMalformed("a matmul has a negative size");
  numTrips = m == 0 || n == 0 ? 0 : numMatrices / deviceBatch;
  if (numTrips == 0)
    return;

  call.dtype = convert(step.element_type());
  call.batch = deviceBatch;
  call.m = m;
  call.n = n;
  call.k = k;
  call.activation = step.activation();
  call.isRhsPacked = step.is_rhs_packed();
  call.hasF32Result = step.has_f32_result();
  call.accumulates = step.accumulates();
  lhs = resolveOperand(*step.lhs(), call.dtype, m, k);
  rhs = resolveOperand(*step.rhs(), call.dtype, k, n);
  result = resolveOperand(*step.result(), call.getResultType(), m, n);
  quantized.resolve(sizes, call.dtype, k, step.rhs()->transposed());
  if (step.bias())
    bias = frame.addresses.locate(*step.bias());
  if (step.group_offsets())
    groupOffsets = frame.addresses.locate(*step.group_offsets());
}

MatmulCall::Matrices MatmulCommand::locate(const Operand &operand,
                                           int64_t trip) const {
  const ExpressionList &batch = *step.batch();
  int64_t offset = 0;
  for (uint32_t dim = batch.size(); trip > 0 && dim-- > 0;) {
    if (dim == deviceDim)
      continue;
    offset += trip % sizes[batch[dim]] *
              sizes[operand.matrices->batch_strides()->Get(dim)];
    trip /= sizes[batch[dim]];
  }
  return {operand.place.get() + offset * operand.elementBytes,
          operand.matrices->transposed(),
          operand.leadingStride + operand.place.getGap(), operand.batchStride};
}

/// Makes one product of each group that has rows, so the matrices of the others
/// are not read. Only a CPU has groups, and it has computed the offsets by now.
void MatmulCommand::enqueueGroups() {
  const auto *offsets = reinterpret_cast<const int64_t *>(groupOffsets.get());
  bool groupsTerms = step.groups_terms();
  int64_t limit = groupsTerms ? call.k : call.m;
  for (int64_t group = 0; group < call.batch; ++group) {
    int64_t start = std::clamp<int64_t>(offsets[group], 0, limit);
    int64_t count = std::clamp(offsets[group + 1], start, limit) - start;
    if (count == 0 && !groupsTerms)
      continue;
    MatmulCall part = call;
    part.batch = 1;
    (groupsTerms ? part.k : part.m) = count;
    auto advance = [&](MatmulCall::Matrices &matrices, const Operand &operand,
                       int64_t rows, int64_t columns) {
      if (matrices.transposed)
        std::swap(rows, columns);
      matrices.data += (group * matrices.batchStride +
                        rows * matrices.leadingStride + columns) *
                       operand.elementBytes;
    };
    int64_t row = groupsTerms ? 0 : start, term = groupsTerms ? start : 0;
    advance(part.lhs, lhs, row, term);
    advance(part.rhs, rhs, term, 0);
    advance(part.result, result, row, 0);
    context.device.matmul(part, cache.get());
  }
}

void MatmulCommand::enqueue() {
  call.allowsTf32 = frame.allowsTf32;
  call.quantizedRhs = quantized.get();
  for (int64_t trip = 0; trip < numTrips; ++trip) {
    call.lhs = locate(lhs, trip);
    call.rhs = locate(rhs, trip);
    call.result = locate(result, trip);
    call.bias = step.bias() ? bias.get() : nullptr;
    if (step.group_offsets())
      enqueueGroups();
    else
      context.device.matmul(call, cache.get());
  }
}

void verifyAction(const format::Matmul &step, const StepChecker &checker) {
  checkEnum(step.element_type(), "element type");
  checkEnum(step.activation(), "activation");
  shardrt_dtype dtype = convert(step.element_type());
  if (dtype != SHARDRT_F64 && !isSummedInF32(step.element_type()))
    failMalformed("there is no matmul of ", getName(dtype));
  if ((step.bias() || step.activation() != format::Activation::None) &&
      dtype == SHARDRT_F64)
    failMalformed("there is no bias or activation for a matmul of f64");
  if (step.has_f32_result() && dtype != SHARDRT_F16 && dtype != SHARDRT_BF16)
    failMalformed("a matmul of ", getName(dtype), " widens its result");
  if (step.accumulates() &&
      (step.bias() || step.activation() != format::Activation::None ||
       (getElementBytes(dtype) == 2 && !step.has_f32_result())))
    failMalformed("a matmul that accumulates has a bias, an activation or a "
                  "result of halves");
  if (step.bias())
    checker.checkAddress(*step.bias());
  if (step.group_offsets()) {
    checker.checkAddress(*step.group_offsets());
    if (step.batch()->size() != 1 || convert(checker.program.target()) != "cpu")
      failMalformed("only a matmul on the CPU with one batch has groups");
  }
  if (step.result()->transposed())
    failMalformed("a matmul's result is transposed");
  checker.checkSizes(*step.batch());
  for (uint32_t size : {step.m(), step.n(), step.k()})
    checker.checkSize(size);
  for (const auto *matrices : {step.lhs(), step.rhs(), step.result()})
    checker.checkMatrices(*matrices, *step.batch());
  checker.checkWritable(*step.result()->address());
  const format::Address &rhs = *step.rhs()->address();
  if (step.is_rhs_packed() !=
      (rhs.space() == format::Space::Weight &&
       checker.program.weights()->Get(rhs.index())->packed()))
    failMalformed("a matmul and its operand disagree about packing");
}

std::unique_ptr<Command> createCommand(const format::Matmul &step,
                                       const StepSite &site) {
  return std::make_unique<MatmulCommand>(step, site);
}

} // namespace shardc::runtime
