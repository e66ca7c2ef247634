//===- Signature.cpp - An entry point's weights, inputs and outputs -------===//

#include "ProgramWriter.h"

#include "shardc/Dialect/NN/IR/Quantized.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Support/SourceLocation.h"

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

static format::TensorRole convert(nn::ArgumentRole role) {
  switch (role) {
  case nn::ArgumentRole::Input:
    return format::TensorRole::Value;
  case nn::ArgumentRole::Parameter:
    return format::TensorRole::Parameter;
  case nn::ArgumentRole::Buffer:
    return format::TensorRole::Buffer;
  case nn::ArgumentRole::State:
    return format::TensorRole::State;
  }
  llvm_unreachable("unknown role");
}

static format::Placement convert(const spmd::Placement &placement) {
  using Kind = spmd::Placement::Kind;
  return {placement.kind == Kind::Shard     ? format::PlacementKind::Shard
          : placement.kind == Kind::Partial ? format::PlacementKind::Partial
                                            : format::PlacementKind::Replicate,
          convertCombiner(placement.combiner),
          static_cast<uint16_t>(placement.dim)};
}

void ProgramWriter::addArgument(func::FuncOp function, unsigned number) {
  Value argument = function.getArgument(number);
  std::string name = nn::getArgumentName(function, number);
  nn::ArgumentRole role = nn::getRole(function, number);
  spmd::Layout layout = *spmd::getArgumentLayout(function, number);

  bool isInput = role == nn::ArgumentRole::Input;
  auto &list = isInput ? entry->inputs : program.weights;
  uint32_t index = isInput
                       ? list.size()
                       : weights.try_emplace(name, list.size()).first->second;
  memories[argument] = {isInput ? format::Space::Input : format::Space::Weight,
                        index};
  bool isNew = index == list.size();
  format::TensorT &tensor = isNew ? appendTable(list) : *list[index];
  if (auto aliases =
          function.getArgAttrOfType<ArrayAttr>(number, nn::kAliasesAttrName))
    for (StringRef alias : aliases.getAsValueRange<StringAttr>())
      if (!llvm::is_contained(tensor.aliases, alias))
        tensor.aliases.push_back(alias.str());
  if (!isNew)
    return;

  tensor.name = name;
  if (StringAttr symbol = nn::getGivenSymbol(function, number))
    tensor.symbol = expressions.getSymbolNumber(symbol);
  tensor.role = convert(role);
  if (auto matrix = function.getArgAttrOfType<exec::ViewAttr>(
          number, exec::kPackedAttrName)) {
    tensor.packed = std::make_unique<format::PackedMatricesT>();
    tensor.packed->rows = expressions.get(matrix.getNumRows());
    tensor.packed->columns = expressions.get(matrix.getNumColumns());
    tensor.packed->transposed = matrix.isTransposed();
  }
  if (const auto *info = nn::getQuantization(function, number)) {
    tensor.quantization = std::make_unique<format::QuantizationT>();
    tensor.quantization->format =
        format::QuantizedFormat(info - format::kQuantizations);
    tensor.quantization->groups_columns =
        function.getArgAttr(number, nn::kGroupsColumnsAttrName) != nullptr;
  }
  describe(tensor, argument, layout, function.getArgAttrDict(number));
  for (auto [dim, size] : llvm::enumerate(layout.getShape()))
    if (std::optional<nn::SymbolSource> source = nn::matchSymbolSource(size))
      entry->bindings.emplace_back(expressions.getSymbolNumber(source->symbol),
                                   index, dim, source->scale, source->offset);
}

void ProgramWriter::addOutput(func::FuncOp function, unsigned number) {
  outputOfResult[number] = entry->outputs.size();
  format::TensorT &tensor = appendTable(entry->outputs);
  tensor.name = nn::getResultName(function, number);
  if (auto argument = nn::getDifferentiatedArgument(function, number))
    tensor.gradient_of = nn::getArgumentName(function, *argument);
  describe(tensor, function.front().getTerminator()->getOperand(number),
           *spmd::getResultLayout(function, number),
           function.getResultAttrDict(number));
}

void ProgramWriter::describe(format::TensorT &tensor, Value value,
                             const spmd::Layout &layout,
                             DictionaryAttr attributes) {
  tensor.location = SourceLocation(value.getLoc()).str();
  tensor.element_type = convertElementType(value.getType(), attributes);
  tensor.shape = getExpressions(layout.getShape());
  tensor.region = getRegion(layout.getRegion(mesh));
  tensor.partial = getDigits(layout.partial.getAxes());
  tensor.combiner = convertCombiner(layout.partial.getCombiner());
  if (auto placements = spmd::findPlacements(attributes, mesh))
    for (const spmd::Placement &placement : *placements)
      tensor.placements.push_back(convert(placement));
  tensor.placement_text = spmd::describePlacement(layout, mesh);
  if (auto length =
          attributes ? attributes.getAs<nn::SizeAttr>(exec::kRunLengthAttrName)
                     : nullptr)
    tensor.run_length = expressions.get(length.getValue());
  tensor.max_local_bytes = getMaxBytes(value.getType(), ranges);
}
