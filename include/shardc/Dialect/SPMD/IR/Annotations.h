//===- Annotations.h - Where layouts are written in a module ----*- C++ -*-===//

#ifndef SHARDC_DIALECT_SPMD_IR_ANNOTATIONS_H
#define SHARDC_DIALECT_SPMD_IR_ANNOTATIONS_H

#include "shardc/Dialect/SPMD/IR/SPMDAttributes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace shardc::spmd {

inline constexpr StringLiteral kMeshAttrName = "spmd.mesh";
inline constexpr StringLiteral kPlacementAttrName = "spmd.placement";
inline constexpr StringLiteral kGradPlacementAttrName = "spmd.grad_placement";
inline constexpr StringLiteral kLayoutAttrName = "spmd.layout";
inline constexpr StringLiteral kShardingAttrName = "spmd.sharding";
inline constexpr StringLiteral kCarriedAttrName = "spmd.carried";
inline constexpr StringLiteral kUnaskedAttrName = "spmd.unasked";
inline constexpr StringLiteral kWideAttrName = "spmd.wide";

/// The mesh of the module that is or holds `op`.
Mesh getMesh(Operation *op);

/// What a PlacementAttr or a LayoutAttr means for a whole tensor of `type`.
Layout getAnnotatedLayout(Attribute annotation, Type type, const Mesh &mesh);

/// The `spmd.layout` of an argument or a result, or else what its placement
/// means. After propagation there always is one.
std::optional<Layout> getArgumentLayout(func::FuncOp function, unsigned index);
std::optional<Layout> getResultLayout(func::FuncOp function, unsigned index);

/// Placements that mean the layout in the attributes of an argument or result:
/// those of the user if they do, with dimensions counted from the start.
std::optional<Placements> findPlacements(DictionaryAttr attrs,
                                         const Mesh &mesh);

/// What `op` takes and gives, or null before propagation. For a `func.return`
/// it takes the layouts of the function's results.
ShardingAttr getSharding(Operation *op);

/// The layout in which `value` is made. Needs propagation to have run.
Layout getLayout(Value value);
/// The layout in which `use` takes its value. Needs propagation too.
Layout getDemand(OpOperand &use);

/// Checks that every argument, op and result has layouts of the right shape.
LogicalResult verifyPropagated(func::FuncOp function);

using ErrorEmitter = function_ref<InFlightDiagnostic()>;

/// Checks that a layout fits the mesh and the elements of `type`.
LogicalResult verifyLayout(const Layout &layout, Type type, const Mesh &mesh,
                           ErrorEmitter emitError);

/// Checks that a PlacementAttr or a LayoutAttr fits a whole tensor of `type`.
LogicalResult verifyAnnotation(Attribute attr, Type type, const Mesh &mesh,
                               ErrorEmitter emitError, bool mayBeOpen = false);

} // namespace shardc::spmd

#endif // SHARDC_DIALECT_SPMD_IR_ANNOTATIONS_H
