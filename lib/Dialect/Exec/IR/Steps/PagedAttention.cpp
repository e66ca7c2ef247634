//===- PagedAttention.cpp - The step that attends over a paged KV cache ---===//

#include "shardc/Dialect/Exec/IR/StepWriter.h"

#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::exec;

namespace {
struct PagedSizes {
  explicit PagedSizes(PagedAttentionOp op) {
    Shape query = nn::getShape(op.getQuery());
    Shape value = nn::getShape(op.getValue());
    Shape table = nn::getShape(op.getBlockTable());
    replicas = query[0], tokens = query[1], heads = query[2], depth = query[3];
    pages = value[1], keyHeads = value[2], pageSize = value[3];
    width = value[4], sequences = table[1], entries = table[2];
  }

  Size replicas, tokens, heads, depth, pages, keyHeads, pageSize, width;
  Size sequences, entries;
};
} // namespace

LogicalResult PagedAttentionOp::verify() {
  if (nn::getRank(getQuery()) != 4 || nn::getRank(getValue()) != 5 ||
      nn::getRank(getBlockTable()) != 3)
    return emitOpError("expects one dimension of replicas");
  PagedSizes sizes(*this);
  if (!suitsPageSize(sizes.pageSize))
    return emitOpError("expects pages of 32, 64 or 128 tokens");
  auto has = [&](StringRef role, Value tensor, Shape shape) {
    shape.insert(shape.begin(), sizes.replicas);
    return succeeded(nn::verifyShape(*this, role, tensor, shape));
  };
  return success(
      has("key", getKey(),
          {sizes.pages, sizes.keyHeads, sizes.depth, sizes.pageSize}) &&
      has("value", getValue(),
          {sizes.pages, sizes.keyHeads, sizes.pageSize, sizes.width}) &&
      has("lengths", getLengths(), {sizes.sequences}) &&
      has("block table", getBlockTable(), {sizes.sequences, sizes.entries}) &&
      has("result", getResult(), {sizes.tokens, sizes.heads, sizes.width}) &&
      (!getSinks() ||
       succeeded(nn::verifyShape(*this, "sinks", getSinks(), sizes.heads))));
}

bool PagedAttentionOp::suitsPageSize(const Size &size) {
  return size == 32 || size == 64 || size == 128;
}

ProductsAttr PagedAttentionOp::countProducts(const SymbolRanges &ranges) {
  PagedSizes sizes(*this);
  Shape loops = {sizes.replicas, sizes.tokens,   sizes.heads,
                 sizes.entries,  sizes.pageSize, sizes.depth + sizes.width};
  return ProductsAttr::get(getContext(), getMaxProduct(loops, ranges),
                           getElementTypeOrSelf(getQuery()));
}

void PagedAttentionOp::write(StepWriter &writer) {
  PagedSizes sizes(*this);
  format::PagedAttentionT step;
  step.element_type = convertElementType(getQuery().getType());
  step.replicas = writer.getExpression(sizes.replicas);
  step.tokens = writer.getExpression(sizes.tokens);
  step.heads = writer.getExpression(sizes.heads);
  step.key_heads = writer.getExpression(sizes.keyHeads);
  step.depth = writer.getExpression(sizes.depth);
  step.width = writer.getExpression(sizes.width);
  step.sequences = writer.getExpression(sizes.sequences);
  step.table_entries = writer.getExpression(sizes.entries);
  step.num_pages = writer.getExpression(sizes.pages);
  step.page_size = sizes.pageSize.getConstantTerm();
  step.scale = getScale().convertToFloat();
  if (std::optional<APFloat> cap = getSoftCap())
    step.soft_cap = cap->convertToFloat();
  step.window = getWindow().value_or(0);
  step.query = writer.makeAddress(getQuery());
  step.key = writer.makeAddress(getKey());
  step.value = writer.makeAddress(getValue());
  step.counts = writer.makeAddress(getCounts());
  step.lengths = writer.makeAddress(getLengths());
  step.block_table = writer.makeAddress(getBlockTable());
  if (getSinks())
    step.sinks = writer.makeAddress(getSinks());
  step.result = writer.makeAddress(getResult());
  writer.add(std::move(step));
}
