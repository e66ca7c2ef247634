//===- Axis.h - Mesh axes and parts of them ---------------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_SPMD_LAYOUT_AXIS_H
#define SHARDC_DIALECT_SPMD_LAYOUT_AXIS_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>
#include <string>

namespace shardc::spmd {
using namespace mlir;

/// The digit `coordinate / stride % size` of a rank's coordinate on the mesh
/// axis `name`. Usually that is the whole axis. Its parts let 8 elements on 4
/// ranks become 2 x 4 with nothing moved.
///
/// It prints as `tp:4`, or with a stride as `tp:2/2`.
struct Axis {
  std::string name;
  int64_t size = 1;
  int64_t stride = 1;

  /// The slow digit, of `majorSize`, and the fast one that make up this.
  std::pair<Axis, Axis> split(int64_t majorSize) const;
  /// The inverse of `split`.
  std::optional<Axis> join(const Axis &minor) const;
  /// Whether some pair of values of the two belongs to no rank.
  bool overlaps(const Axis &other) const;

  bool operator==(const Axis &) const = default;
};

/// In a layout's factor the order counts. The functions below take sets.
using Axes = SmallVector<Axis, 0>;

/// How many ranks differ only in `axes`.
int64_t countRanks(ArrayRef<Axis> axes);

bool overlaps(ArrayRef<Axis> lhs, ArrayRef<Axis> rhs);

/// The one way to write the set: sorted, joined, and without axes of size 1.
Axes normalize(Axes axes);

/// What is left of `axes` without `removed`, if they hold all of it.
std::optional<Axes> subtract(Axes axes, ArrayRef<Axis> removed);

raw_ostream &operator<<(raw_ostream &os, const Axis &axis);
/// Prints `<dp:2, tp:4>`.
void printAxes(raw_ostream &os, ArrayRef<Axis> axes);

inline llvm::hash_code hash_value(const Axis &axis) {
  return llvm::hash_combine(axis.name, axis.size, axis.stride);
}
inline llvm::hash_code hash_value(const Axes &axes) {
  return llvm::hash_combine_range(axes);
}

} // namespace shardc::spmd

#endif // SHARDC_DIALECT_SPMD_LAYOUT_AXIS_H
