//===- Constraint.cpp - A placement inside a function ---------------------===//

#include "Constraint.h"

using namespace shardc;
using namespace shardc::spmd;

using enum Placement::Kind;

Constraint::Constraint(const Placements &target, Shape shape, Mesh mesh)
    : target(target), current(target.size()), shape(std::move(shape)),
      mesh(std::move(mesh)) {
  for (Placement &placement : this->target)
    if (placement.dim < 0)
      placement.dim += this->shape.size();
}

bool Constraint::isOpen(const Axis &axis) const {
  return target[*mesh.findAxis(axis.name)].kind == Open;
}

void Constraint::enforce() {
  for (auto [wanted, placement] : zip_equal(target, current))
    if (wanted.kind != Open)
      placement = wanted;
}

bool Constraint::adopt(const Layout &layout) {
  Placements before = current;
  for (auto [wanted, placement, offered] :
       zip_equal(target, current, getNearestPlacements(layout, mesh)))
    if (placement.kind == Replicate &&
        (wanted.kind == Open || wanted == offered))
      placement = offered;
  return current != before;
}

void Constraint::follow(const Layout &layout) {
  for (auto [wanted, placement, offered] :
       zip_equal(target, current, getNearestPlacements(layout, mesh)))
    if (wanted.kind == Open && offered.kind == Shard)
      placement = offered;
}
