//===- Options.h - How a module asks to be compiled -------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_SPMD_IR_OPTIONS_H
#define SHARDC_DIALECT_SPMD_IR_OPTIONS_H

#include "shardc/Dialect/SPMD/IR/SPMDAttributes.h"

#include "mlir/IR/BuiltinOps.h"

namespace shardc::spmd {

inline constexpr StringLiteral kOptionsAttrName = "spmd.options";

/// A module's `spmd.options`, whose keys are these names in snake case. The
/// defaults are round figures for a node of GPUs.
struct Options {
  double getBandwidth(StringRef axis) const {
    auto own = axisBandwidths.find(axis);
    return own == axisBandwidths.end() ? bandwidth : own->second;
  }

  /// The range of a size that the module leaves open: that of the first of
  /// `names` that has one, or else that of "*".
  std::optional<Interval> findBound(ArrayRef<StringRef> names) const;

  WireFormat wireFormat = WireFormat::Native;
  /// In bytes, for one rank.
  std::optional<int64_t> memoryLimit;
  /// In microseconds.
  double latency = 10;
  /// In GB/s. A dictionary under this key gives `axisBandwidths` instead.
  double bandwidth = 100;
  llvm::StringMap<double> axisBandwidths;
  int64_t bucketBytes = 32 << 20;
  bool overlap = true;
  bool strict = false;
  /// A single range under this key is that of "*".
  SymbolRanges bounds;
  int64_t microbatches = 1;
  /// The tokens in a chunk of a loss's logits, or 0 to leave them whole. By
  /// default it follows from the target's figures.
  std::optional<int64_t> lossChunk;
};

/// Those of the module that is or holds `op`.
Options getOptions(Operation *op);

LogicalResult verifyOptions(ModuleOp module);

} // namespace shardc::spmd

#endif // SHARDC_DIALECT_SPMD_IR_OPTIONS_H
