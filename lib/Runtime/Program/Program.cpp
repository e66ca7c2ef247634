//===- Program.cpp - A loaded .shard file ---------------------------------===//

#include "Program/Program.h"

#include "Base/Error.h"
#include "Base/File.h"
#include "Base/MemoryLayout.h"
#include "Program/Sizes.h"
#include "shardc/Format/Envelope.h"
#include "shardc/Format/Quantization.h"

namespace shardc::runtime {

static_assert(__STDCPP_DEFAULT_NEW_ALIGNMENT__ >= 16, "unseal needs it");

namespace {
/// Describes a program with the structs of the C API.
class InfoBuilder {
public:
  InfoBuilder(const format::Program &program,
              std::vector<std::shared_ptr<const void>> &storage)
      : program(program), storage(storage), lower(program), upper(program) {
    std::vector<int64_t> symbols;
    for (const format::Symbol *symbol : *program.symbols())
      symbols.push_back(symbol->min());
    lower.setSymbols(symbols);
  }

  shardrt_program_info describeProgram() {
    return {.target = program.target()->c_str(),
            .source = program.source()->c_str(),
            .metadata = program.metadata()->c_str(),
            .num_ranks = size_t(upper.getNumRanks()),
            .num_axes = program.mesh()->size(),
            .axes = describeEach<shardrt_axis_info>(*program.mesh()),
            .num_symbols = program.symbols()->size(),
            .symbols = describeEach<shardrt_symbol_info>(*program.symbols()),
            .num_weights = program.weights()->size(),
            .weights = describeEach<shardrt_tensor_info>(*program.weights()),
            .num_entries = program.entry_points()->size(),
            .entries =
                describeEach<shardrt_entry_info>(*program.entry_points()),
            .parameter_bytes = countParameterBytes()};
  }

private:
  shardrt_axis_info describe(const format::MeshAxis &axis) {
    return {axis.name()->c_str(), axis.size()};
  }

  shardrt_symbol_info describe(const format::Symbol &symbol) {
    return {symbol.name()->c_str(), symbol.min(), symbol.max()};
  }

  shardrt_placement_info describe(const format::Placement &placement) {
    return {shardrt_placement_kind(placement.kind()), placement.dim(),
            convert(placement.combiner())};
  }

  shardrt_tensor_info describe(const format::Tensor &tensor) {
    const format::Quantization *quantization = tensor.quantization();
    return {.name = tensor.name()->c_str(),
            .location = tensor.location()->c_str(),
            .role = shardrt_role(tensor.role()),
            .dtype = convert(tensor.element_type()),
            .num_dims = tensor.shape()->size(),
            .min_shape = evaluate(*tensor.shape(), lower),
            .max_shape = evaluate(*tensor.shape(), upper),
            .num_placements = tensor.placements()->size(),
            .placements =
                describeEach<shardrt_placement_info>(*tensor.placements()),
            .symbol =
                tensor.symbol()
                    ? program.symbols()->Get(*tensor.symbol())->name()->c_str()
                    : nullptr,
            .quantization =
                quantization
                    ? format::kQuantizations[size_t(quantization->format())]
                          .name.data()
                    : nullptr,
            .groups_columns = quantization && quantization->groups_columns()};
  }

  shardrt_entry_info describe(const format::EntryPoint &entry) {
    return {.name = entry.name()->c_str(),
            .num_inputs = entry.inputs()->size(),
            .inputs = describeEach<shardrt_tensor_info>(*entry.inputs()),
            .num_outputs = entry.outputs()->size(),
            .outputs = describeEach<shardrt_tensor_info>(*entry.outputs()),
            .flops = entry.flops(),
            .peak_bytes = countPeakBytes(entry)};
  }

  template <typename Info, typename List>
  const Info *const *describeEach(const List &list) {
    Info *infos = allocate<Info>(list.size());
    const Info **pointers = allocate<const Info *>(list.size());
    for (uint32_t i = 0; i < list.size(); ++i)
      pointers[i] = &(infos[i] = describe(*list[i]));
    return pointers;
  }

  const int64_t *evaluate(const ExpressionList &shape, const Sizes &sizes) {
    int64_t *values = allocate<int64_t>(shape.size());
    for (uint32_t dim = 0; dim < shape.size(); ++dim)
      values[dim] = sizes.on(0)[shape[dim]];
    return values;
  }

  uint64_t countPeakBytes(const format::EntryPoint &entry) const {
    uint64_t bytes = entry.arena_bytes();
    for (const auto *tensors :
         {program.weights(), entry.inputs(), entry.outputs()})
      for (const format::Tensor *tensor : *tensors)
        bytes += alignBuffer(tensor->max_local_bytes());
    return bytes;
  }

  uint64_t countParameterBytes() const {
    uint64_t most = 0;
    for (int rank = 0; rank < upper.getNumRanks(); ++rank) {
      uint64_t bytes = 0;
      for (const format::Tensor *weight : *program.weights())
        if (weight->role() == format::TensorRole::Parameter)
          bytes += upper.on(rank)
                       .getRegion(*weight->region(), weight->element_type())
                       .getBytes();
      most = std::max(most, bytes);
    }
    return most;
  }

  template <typename T>
  T *allocate(size_t count) {
    std::shared_ptr<T[]> array(new T[count]);
    storage.push_back(array);
    return array.get();
  }

  const format::Program &program;
  std::vector<std::shared_ptr<const void>> &storage;
  Sizes lower, upper;
};
} // namespace

Program::Program(std::vector<uint8_t> bytes, ActionVerifier verifyAction)
    : file(std::move(bytes)) {
  std::string reason;
  schema = format::unseal(file, reason);
  if (!schema)
    fail(SHARDRT_ERROR_INVALID_FILE, reason);
  verify(*schema, verifyAction);
  info = InfoBuilder(*schema, infoStorage).describeProgram();
  for (const auto *weight : std::span(info.weights, info.num_weights))
    if (!std::equal(weight->min_shape, weight->min_shape + weight->num_dims,
                    weight->max_shape))
      failMalformed("the shape of '", weight->name, "' depends on a symbol");
  for (size_t i = 0; i < info.num_weights; ++i)
    weightsByName.emplace(info.weights[i]->name, i);
}

std::shared_ptr<const Program> Program::load(const std::string &path,
                                             ActionVerifier verifyAction) {
  File file = File::open(path);
  auto readPrefix = [&](uint64_t limit) {
    std::vector<uint8_t> bytes(std::min(file.getSize(), limit));
    file.read(0, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  };
  // A file of weights that is passed by mistake may not even fit in memory.
  std::vector<uint8_t> bytes = readPrefix(64);
  if (format::hasMagic(bytes))
    bytes = readPrefix(uint64_t(FLATBUFFERS_MAX_BUFFER_SIZE) + bytes.size());
  try {
    return std::make_shared<Program>(std::move(bytes), verifyAction);
  } catch (const Error &error) {
    fail(error.getCode(), "cannot load '", path, "': ", error.what());
  }
}

size_t Program::findEntry(const char *name) const {
  std::string_view wanted = name ? name : "main";
  for (size_t i = 0; i < info.num_entries; ++i)
    if (info.entries[i]->name == wanted || (!name && info.num_entries == 1))
      return i;
  std::string names;
  for (size_t i = 0; i < info.num_entries; ++i)
    names += concat(i ? ", '" : "'", info.entries[i]->name, "'");
  failArgument("the program has no entry point '", wanted, "'; it has ",
               names.empty() ? "none" : names);
}

size_t Program::findWeight(std::string_view name) const {
  if (auto found = weightsByName.find(name); found != weightsByName.end())
    return found->second;
  failArgument("the program has no weight '", name, "'");
}

} // namespace shardc::runtime
