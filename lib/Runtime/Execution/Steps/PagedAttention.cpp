//===- PagedAttention.cpp - The step that attends over a paged KV cache ---===//

#include "Base/TensorType.h"
#include "Execution/Steps/Command.h"
#include "HAL/PagedAttentionCall.h"

namespace shardc::runtime {

namespace {
class PagedAttentionCommand final : public Command {
public:
  PagedAttentionCommand(const format::PagedAttention &step,
                        const StepSite &site)
      : step(step), context(site.context), addresses(site.frame.addresses) {}

  void resolve(const Sizes &allSizes) override;
  void enqueue() override;
  void trace(ScheduleTracer &tracer) const override {
    tracer.noteWork({Activity::Matmul, "attention"});
  }

private:
  const format::PagedAttention &step;
  RankContext &context;
  const AddressMap &addresses;

  int64_t replicas = 0;
  PagedAttentionCall call = {};
};
} // namespace

void PagedAttentionCommand::resolve(const Sizes &allSizes) {
  RankSizes sizes = allSizes.on(context.rank);
  replicas = sizes[step.replicas()];
  call.dtype = convert(step.element_type());
  call.tokens = sizes[step.tokens()];
  call.heads = sizes[step.heads()];
  call.keyHeads = sizes[step.key_heads()];
  call.depth = sizes[step.depth()];
  call.width = sizes[step.width()];
  call.sequences = sizes[step.sequences()];
  call.tableEntries = sizes[step.table_entries()];
  call.numPages = sizes[step.num_pages()];
  call.pageSize = step.page_size();
  call.scale = step.scale();
  call.softCap = step.soft_cap();
  call.window = step.window();
  if (std::min({call.tokens, call.heads, call.depth, call.width, call.sequences,
                call.tableEntries, call.numPages}) < 0 ||
      std::max(call.depth, call.width) > kMaxPagedDepth)
    failMalformed("an attention has a size that is out of range");
  if (call.heads == 0 || call.tokens == 0)
    replicas = 0;
  else if (call.keyHeads <= 0 || call.heads % call.keyHeads != 0)
    failMalformed("an attention has heads that form no groups");
}

void PagedAttentionCommand::enqueue() {
  int64_t bytes = getElementBytes(call.dtype);
  int64_t queries = call.tokens * call.heads * bytes;
  int64_t slots = call.numPages * call.keyHeads * call.pageSize * bytes;
  if (step.sinks())
    call.sinks = reinterpret_cast<float *>(addresses.resolve(*step.sinks()));
  for (int64_t replica = 0; replica < replicas; ++replica) {
    auto locate = [&](const format::Address *address, int64_t stride) {
      return addresses.resolve(*address) + replica * stride;
    };
    auto locateIndices = [&](const format::Address *address, int64_t count) {
      return reinterpret_cast<int64_t *>(locate(address, count * 8));
    };
    call.query = locate(step.query(), queries * call.depth);
    call.key = locate(step.key(), slots * call.depth);
    call.value = locate(step.value(), slots * call.width);
    call.counts = locateIndices(step.counts(), call.sequences);
    call.lengths = locateIndices(step.lengths(), call.sequences);
    call.blockTable =
        locateIndices(step.block_table(), call.sequences * call.tableEntries);
    call.result = locate(step.result(), queries * call.width);
    context.device.attendToPages(call);
  }
}

void verifyAction(const format::PagedAttention &step,
                  const StepChecker &checker) {
  if (checker.isForCuda())
    failMalformed("its target has no step for attention");
  if (!isSummedInF32(step.element_type()))
    failMalformed("an attention is not of f16, bf16 or f32");
  if (int64_t size = step.page_size();
      step.window() < 0 || (size != 32 && size != 64 && size != 128))
    failMalformed("an attention has a bad window or size of pages");
  for (uint32_t size :
       {step.replicas(), step.tokens(), step.heads(), step.key_heads(),
        step.depth(), step.width(), step.sequences(), step.table_entries(),
        step.num_pages()})
    checker.checkSize(size);
  for (const format::Address *address :
       {step.query(), step.key(), step.value(), step.counts(), step.lengths(),
        step.block_table(), step.sinks()})
    if (address)
      checker.checkAddress(*address);
  checker.checkWritable(*step.result());
}

std::unique_ptr<Command> createCommand(const format::PagedAttention &step,
                                       const StepSite &site) {
  return std::make_unique<PagedAttentionCommand>(step, site);
}

} // namespace shardc::runtime
