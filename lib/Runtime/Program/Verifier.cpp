//===- Verifier.cpp - Checks a program once, at load ----------------------===//

#include "Program/Verifier.h"

#include "Base/Error.h"
#include "Base/MemoryLayout.h"
#include "Program/Schedule.h"
#include "Program/StepChecker.h"
#include "shardc/Format/Limits.h"

#include <optional>
#include <set>

namespace shardc::runtime {

using format::kMaxRanks;

/// Expressions times ranks. Every process keeps 8 bytes for each value.
static constexpr uint64_t kMaxExpressionValues = 1 << 27;

template <typename Table>
static void checkUniqueNames(const Tables<Table> &tables, const char *what) {
  std::set<std::string_view> names;
  for (const Table *table : tables)
    if (!names.insert(convert(table->name())).second)
      failMalformed("two ", what, " are named '", convert(table->name()), "'");
}

namespace {
class Verifier {
public:
  Verifier(const format::Program &program, ActionVerifier verifyAction)
      : program(program), verifyAction(verifyAction) {}

  void verifyProgram();

private:
  StepChecker getChecker() const {
    return {program, *dependencies, entry, loopDepth, nesting > 0};
  }
  void verifyMesh();
  void verifyExpressions();
  void verifyAdjacentWeights();
  void verifyEntry();
  void verifySteps(const Steps &steps);
  void verifyBody(const Steps &body);
  void verify(uint32_t size) { getChecker().checkSize(size); }
  void verify(const RankDigits &digits);
  void verify(const format::Region &region);
  void verify(const format::Placement &placement);
  void verify(const format::Tensor &tensor);
  void verify(const format::SymbolBinding &binding);
  void verify(const format::Loop &loop);
  void verify(const format::Conditional &conditional);
  void verify(const format::CollectiveStart &start);

  template <typename Element>
  void verifyEach(const flatbuffers::Vector<Element> &elements) {
    checkAlignment(elements);
    for (auto element : elements)
      if constexpr (std::is_pointer_v<decltype(element)>)
        verify(*element);
      else
        verify(element);
  }

  const format::Program &program;
  ActionVerifier verifyAction;
  std::optional<Dependencies> dependencies;
  int64_t numRanks = 1;

  // Where the present step is.
  const format::EntryPoint *entry = nullptr;
  /// How many bodies enclose it, and how many of those are loops.
  int nesting = 0, loopDepth = 0;
  /// The conditions of the conditionals that enclose it.
  std::vector<uint32_t> conditions;
};
} // namespace

void verify(const format::Program &program, ActionVerifier verifyAction) {
  Verifier(program, verifyAction).verifyProgram();
}

void Verifier::verifyProgram() {
  verifyMesh();
  for (const format::Symbol *symbol : *program.symbols())
    if (symbol->min() > symbol->max())
      failMalformed("symbol '", convert(symbol->name()), "' has no value");
  verifyExpressions();
  dependencies.emplace(program);
  verifyEach(*program.weights());
  checkUniqueNames(*program.weights(), "weights");
  verifyAdjacentWeights();
  checkUniqueNames(*program.entry_points(), "entry points");
  if (program.kernels()->size() > 0 && program.code()->size() == 0)
    failMalformed("it has kernels but no code");
  for (const format::EntryPoint *next : *program.entry_points()) {
    entry = next;
    verifyEntry();
  }
}

void Verifier::verifyAdjacentWeights() {
  if (!program.adjacent_weights())
    return;
  std::set<uint32_t> placed;
  for (const format::AdjacentWeights *run : *program.adjacent_weights())
    for (uint32_t weight : *run->weights())
      if (!getChecker().isForCuda() || weight >= program.weights()->size() ||
          !placed.insert(weight).second)
        failMalformed("weight ", weight, " cannot lie beside another");
}

void Verifier::verifyMesh() {
  for (const format::MeshAxis *axis : *program.mesh()) {
    if (axis->size() < 1)
      failMalformed("mesh axis '", convert(axis->name()), "' has size ",
                    axis->size());
    if (axis->size() > kMaxRanks / numRanks)
      fail(SHARDRT_ERROR_UNSUPPORTED, "the mesh has more than ", kMaxRanks,
           " ranks");
    numRanks *= axis->size();
  }
}

void Verifier::verifyExpressions() {
  if (program.expressions()->size() > kMaxExpressionValues / numRanks)
    fail(SHARDRT_ERROR_UNSUPPORTED, "the program has ",
         program.expressions()->size(), " sizes on each of ", numRanks,
         " ranks, but the limit is ", kMaxExpressionValues, " in all");
  checkAlignment(*program.expressions());
  size_t numEarlier = 0;
  for (const format::Expression *expression : *program.expressions()) {
    checkEnum(expression->opcode(), "opcode");
    switch (expression->opcode()) {
    case format::Opcode::Constant:
      break;
    case format::Opcode::Symbol:
      checkIndex(expression->lhs(), program.symbols()->size(), "symbol");
      break;
    case format::Opcode::Coordinate:
      checkIndex(expression->lhs(), program.mesh()->size(), "mesh axis");
      break;
    case format::Opcode::Counter:
      checkIndex(expression->lhs(), format::kMaxNesting, "counter");
      break;
    default:
      checkIndex(expression->lhs(), numEarlier, "earlier expression");
      checkIndex(expression->rhs(), numEarlier, "earlier expression");
    }
    ++numEarlier;
  }
}

void Verifier::verifyEntry() {
  verifyEach(*entry->inputs());
  verifyEach(*entry->outputs());
  verifyEach(*entry->bindings());
  checkBytes(entry->arena_bytes());
  verifySteps(*entry->schedule());
}

void Verifier::verifySteps(const Steps &steps) {
  std::set<uint32_t> inFlight;
  for (uint32_t index = 0; index < steps.size(); ++index) {
    const format::Step &step = *steps[index];
    if (step.action_type() == format::Action::NONE ||
        step.action_type() > format::Action::MAX)
      failMalformed("step ", index, " has an unknown action");
    if (const auto *start = step.action_as_CollectiveStart()) {
      verify(*start);
      inFlight.insert(index);
    } else if (const auto *wait = step.action_as_CollectiveWait()) {
      if (!inFlight.erase(wait->start()))
        failMalformed("step ", index, nesting > 0 ? " of a body" : "",
                      " waits for step ", wait->start(),
                      ", which is no collective in flight");
    } else if (const auto *loop = step.action_as_Loop()) {
      verify(*loop);
    } else if (const auto *conditional = step.action_as_Conditional()) {
      verify(*conditional);
    }
    if (verifyAction)
      verifyAction(step, getChecker());
  }
  if (!inFlight.empty())
    failMalformed("nothing waits for step ", *inFlight.begin(),
                  nesting > 0 ? " of a body, within that body" : "");
}

void Verifier::verifyBody(const Steps &body) {
  if (++nesting > format::kMaxNesting)
    failMalformed("its loops and conditionals nest more than ",
                  format::kMaxNesting, " deep");
  verifySteps(body);
  --nesting;
}

void Verifier::verify(const format::Loop &loop) {
  verify(loop.trips());
  if (dependencies->usesCoordinates(loop.trips()))
    failMalformed("the ranks may disagree on a loop's trips");
  ++loopDepth;
  verifyBody(*loop.body());
  --loopDepth;
}

void Verifier::verify(const format::Conditional &conditional) {
  getChecker().checkValue(conditional.condition());
  conditions.push_back(conditional.condition());
  verifyBody(*conditional.body());
  conditions.pop_back();
}

void Verifier::verify(const RankDigits &digits) {
  checkAlignment(digits);
  std::vector<std::pair<int64_t, int64_t>> sorted;
  for (const format::RankDigit *digit : digits) {
    if (digit->stride() < 1 || digit->size() < 1 ||
        numRanks % digit->stride() != 0 ||
        numRanks / digit->stride() % digit->size() != 0)
      failMalformed("a group of size ", digit->size(), " and stride ",
                    digit->stride(), " does not fit ", numRanks, " ranks");
    if (digit->size() > 1)
      sorted.emplace_back(digit->stride(), digit->size());
  }
  std::ranges::sort(sorted);
  int64_t covered = 1;
  for (auto [stride, size] : sorted) {
    if (stride % covered != 0)
      failMalformed("the digits of a group overlap");
    covered = stride * size;
  }
}

void Verifier::verify(const format::Region &region) {
  for (const format::Dimension *dim : *region.dims())
    for (const format::FactorRange *factor : *dim->factors())
      for (uint32_t part : {factor->size(), factor->start(), factor->extent()})
        verify(part);
}

void Verifier::verify(const format::Placement &placement) {
  checkEnum(placement.kind(), "placement");
  checkEnum(placement.combiner(), "combiner");
}

void Verifier::verify(const format::Tensor &tensor) {
  checkEnum(tensor.role(), "role");
  checkEnum(tensor.element_type(), "element type");
  checkEnum(tensor.combiner(), "combiner");
  checkBytes(tensor.max_local_bytes());
  verifyEach(*tensor.shape());
  verify(*tensor.region());
  verify(*tensor.partial());
  verifyEach(*tensor.placements());
  if (tensor.symbol()) {
    checkIndex(*tensor.symbol(), program.symbols()->size(), "symbol");
    if (tensor.element_type() != format::ElementType::I64 ||
        tensor.shape()->size() != 0)
      failMalformed("'", convert(tensor.name()),
                    "' gives a symbol, but is no i64 scalar");
  }
  if (tensor.run_length())
    verify(*tensor.run_length());
  if (const format::PackedMatrices *packed = tensor.packed()) {
    verify(packed->rows());
    verify(packed->columns());
    if (tensor.role() != format::TensorRole::Parameter || tensor.is_trained() ||
        !isSummedInF32(tensor.element_type()))
      failMalformed("'", convert(tensor.name()), "' cannot be packed");
  }
  if (const format::Quantization *quantization = tensor.quantization()) {
    checkEnum(quantization->format(), "quantized format");
    if (tensor.role() != format::TensorRole::Parameter || tensor.packed() ||
        tensor.element_type() != format::ElementType::I16 ||
        tensor.shape()->size() < 3 || tensor.partial()->size() > 0)
      failMalformed("'", convert(tensor.name()), "' cannot be quantized");
  }
  size_t numPlacements = tensor.placements()->size();
  if (numPlacements != 0 && numPlacements != program.mesh()->size())
    failMalformed("'", convert(tensor.name()), "' has ", numPlacements,
                  " placements for ", program.mesh()->size(), " mesh axes");
}

void Verifier::verify(const format::SymbolBinding &binding) {
  checkIndex(binding.symbol(), program.symbols()->size(), "symbol");
  checkIndex(binding.input(), entry->inputs()->size(), "input");
  checkIndex(binding.dim(),
             entry->inputs()->Get(binding.input())->shape()->size(),
             "dimension");
  if (binding.scale() == 0)
    failMalformed("a symbol is bound with a scale of 0");
}

static void verifyWireFormat(const format::CollectiveStart &start) {
  checkEnum(start.wire_format(), "wire format");
  if (start.wire_format() == format::WireFormat::Native)
    return;
  format::ElementType type = start.transfers()->Get(0)->element_type();
  if (type != format::ElementType::F16 && type != format::ElementType::BF16 &&
      type != format::ElementType::F32)
    failMalformed("only f16, bf16 and f32 can travel as fp8");
  for (const format::Transfer *transfer : *start.transfers())
    if (transfer->element_type() != type)
      failMalformed("a collective in fp8 mixes element types");
  if (start.combiner() != format::Combiner::Sum)
    failMalformed("a collective in fp8 has a combiner other than a sum");
}

void Verifier::verify(const format::CollectiveStart &start) {
  checkEnum(start.kind(), "collective");
  checkEnum(start.combiner(), "combiner");
  verify(*start.group());
  for (uint32_t condition : conditions)
    if (!dependencies->isUniformIn(condition, *start.group()))
      failMalformed("the members of the collective at '",
                    convert(start.location()),
                    "' may disagree on whether to run it");
  if (start.transfers()->size() == 0)
    failMalformed("a collective carries nothing");
  bool reduces = start.kind() == format::CollectiveKind::AllReduce ||
                 start.kind() == format::CollectiveKind::ReduceScatter;
  for (const format::Transfer *transfer : *start.transfers()) {
    checkComputeType(transfer->element_type());
    if (reduces &&
        transfer->element_type() != start.transfers()->Get(0)->element_type())
      failMalformed("a reduction mixes element types");
    verify(*transfer->has());
    verify(*transfer->wants());
    checkBytes(transfer->max_source_bytes());
    checkBytes(transfer->max_destination_bytes());
  }
  uint64_t stagingEnd = 0;
  for (uint64_t bytes :
       {start.staging_offset(), start.source_staging_bytes(),
        start.destination_staging_bytes(), start.wire_staging_bytes()}) {
    checkBytes(bytes);
    if (bytes % kBufferAlignment != 0)
      failMalformed("a collective's staging memory is misaligned");
    stagingEnd += bytes;
  }
  if (stagingEnd > entry->arena_bytes())
    failMalformed("a collective's staging memory is outside the arena");
  verifyWireFormat(start);
}

} // namespace shardc::runtime
