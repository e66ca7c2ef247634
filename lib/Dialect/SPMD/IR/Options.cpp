//===- Options.cpp - How a module asks to be compiled ---------------------===//

#include "shardc/Dialect/SPMD/IR/Options.h"

#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"

using namespace shardc;
using namespace shardc::spmd;

/// Keeps every cost finite.
static constexpr double kSmallestRate = 1e-9, kLargestRate = 1e9;
/// Keeps arithmetic on sizes from overflowing.
static constexpr int64_t kMaxCount = 1 << 30;

static std::optional<int64_t> readCount(Attribute value) {
  auto integer = dyn_cast<IntegerAttr>(value);
  if (!integer || isa<BoolAttr>(value))
    return std::nullopt;
  std::optional<int64_t> count = integer.getValue().trySExtValue();
  return count >= 0 ? count : std::nullopt;
}

static bool readNumber(Attribute value, double least, double &number) {
  auto real = dyn_cast<FloatAttr>(value);
  number = real ? real.getValueAsDouble() : readCount(value).value_or(-1);
  return number >= least && number <= kLargestRate;
}

static bool readBandwidth(Attribute value, const Mesh &mesh, Options &options) {
  auto byAxis = dyn_cast<DictionaryAttr>(value);
  if (!byAxis)
    return readNumber(value, kSmallestRate, options.bandwidth);
  return llvm::all_of(byAxis, [&](NamedAttribute axis) {
    return mesh.findAxis(axis.getName()) &&
           readNumber(axis.getValue(), kSmallestRate,
                      options.axisBandwidths[axis.getName()]);
  });
}

/// Reads `max`, which means [1, max], or `[min, max]`.
static bool readRange(Attribute value, Interval &range) {
  auto pair = dyn_cast<ArrayAttr>(value);
  if (pair && pair.size() != 2)
    return false;
  range.min = pair ? readCount(pair[0]).value_or(-1) : 1;
  range.max = readCount(pair ? pair[1] : value).value_or(-1);
  return 0 <= range.min && range.min <= range.max;
}

static bool readBounds(Attribute value, SymbolRanges &bounds) {
  auto byName = dyn_cast<DictionaryAttr>(value);
  if (!byName)
    return readRange(value, bounds["*"]);
  return llvm::all_of(byName, [&](NamedAttribute bound) {
    return readRange(bound.getValue(), bounds[bound.getName()]);
  });
}

/// Returns what is wrong with `option`, or else nothing.
static StringRef readOption(NamedAttribute option, const Mesh &mesh,
                            Options &options) {
  StringRef name = option.getName();
  Attribute value = option.getValue();
  auto expect = [](bool isRight, StringRef rule) {
    return isRight ? "" : rule;
  };
  if (name == "wire_format") {
    auto text = dyn_cast<StringAttr>(value);
    auto format = text ? symbolizeWireFormat(text) : std::nullopt;
    options.wireFormat = format.value_or(WireFormat::Native);
    return expect(format.has_value(),
                  R"(must be "native", "bf16", "e4m3" or "e5m2")");
  }
  if (name == "memory_limit") {
    options.memoryLimit = readCount(value);
    return expect(options.memoryLimit > 0,
                  "must be a positive number of bytes");
  }
  if (name == "latency")
    return expect(readNumber(value, 0, options.latency),
                  "must be a number of microseconds, from 0 to 1e9");
  if (name == "bandwidth")
    return expect(readBandwidth(value, mesh, options),
                  "must be a number of GB/s from 1e-9 to 1e9, or give one for "
                  "some of the mesh's axes");
  if (name == "bucket_bytes") {
    options.bucketBytes = readCount(value).value_or(-1);
    return expect(options.bucketBytes >= 0, "must be a number of bytes");
  }
  if (name == "overlap" || name == "strict") {
    auto flag = dyn_cast<BoolAttr>(value);
    (name == "overlap" ? options.overlap : options.strict) =
        flag && flag.getValue();
    return expect(bool(flag), "must be true or false");
  }
  if (name == "bounds")
    return expect(readBounds(value, options.bounds),
                  "must be a largest size or a range, or give one for each of "
                  "some sizes, as in arg0.0=8,arg0.1=2:128");
  if (name == "microbatches") {
    options.microbatches = readCount(value).value_or(0);
    return expect(options.microbatches > 0 && options.microbatches <= kMaxCount,
                  "must be a whole number from 1 to 2^30");
  }
  if (name == "loss_chunk") {
    options.lossChunk = readCount(value);
    return expect(options.lossChunk && options.lossChunk <= kMaxCount,
                  "must be a number of tokens up to 2^30, or 0");
  }
  return "is none of wire_format, memory_limit, latency, bandwidth, "
         "bucket_bytes, overlap, strict, bounds, microbatches and loss_chunk";
}

std::optional<Interval> Options::findBound(ArrayRef<StringRef> names) const {
  for (StringRef name : names)
    if (bounds.contains(name))
      return bounds.at(name);
  return bounds.contains("*") ? std::optional(bounds.at("*")) : std::nullopt;
}

Options spmd::getOptions(Operation *op) {
  Options options;
  if (auto given =
          nn::getModule(op)->getAttrOfType<DictionaryAttr>(kOptionsAttrName))
    for (NamedAttribute option : given)
      readOption(option, getMesh(op), options);
  return options;
}

LogicalResult spmd::verifyOptions(ModuleOp module) {
  auto given = module->getAttrOfType<DictionaryAttr>(kOptionsAttrName);
  if (!given)
    return emitError(module.getLoc())
           << kOptionsAttrName << " must look like {wire_format = \"e4m3\"}";
  Options options;
  for (NamedAttribute option : given)
    if (StringRef problem = readOption(option, getMesh(module), options);
        !problem.empty())
      return emitError(module.getLoc())
             << "the option " << option.getName().strref() << " = "
             << option.getValue() << " " << problem;
  return success();
}
