//===- shard-run.cpp - Runs a .shard file ---------------------------------===//

#include "Error.h"
#include "Options.h"
#include "Safetensors.h"
#include "TensorType.h"
#include "shardrt/shardrt.hpp"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <filesystem>

using namespace shardc::run;
using namespace shardc::runtime;

namespace {
/// Whole tensors, and the memory behind them.
class TensorList {
public:
  std::span<std::byte> add(shardrt_dtype dtype, std::vector<int64_t> shape) {
    size_t bytes = countBytes(dtype, shape);
    buffers.push_back(std::make_unique_for_overwrite<std::byte[]>(bytes));
    shapes.push_back(std::move(shape));
    tensors.push_back({dtype, uint32_t(shapes.back().size()),
                       shapes.back().data(), buffers.back().get()});
    return {buffers.back().get(), bytes};
  }

  std::vector<shardrt_tensor> tensors;

private:
  std::vector<std::vector<int64_t>> shapes;
  std::vector<std::unique_ptr<std::byte[]>> buffers;
};
} // namespace

static TensorList readInputs(const shardrt_entry_info &entry,
                             const std::optional<std::string> &path) {
  TensorList inputs;
  if (!path) {
    if (entry.num_inputs > 0)
      failArgument("--inputs is missing, but '", entry.name, "' needs ",
                   describe("input", *entry.inputs[0]));
    return inputs;
  }
  SafetensorsReader file(*path);
  for (const auto *input : std::span(entry.inputs, entry.num_inputs)) {
    const StoredTensor &stored = file.get("input", *input);
    file.read(stored, 0, inputs.add(input->dtype, stored.shape));
  }
  return inputs;
}

static TensorList allocateOutputs(const shardrt::Program &program,
                                  const shardrt_entry_info &entry,
                                  const shardrt_call &call) {
  std::span infos(entry.outputs, entry.num_outputs);
  std::vector<int64_t> dims;
  for (const shardrt_tensor_info *output : infos)
    dims.resize(dims.size() + output->num_dims);
  shardrt::check(shardrt_program_infer_shapes(program.get(), &call, dims.data(),
                                              dims.size()));
  TensorList outputs;
  auto next = dims.begin();
  for (const shardrt_tensor_info *output : infos) {
    outputs.add(output->dtype, {next, next + output->num_dims});
    next += output->num_dims;
  }
  return outputs;
}

static void loadWeights(const shardrt::Instance &instance,
                        const shardrt_program_info &info,
                        const Options &options) {
  std::string path = options.weights.value_or(
      std::filesystem::path(options.program).replace_extension(".safetensors"));
  bool isNeeded = std::any_of(info.weights, info.weights + info.num_weights,
                              [](const shardrt_tensor_info *weight) {
                                return weight->role != SHARDRT_ROLE_STATE;
                              });
  bool exists = std::filesystem::exists(path);
  if (isNeeded && !exists && !options.weights)
    failArgument("the program has weights, but there is no '", path,
                 "'; name their file with --weights");
  if (options.weights || (info.num_weights > 0 && exists))
    shardrt::check(shardrt_instance_load_weights(instance.get(), path.c_str()));
}

static void printCollectives(const shardrt::Collectives &list) {
  size_t count = shardrt_collectives_count(list.get());
  std::printf("%zu collective%s\n", count, count == 1 ? "" : "s");
  for (size_t i = 0; i < count; ++i) {
    const auto &info = *shardrt_collectives_get(list.get(), i);
    std::printf("%-14s %3" PRIu32 " ranks %11" PRIu64 " bytes  %s%s%s\n",
                shardrt_collective_kind_name(info.kind), info.group_size,
                info.input_bytes, info.location, *info.location ? ": " : "",
                info.reason);
  }
}

static void run(const Options &options) {
  shardrt::Program program = shardrt::loadProgram(options.program.c_str());
  const shardrt_entry_info *entry;
  shardrt::check(shardrt_program_find_entry(
      program.get(), options.entry ? options.entry->c_str() : nullptr, &entry));

  TensorList inputs;
  if (options.inputs || options.outputs)
    inputs = readInputs(*entry, options.inputs);
  shardrt_call call = {};
  call.struct_size = sizeof(call);
  call.entry = entry->name;
  call.num_inputs = inputs.tensors.size();
  call.inputs = inputs.tensors.data();
  if (options.printCollectives)
    printCollectives(shardrt::listCollectives(program, call));
  if (!options.outputs)
    return;

  TensorList outputs = allocateOutputs(program, *entry, call);
  call.num_outputs = outputs.tensors.size();
  call.outputs = outputs.tensors.data();
  shardrt::Instance instance = shardrt::createInstance(
      program, options.transport ? options.transport->c_str() : nullptr);
  loadWeights(instance, *shardrt_program_get_info(program.get()), options);
  shardrt::check(shardrt_instance_run(instance.get(), &call));

  std::vector<NamedTensor> named;
  for (size_t i = 0; i < entry->num_outputs; ++i)
    named.push_back({entry->outputs[i]->name, outputs.tensors[i]});
  writeSafetensors(*options.outputs, named);
}

int main(int argc, char **argv) {
  try {
    Options options = parseOptions({argv + 1, argv + argc});
    if (options.help)
      std::fputs(kUsage, stdout);
    else
      run(options);
    return 0;
  } catch (const std::invalid_argument &error) {
    std::fprintf(stderr, "shard-run: error: %s; see --help\n", error.what());
    return 2;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "shard-run: error: %s\n", error.what());
    return 1;
  }
}
