//===- Slicing.cpp - Which rows each trip of a loop takes -----------------===//
//
// Each rank slices its own rows, so nothing moves. Take 9 rows on two ranks, in
// slices of 2:
//
//            whole        grid         first run        second run
//            [9<dp:2>]    [2<dp:2>, 5]   2 x [4<dp:2>]    1 x [2<dp:2>]
//   rank 0   a b c d e    a b c d e      a b,  c d        e
//   rank 1   f g h i      f g h i 0      f g,  h i        0
//
// All trips of a loop have the same sizes. So what is left over gets a second
// run, or is padded if its length is known only in the call. A rank with fewer
// rows than the first is padded too, which costs no time.
//
//===----------------------------------------------------------------------===//

#include "Slicing.h"

#include "Shardings.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::spmd;

Slicing::Slicing(const Size &size, Axes splitBy)
    : size(size), axes(std::move(splitBy)),
      rowsPerRank(DimLayout(size, axes).getLargestExtent()),
      isEven(rowsPerRank * countRanks(axes) == size) {}

void Slicing::cut(const Size &rows, const Size &trips) {
  if (!rowsPerRank.isConstant()) {
    runs = {{trips, 0, rows}};
    hasPaddedTrip = rows * trips != rowsPerRank;
    return;
  }
  Size full = Size::floorDiv(rowsPerRank, rows);
  runs = {{full, 0, rows}};
  if (Size rest = rowsPerRank - full * rows; rest != 0)
    runs.push_back({1, full * rows, rest});
}

Size Slicing::getSliceSize(const SliceRun &run) const {
  return run.rows * countRanks(axes);
}

//===----------------------------------------------------------------------===//
// Layouts
//===----------------------------------------------------------------------===//

/// The layouts of what is outside the factor, of the factor, and of what is
/// inside it. Where a cut does not fall between them, the factor gets the axes.
static std::array<DimLayout, 3>
splitInThree(const DimLayout &dim, const Position &position, const Size &size) {
  if (auto parts = dim.split(Shape{position.outer, size, position.inner}))
    return {(*parts)[0], (*parts)[1], (*parts)[2]};
  return {DimLayout(position.outer), DimLayout(size, dim.getAxes()),
          DimLayout(position.inner)};
}

Axes Slicing::findAxes(const Layout &layout, const Position &position,
                       const Size &size) {
  return splitInThree(layout.dims[position.dim], position, size)[1].getAxes();
}

Layout Slicing::getSliceLayout(Layout layout, const Position &position,
                               const SliceRun &run) const {
  DimLayout &dim = layout.dims[position.dim];
  auto [outer, rows, inner] = splitInThree(dim, position, size);
  dim = outer * DimLayout(getSliceSize(run), rows.getAxes()) * inner;
  return layout;
}

/// As `splitInThree`, with `axes` on the factor and nowhere else.
std::array<DimLayout, 3> Slicing::splitAround(const DimLayout &dim,
                                              const Position &position) const {
  std::array<DimLayout, 3> parts = splitInThree(dim, position, size);
  for (DimLayout &part : parts)
    part =
        part.coarsen([&](const Axis &axis) { return !overlaps(axis, axes); });
  parts[1] = DimLayout(size, axes);
  return parts;
}

/// The nearest layout to `layout` in which each rank has its own rows.
Layout Slicing::align(const Layout &layout, const Position &position) const {
  Layout aligned =
      layout.coarsen([&](const Axis &axis) { return !overlaps(axis, axes); });
  auto [outer, rows, inner] = splitAround(layout.dims[position.dim], position);
  aligned.dims[position.dim] = outer * rows * inner;
  return aligned.withPartial(
      overlaps(layout.partial.getAxes(), axes) ? Partiality() : layout.partial);
}

unsigned Slicing::getGridDim(const Position &position) const {
  return position.dim + (position.outer * countRanks(axes) != 1);
}

Layout Slicing::getGridLayout(const Layout &layout, const Position &position,
                              const Size &rows) const {
  auto [outer, own, inner] = splitAround(layout.dims[position.dim], position);
  SmallVector<DimLayout> dims;
  if (getGridDim(position) != position.dim)
    dims.push_back(outer * DimLayout(countRanks(axes), axes));
  dims.emplace_back(rows);
  if (position.inner != 1)
    dims.push_back(inner);
  Layout grid = align(layout, position);
  grid.dims.insert(grid.dims.erase(grid.dims.begin() + position.dim),
                   dims.begin(), dims.end());
  return grid;
}

Layout Slicing::getGridLayout(const Layout &layout,
                              const Position &position) const {
  return getGridLayout(layout, position, rowsPerRank);
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

/// Unlike the builder's reshape it is never folded, so it can state layouts.
static Value reshapeBetween(nn::TensorBuilder &builder, Value input,
                            const Layout &from, const Layout &to) {
  auto reshape = nn::ReshapeOp::create(
      builder, nn::getTensorType(to.getShape(), getElementTypeOrSelf(input)),
      input);
  setSharding(reshape, {from}, {to});
  return reshape;
}

/// Pads each rank's rows to `rowsPerRank`, or else takes that padding off.
Value Slicing::resizeRows(nn::TensorBuilder &builder, Value input,
                          const Layout &from, const Layout &to,
                          const Layout &aligned, const Position &position,
                          bool pads) const {
  Mesh mesh = getMesh(builder.getBlock()->getParentOp());
  Type element = getElementTypeOrSelf(input);
  auto list = [&](const Layout &layout) {
    return builder.getArrayAttr(builder.getAttr<LayoutAttr>(layout));
  };
  auto region =
      PerRankOp::create(builder, nn::getTensorType(to.getShape(), element),
                        input, list(from), list(to), /*unchecked=*/true);

  Shape shape = aligned.getLocalShape(mesh);
  auto [outer, own, inner] = splitAround(aligned.dims[position.dim], position);
  Size held = own.getHeld(mesh).getExtent();
  ArrayRef<Size> dims = shape;
  Shape flat = {multiplyAll(dims.take_front(position.dim)) *
                    outer.getHeld(mesh).getExtent(),
                pads ? held : rowsPerRank,
                inner.getHeld(mesh).getExtent() *
                    multiplyAll(dims.drop_front(position.dim + 1))};

  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(
      &region.getRegion(), {},
      nn::getTensorType(from.getLocalShape(mesh), element), builder.getLoc());
  Value rows = builder.iota(pads ? rowsPerRank : held);
  Value part = builder.reshape(body->getArgument(0), flat);
  part = builder.gather(nn::Subscripts::forIndexing(3, 1), part, rows);
  YieldOp::create(builder, builder.reshape(part, to.getLocalShape(mesh)));
  return region.getResult(0);
}

Value Slicing::buildGrid(nn::TensorBuilder &builder, Value whole,
                         const Layout &layout, const Position &position) const {
  Layout aligned = align(layout, position).withPartial({});
  Layout grid = getGridLayout(layout, position).withPartial({});
  if (isEven)
    return reshapeBetween(builder, whole, aligned, grid);
  return resizeRows(builder, whole, aligned, grid, aligned, position,
                    /*pads=*/true);
}

Value Slicing::buildWhole(nn::TensorBuilder &builder, Value grid,
                          const Layout &layout,
                          const Position &position) const {
  Layout aligned = align(layout, position);
  Layout from = getGridLayout(layout, position);
  if (isEven)
    return reshapeBetween(builder, grid, from, aligned);
  // Code for one rank would round the parts of a sum.
  return resizeRows(builder, grid, from.withPartial({}),
                    aligned.withPartial({}), aligned, position,
                    /*pads=*/false);
}

Value Slicing::buildRows(nn::TensorBuilder &builder, const SliceRun &run,
                         Value counter) {
  Value first = builder.mul(counter, builder.fill(counter.getType(), run.rows));
  if (run.firstRow != 0)
    first = builder.add(first, builder.fill(counter.getType(), run.firstRow));
  Value rows = builder.iota(run.rows);
  return builder.add(rows, builder.broadcast(first, {}, run.rows));
}

Value Slicing::read(nn::TensorBuilder &builder, Value grid, Value rows,
                    const Layout &layout, const Position &position) const {
  SliceRun run{.rows = nn::getShape(rows).front()};
  Layout taken = getGridLayout(layout, position, run.rows).withPartial({});
  Value slice = builder.gather(
      nn::Subscripts::forIndexing(nn::getRank(grid), getGridDim(position)),
      grid, rows);
  return reshapeBetween(
      builder, placeResult(slice, taken), taken,
      getSliceLayout(align(layout, position), position, run).withPartial({}));
}

Value Slicing::write(nn::TensorBuilder &builder, Value grid, Value rows,
                     Value slice, const Layout &layout,
                     const Position &position) const {
  SliceRun run{.rows = nn::getShape(rows).front()};
  slice = reshapeBetween(builder, slice,
                         getSliceLayout(align(layout, position), position, run),
                         getGridLayout(layout, position, run.rows));
  Value written = builder.scatter(
      nn::Subscripts::forIndexing(nn::getRank(grid), getGridDim(position)),
      grid, rows, slice, std::nullopt);
  return placeResult(written, getGridLayout(layout, position));
}
