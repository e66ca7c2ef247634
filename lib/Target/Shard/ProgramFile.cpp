//===- ProgramFile.cpp - A planned module as a .shard file ----------------===//

#include "shardc/Target/Shard/ProgramFile.h"

#include "ProgramWriter.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Format/Envelope.h"
#include "shardc/Support/SourceLocation.h"

#include "llvm/ADT/StringExtras.h"

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

/// A FlatBuffer holds 2 GiB. This leaves room for all that is not bulk.
static constexpr size_t kMaxBulkBytes = size_t(7) << 28;
/// Room beside the weights, so that a buffer with them seldom has to grow.
static constexpr size_t kSpareBytes = 16 << 20;

ProgramWriter::ProgramWriter(ModuleOp module, format::ProgramT &program)
    : program(program), mesh(spmd::getMesh(module)),
      ranges(nn::getSymbolRanges(module)), expressions(program, mesh, ranges),
      timeModel(module), kernels{program.kernels}, failures{program.failures} {
  for (const spmd::Axis &axis : mesh.axes) {
    format::MeshAxisT &written = appendTable(program.mesh);
    written.name = axis.name;
    written.size = axis.size;
  }
  if (auto metadata = module->getAttrOfType<StringAttr>(nn::kMetadataAttrName))
    program.metadata = metadata.str();
}

void ProgramWriter::addEntryPoint(func::FuncOp function) {
  entry = &appendTable(program.entry_points);
  entry->name = function.getName();
  entry->arena_bytes =
      function->getAttrOfType<IntegerAttr>(exec::kArenaBytesAttrName).getInt();
  entry->flops =
      function->getAttrOfType<IntegerAttr>(exec::kFlopsAttrName).getInt();
  if (auto notes = function->getAttrOfType<ArrayAttr>(nn::kNotesAttrName))
    for (NameLoc note : notes.getAsRange<NameLoc>())
      if (std::string text =
              SourceLocation(note.getChildLoc()).annotate(note.getName());
          !llvm::is_contained(entry->notes, text))
        entry->notes.push_back(text);
  for (unsigned number : llvm::seq(function.getNumArguments()))
    addArgument(function, number);
  for (unsigned number : llvm::seq(function.getNumResults()))
    if (auto weight = nn::getUpdatedArgument(function, number); !weight)
      addOutput(function, number);
    else if (nn::getRole(function, *weight) == nn::ArgumentRole::Parameter)
      program.weights[weights.at(nn::getResultName(function, number))]
          ->is_trained = true;
  entry->schedule = writeBody(function.front());
}

/// Takes `program` by value, so that its constants are freed as soon as the
/// buffer has them.
static flatbuffers::DetachedBuffer pack(format::ProgramT program) {
  flatbuffers::FlatBufferBuilder builder(program.constants.size() +
                                         kSpareBytes);
  builder.Finish(format::Program::Pack(builder, &program));
  return builder.Release();
}

llvm::Expected<std::string> codegen::writeProgramFile(ModuleOp module,
                                                      const TargetCode &code,
                                                      const Source &source) {
  format::ProgramT program;
  ProgramWriter writer(module, program);
  size_t resourceBytes = 0;
  for (auto [name, bytes] : source.resources)
    resourceBytes += bytes.size() + kConstantAlignment;
  program.constants.reserve(resourceBytes + kSpareBytes);
  for (auto [name, bytes] : source.resources)
    writer.addResource(name, bytes);
  for (auto function : module.getOps<func::FuncOp>())
    writer.addEntryPoint(function);
  if (program.constants.size() + code.code.size() + source.text.size() >
      kMaxBulkBytes)
    return llvm::createStringError(
        "the program is too large for a .shard file; make its large constants "
        "parameters");
  program.target = code.target;
  program.architecture = code.architecture;
  program.features = code.features;
  program.code.assign(code.code.begin(), code.code.end());
  program.source = source.text;

  flatbuffers::DetachedBuffer body = pack(std::move(program));
  std::vector<uint8_t> file = format::seal({body.data(), body.size()});
  body = {};
  return std::string(file.begin(), file.end());
}

bool codegen::isProgramFile(StringRef contents) {
  return format::hasMagic(llvm::arrayRefFromStringRef(contents));
}

llvm::Expected<Origin> codegen::readOrigin(StringRef contents) {
  // `new` aligns the copy as `unseal` needs it.
  Origin origin;
  origin.file.assign(contents.begin(), contents.end());
  std::string error;
  const format::Program *program = format::unseal(origin.file, error);
  if (!program)
    return llvm::createStringError(error);
  origin.source.text = program->source()->str();
  origin.target = program->target()->str();
  if (!program->resources())
    return origin;
  ArrayRef constants(
      reinterpret_cast<const char *>(program->constants()->data()),
      program->constants()->size());
  for (const format::Resource *resource : *program->resources()) {
    if (resource->offset() > constants.size() ||
        resource->size() > constants.size() - resource->offset())
      return llvm::createStringError(
          "the file is damaged: a resource lies outside its constants");
    origin.source.resources[resource->name()->string_view()] =
        constants.slice(resource->offset(), resource->size());
  }
  return origin;
}
