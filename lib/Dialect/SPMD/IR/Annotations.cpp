//===- Annotations.cpp - Where layouts are written in a module ------------===//

#include "shardc/Dialect/SPMD/IR/Annotations.h"

#include "shardc/Dialect/NN/IR/Dtypes.h"
#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/IR/TargetSpec.h"

#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::spmd;

/// What a part of a tensor can have in the runtime.
static constexpr size_t kMaxSplits = 15;

Mesh spmd::getMesh(Operation *op) {
  auto mesh = nn::getModule(op)->getAttrOfType<MeshAttr>(kMeshAttrName);
  return mesh ? Mesh{mesh.getAxes()} : Mesh();
}

Layout spmd::getAnnotatedLayout(Attribute annotation, Type type,
                                const Mesh &mesh) {
  if (auto layout = dyn_cast<LayoutAttr>(annotation))
    return layout.getValue();
  return getLayout(cast<PlacementAttr>(annotation).getValue(),
                   nn::getShape(type), mesh);
}

static std::optional<Layout> readLayout(func::FuncOp function,
                                        DictionaryAttr attrs, Type type) {
  if (!attrs)
    return std::nullopt;
  if (auto layout = attrs.getAs<LayoutAttr>(kLayoutAttrName))
    return layout.getValue();
  if (auto placement = attrs.getAs<PlacementAttr>(kPlacementAttrName))
    return getLayout(placement.getValue(), nn::getShape(type),
                     getMesh(function));
  return std::nullopt;
}

std::optional<Layout> spmd::getArgumentLayout(func::FuncOp function,
                                              unsigned index) {
  return readLayout(function, function.getArgAttrDict(index),
                    function.getArgumentTypes()[index]);
}

std::optional<Layout> spmd::getResultLayout(func::FuncOp function,
                                            unsigned index) {
  return readLayout(function, function.getResultAttrDict(index),
                    function.getResultTypes()[index]);
}

std::optional<Placements> spmd::findPlacements(DictionaryAttr attrs,
                                               const Mesh &mesh) {
  const Layout &layout = attrs.getAs<LayoutAttr>(kLayoutAttrName).getValue();
  auto given = attrs.getAs<PlacementAttr>(kPlacementAttrName);
  if (!given || getLayout(given.getValue(), layout.getShape(), mesh) != layout)
    return findPlacements(layout, mesh);
  Placements placements = given.getValue();
  for (Placement &placement : placements)
    if (placement.dim < 0)
      placement.dim += layout.dims.size();
  return placements;
}

ShardingAttr spmd::getSharding(Operation *op) {
  if (auto relayout = dyn_cast<RelayoutOpInterface>(op))
    return relayout.getSharding();
  if (auto perRank = dyn_cast<PerRankOp>(op))
    return perRank.getSharding();
  if (auto constrain = dyn_cast<ConstrainOp>(op)) {
    Layouts layouts{constrain.getLayout()};
    return ShardingAttr::get(op->getContext(), layouts, layouts);
  }
  if (isa<nn::YieldOp>(op)) {
    ShardingAttr loop = getSharding(op->getParentOp());
    return loop ? ShardingAttr::get(op->getContext(), loop.getResults(), {})
                : nullptr;
  }
  if (!isa<func::ReturnOp>(op))
    return op->getAttrOfType<ShardingAttr>(kShardingAttrName);

  Layouts results;
  for (unsigned index : llvm::seq(op->getNumOperands())) {
    std::optional<Layout> layout =
        getResultLayout(cast<func::FuncOp>(op->getParentOp()), index);
    if (!layout)
      return nullptr;
    results.push_back(*layout);
  }
  return ShardingAttr::get(op->getContext(), results, {});
}

Layout spmd::getLayout(Value value) {
  if (auto result = dyn_cast<OpResult>(value))
    return getSharding(result.getOwner())
        .getResults()[result.getResultNumber()];
  if (std::optional<nn::Carry> carry = nn::findCarry(value))
    return getLayout(carry->getResult());
  auto argument = cast<BlockArgument>(value);
  if (auto function =
          dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()))
    return *getArgumentLayout(function, argument.getArgNumber());
  // A loop's counter.
  return Layout::replicated({});
}

Layout spmd::getDemand(OpOperand &use) {
  Operation *op = use.getOwner();
  if (isa<func::ReturnOp>(op))
    return *getResultLayout(cast<func::FuncOp>(op->getParentOp()),
                            use.getOperandNumber());
  if (isa<nn::YieldOp>(op))
    op = op->getParentOp();
  return getSharding(op).getOperands()[use.getOperandNumber()];
}

//===----------------------------------------------------------------------===//
// Verification
//===----------------------------------------------------------------------===//

static bool haveShapesOf(const Layouts &layouts, TypeRange types) {
  return llvm::equal(layouts, types, [](const Layout &layout, Type type) {
    return nn::isSupportedTensor(type) &&
           layout.getShape() == nn::getShape(type);
  });
}

LogicalResult spmd::verifyPropagated(func::FuncOp function) {
  StringLiteral advice = ": run spmd-propagate first";
  if (!function.getBody().hasOneBlock())
    return function.emitOpError() << "must have one block" << advice;
  for (BlockArgument argument : function.getArguments())
    if (!getArgumentLayout(function, argument.getArgNumber()))
      return emitError(argument.getLoc()) << "argument has no layout" << advice;
  for (Operation *op : nn::listOps(function.front())) {
    ShardingAttr sharding = getSharding(op);
    if (!sharding ||
        !haveShapesOf(sharding.getOperands(), op->getOperandTypes()) ||
        !haveShapesOf(sharding.getResults(), op->getResultTypes()) ||
        (isa<nn::ForOp>(op) && sharding.getOperands() != sharding.getResults()))
      return op->emitOpError() << "has no layouts that fit it" << advice;
  }
  return success();
}

LogicalResult spmd::verifyLayout(const Layout &layout, Type type,
                                 const Mesh &mesh, ErrorEmitter emitError) {
  Axes axes = layout.getSplitAxes();
  axes.append(layout.partial.getAxes());
  for (const Axis &axis : axes)
    if (!mesh.contains(axis))
      return emitError() << "has the layout " << layout.str() << ", but axis '"
                         << axis.name << "' does not fit the mesh";
  size_t numSplits = 0;
  for (const DimLayout &dim : layout.dims)
    for (const auto &factor : dim.getFactors())
      numSplits += !factor.axes.empty();
  if (numSplits > kMaxSplits)
    return emitError() << "is split in " << numSplits
                       << " places, but the limit is " << kMaxSplits;
  if (layout.partial.getCombiner() == Combiner::Avg &&
      !isa<FloatType>(getElementTypeOrSelf(type)))
    return emitError() << "is a partial average, which needs floats";
  return success();
}

static LogicalResult verifyPlacements(ArrayRef<Placement> placements,
                                      int64_t rank, const Mesh &mesh,
                                      ErrorEmitter emitError) {
  if (mesh.axes.empty() && !placements.empty())
    return emitError() << "has a placement, but the module has no "
                       << kMeshAttrName;
  if (placements.size() != mesh.axes.size())
    return emitError() << "has a placement for " << placements.size()
                       << " mesh axes, but the mesh has " << mesh.axes.size();
  std::optional<Combiner> combiner;
  for (const Placement &placement : placements) {
    if (placement.kind == Placement::Kind::Shard &&
        (placement.dim < -rank || placement.dim >= rank))
      return emitError() << "is sharded on dimension " << placement.dim
                         << ", but has rank " << rank;
    if (placement.kind != Placement::Kind::Partial)
      continue;
    if (combiner && combiner != placement.combiner)
      return emitError() << "is partial under two different combiners";
    combiner = placement.combiner;
  }
  return success();
}

LogicalResult spmd::verifyAnnotation(Attribute attr, Type type,
                                     const Mesh &mesh, ErrorEmitter emitError,
                                     bool mayBeOpen) {
  Shape shape = nn::getShape(type);
  if (auto placement = dyn_cast<PlacementAttr>(attr)) {
    if (!mayBeOpen && llvm::is_contained(placement.getValue(),
                                         Placement{Placement::Kind::Open}))
      return emitError() << "has a '?', which only spmd.constrain takes";
    if (failed(verifyPlacements(placement.getValue(), shape.size(), mesh,
                                emitError)))
      return failure();
    return verifyLayout(getLayout(placement.getValue(), shape, mesh), type,
                        mesh, emitError);
  }
  const Layout &layout = cast<LayoutAttr>(attr).getValue();
  if (layout.getShape() != shape)
    return emitError() << "has the shape " << nn::formatShape(shape)
                       << ", but the layout " << layout.str();
  return verifyLayout(layout, type, mesh, emitError);
}

/// A layout may say where to cut, but may not contradict the placement.
static LogicalResult verifyAgreement(PlacementAttr placement,
                                     const Layout &layout, const Mesh &mesh,
                                     ErrorEmitter emitError) {
  Layout placed = getLayout(placement.getValue(), layout.getShape(), mesh);
  if (placed.partial == layout.partial &&
      llvm::equal(placed.dims, layout.dims, [](auto &lhs, auto &rhs) {
        return normalize(lhs.getAxes()) == normalize(rhs.getAxes());
      }))
    return success();
  return emitError() << "has the layout " << layout.str()
                     << ", but a placement that means " << placed.str();
}

/// Whether the mesh is still in Shardy's or GSPMD's form, which
/// `sdy-resolve-shardings` takes out of the module.
static bool hasUnresolvedMesh(func::FuncOp function) {
  Operation *module = function->getParentOp();
  if (!module || module->hasAttr(kMeshAttrName))
    return false;
  auto hasGspmdSharding = [](ArrayAttr all) {
    return all && llvm::any_of(all, [](Attribute each) {
             auto attrs = dyn_cast<DictionaryAttr>(each);
             return attrs && attrs.contains("mhlo.sharding");
           });
  };
  return hasGspmdSharding(function.getArgAttrsAttr()) ||
         hasGspmdSharding(function.getResAttrsAttr()) ||
         llvm::any_of(*function->getBlock(), [](Operation &op) {
           return op.getName().getStringRef() == "sdy.mesh";
         });
}

/// Checks an attribute of an argument or of a result.
static LogicalResult verifyBoundary(func::FuncOp function, DictionaryAttr attrs,
                                    NamedAttribute attr, Type type,
                                    ErrorEmitter emitError) {
  bool isLayout =
      attr.getName() == kLayoutAttrName && isa<LayoutAttr>(attr.getValue());
  bool isPlacement = (attr.getName() == kPlacementAttrName ||
                      attr.getName() == kGradPlacementAttrName) &&
                     isa<PlacementAttr>(attr.getValue());
  if (!isLayout && !isPlacement)
    return emitError() << "cannot have " << attr.getName() << " = "
                       << attr.getValue();
  if (!function.isPublic())
    return emitError() << "cannot be placed, since @" << function.getName()
                       << " is inlined: use spmd.constrain in its body";
  if (isPlacement && hasUnresolvedMesh(function))
    return success();
  // A converter gives a plain '?' its size later.
  if (auto tensor = dyn_cast<RankedTensorType>(type); isPlacement && tensor &&
                                                      !tensor.getEncoding() &&
                                                      !tensor.hasStaticShape())
    return verifyPlacements(cast<PlacementAttr>(attr.getValue()).getValue(),
                            tensor.getRank(), getMesh(function), emitError);
  if (!nn::hasKnownShape(type))
    return emitError() << "has the type " << type
                       << ", but only a tensor with an #nn.dims size for each "
                          "'?' can be placed";

  // Collectives compare integers as signed.
  auto isCompared = [](const Placement &placement) {
    return placement.kind == Placement::Kind::Partial &&
           llvm::is_contained({Combiner::Max, Combiner::Min},
                              placement.combiner);
  };
  const format::ElementTypeInfo *dtype = nn::findDtype(type, attrs);
  if (isPlacement && dtype && dtype->kind == format::ElementKind::Unsigned &&
      llvm::any_of(cast<PlacementAttr>(attr.getValue()).getValue(), isCompared))
    return emitError() << "is " << dtype->torchName
                       << ", so it cannot be a partial maximum or minimum: use "
                          "a signed type";

  Mesh mesh = getMesh(function);
  if (auto layout = attrs.getAs<LayoutAttr>(kLayoutAttrName);
      layout && attr.getName() == kPlacementAttrName)
    return failure(
        failed(verifyAnnotation(attr.getValue(), type, mesh, emitError)) ||
        failed(verifyAgreement(cast<PlacementAttr>(attr.getValue()),
                               layout.getValue(), mesh, emitError)));
  if (!isLayout || !nn::isPerRank(function))
    return verifyAnnotation(attr.getValue(), type, mesh, emitError);
  const Layout &layout = cast<LayoutAttr>(attr.getValue()).getValue();
  if (failed(verifyLayout(layout, type, mesh, emitError)))
    return failure();
  if (layout.getLocalShape(mesh) != nn::getShape(type))
    return emitError() << "is not a rank's part of " << layout.str();
  return success();
}

LogicalResult SPMDDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                    unsigned index,
                                                    NamedAttribute attr) {
  auto function = dyn_cast<func::FuncOp>(op);
  if (!function || function.isExternal() ||
      index >= function.front().getNumArguments())
    return op->emitOpError() << "cannot place its arguments";
  return verifyBoundary(function, function.getArgAttrDict(index), attr,
                        function.getArgumentTypes()[index], [&] {
                          return emitError(function.getArgument(index).getLoc())
                                 << "'" << nn::getArgumentName(function, index)
                                 << "' ";
                        });
}

LogicalResult SPMDDialect::verifyRegionResultAttribute(Operation *op, unsigned,
                                                       unsigned index,
                                                       NamedAttribute attr) {
  auto function = dyn_cast<func::FuncOp>(op);
  if (!function)
    return op->emitOpError() << "cannot place its results";
  if (attr.getName() == kCarriedAttrName && isa<UnitAttr>(attr.getValue()))
    return success();
  return verifyBoundary(function, function.getResultAttrDict(index), attr,
                        function.getResultTypes()[index], [&] {
                          return emitError(op->getLoc())
                                 << "'" << nn::getResultName(function, index)
                                 << "' ";
                        });
}

LogicalResult SPMDDialect::verifyOperationAttribute(Operation *op,
                                                    NamedAttribute attr) {
  if (isa<ModuleOp>(op) && attr.getName() == kMeshAttrName &&
      isa<MeshAttr>(attr.getValue()))
    return success();
  if (isa<ModuleOp>(op) && attr.getName() == kOptionsAttrName)
    return verifyOptions(cast<ModuleOp>(op));
  if (isa<ModuleOp>(op) && attr.getName() == kTargetAttrName)
    return verifyTargetSpec(cast<ModuleOp>(op));
  if (attr.getName() == kUnaskedAttrName &&
      isa<DenseI64ArrayAttr>(attr.getValue()))
    return success();
  if (attr.getName() == kWideAttrName && isa<UnitAttr>(attr.getValue()))
    return success();
  auto sharding = dyn_cast<ShardingAttr>(attr.getValue());
  if (!sharding || attr.getName() != kShardingAttrName)
    return op->emitOpError()
           << "cannot have " << attr.getName() << " = " << attr.getValue();

  // Folding may leave the shapes stale. verifyPropagated checks those.
  Mesh mesh = getMesh(op);
  for (auto [layout, type] :
       zip(llvm::concat<const Layout>(sharding.getOperands(),
                                      sharding.getResults()),
           llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes())))
    if (failed(verifyLayout(layout, type, mesh,
                            [&] { return op->emitOpError(); })))
      return failure();
  return success();
}
