//===- Constraint.h - A placement inside a function -------------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_PROPAGATION_CONSTRAINT_H
#define SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_PROPAGATION_CONSTRAINT_H

#include "shardc/Dialect/SPMD/Layout/Placement.h"

namespace shardc::spmd {

/// The placement of a `spmd.constrain` while it is being decided. Its open axes
/// follow the value. So do the others until `enforce`, where they agree.
class Constraint {
public:
  Constraint(const Placements &target, Shape shape, Mesh mesh);

  const Placements &getPlacements() const { return current; }
  Layout getLayout() const { return spmd::getLayout(current, shape, mesh); }
  bool isOpen(const Axis &axis) const;

  /// Gives the axes that are not open their placements.
  void enforce();
  /// Splits as in `layout` what is still replicated and may be split so.
  /// Returns whether there was any.
  bool adopt(const Layout &layout);
  /// The same, but open axes also give up an earlier split for that.
  void follow(const Layout &layout);

private:
  Placements target, current;
  Shape shape;
  Mesh mesh;
};

} // namespace shardc::spmd

#endif // SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_PROPAGATION_CONSTRAINT_H
