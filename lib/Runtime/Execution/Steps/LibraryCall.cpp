//===- LibraryCall.cpp - The step that sorts or factors -------------------===//

#include "Execution/Steps/Command.h"

namespace shardc::runtime {

namespace {
class LibraryCommand final : public Command {
public:
  LibraryCommand(const format::LibraryCall &step, const StepSite &site);

  void resolve(const Sizes &allSizes) override;
  void enqueue() override;
  void trace(ScheduleTracer &tracer) const override {
    tracer.noteWork({Activity::LibraryCall,
                     format::EnumNameRoutine(step.routine()),
                     convert(step.location())});
  }
  int64_t getWorkspaceBytes() const override { return workspaceBytes; }
  /// A factorization's library waits for the device, and may allocate.
  bool canBeRecorded() const override { return isSort(step.routine()); }

private:
  const format::LibraryCall &step;
  RankContext &context;
  const CallFrame &frame;
  int64_t workspaceBytes;

  RoutineCall call = {};
  AddressMap::Place input;
  std::array<AddressMap::Place, 3> results;
};
} // namespace

LibraryCommand::LibraryCommand(const format::LibraryCall &step,
                               const StepSite &site)
    : step(step), context(site.context), frame(site.frame) {
  std::optional<int64_t> bytes = context.device.prepareRoutine(
      step.routine(), convert(step.element_type()), step.max_rows(),
      step.max_columns());
  std::string_view location = convert(step.location());
  if (!bytes)
    fail(SHARDRT_ERROR_UNSUPPORTED, location, location.empty() ? "" : ": ",
         "a matrix of ", step.max_rows(), " x ", step.max_columns(),
         " is too large for the device's library");
  workspaceBytes = *bytes;
}

static bool hasValidSizes(const RoutineCall &call) {
  if (std::min({call.batch, call.rows, call.columns, call.count}) < 0)
    return false;
  if (call.routine == Routine::CountingSort)
    return call.rows == 1 && call.count >= 1;
  if (isSort(call.routine))
    return call.rows == 1 && call.count <= call.columns;
  return call.count == std::min(call.rows, call.columns) &&
         (!isSymmetric(call.routine) || call.rows == call.columns);
}

void LibraryCommand::resolve(const Sizes &allSizes) {
  RankSizes sizes = allSizes.on(context.rank);
  call = {.routine = step.routine(),
          .dtype = convert(step.element_type()),
          .batch = sizes[step.batch()],
          .rows = sizes[step.rows()],
          .columns = sizes[step.columns()],
          .count = sizes[step.count()],
          .input = nullptr,
          .results = {},
          .workspace = nullptr,
          .notFiniteStatus = step.not_finite_status(),
          .notConvergedStatus = step.not_converged_status()};
  if (!hasValidSizes(call) || uint64_t(call.rows) > step.max_rows() ||
      uint64_t(call.columns) > step.max_columns())
    failMalformed("the sizes of a library call do not fit its routine");
  input = frame.addresses.locate(*step.input());
  for (uint32_t i = 0; i < step.results()->size(); ++i)
    results[i] = frame.addresses.locate(*step.results()->Get(i));
}

void LibraryCommand::enqueue() {
  if (call.batch == 0)
    return;
  call.input = input.get();
  for (uint32_t i = 0; i < step.results()->size(); ++i)
    call.results[i] = results[i].get();
  call.workspace = frame.workspace;
  context.device.runRoutine(call, frame.status);
}

void verifyAction(const format::LibraryCall &step, const StepChecker &checker) {
  checkEnum(step.routine(), "routine");
  checkComputeType(step.element_type());
  for (uint32_t size :
       {step.batch(), step.rows(), step.columns(), step.count()})
    checker.checkSize(size);
  checkBytes(step.max_rows());
  checkBytes(step.max_columns());
  checker.checkAddress(*step.input());
  if (step.results()->size() != countResults(step.routine()))
    failMalformed("a library call has ", step.results()->size(),
                  " results, but its routine gives ",
                  countResults(step.routine()));
  for (const format::Address *result : *step.results())
    checker.checkWritable(*result);
  if (step.routine() == Routine::CountingSort &&
      step.element_type() != format::ElementType::I64)
    failMalformed("the keys of a counting sort are not of i64");
  if (isSort(step.routine()))
    return;
  if (step.element_type() != format::ElementType::F32 &&
      step.element_type() != format::ElementType::F64)
    failMalformed("a factorization is neither of f32 nor of f64");
  for (int64_t status : {step.not_finite_status(), step.not_converged_status()})
    checkIndex(status - 1, checker.program.failures()->size(), "failure");
}

std::unique_ptr<Command> createCommand(const format::LibraryCall &step,
                                       const StepSite &site) {
  return std::make_unique<LibraryCommand>(step, site);
}

} // namespace shardc::runtime
