//===- LayoutTest.cpp - Tests of the layout algebra -----------------------===//
//
// Most of these hold the algebra to the indices that each rank really has, over
// every small layout.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/SPMD/Layout/Move.h"
#include "shardc/Dialect/SPMD/Layout/Placement.h"

#include <gtest/gtest.h>

#include <map>

using namespace shardc;
using namespace shardc::spmd;

namespace {

using Indices = std::vector<int64_t>;

const Axis kX{"x", 2}, kY{"y", 4};
const Axis kYMajor{"y", 2, 2}, kYMinor{"y", 2, 1};
const Mesh kMesh{{kX, kY}};
constexpr int64_t kRanks = 8;

int64_t evaluateOnRank(const Size &size, int64_t rank) {
  return *size.substitute([&](StringRef name) {
                return name == "rank.x" ? rank / 4 : rank % 4;
              })
              .getConstant();
}

Indices list(const IndexSet &set, int64_t rank) {
  Indices indices{0};
  for (const FactorRange &factor : set.factors) {
    Indices longer;
    int64_t start = evaluateOnRank(factor.start, rank);
    int64_t size = evaluateOnRank(factor.size, rank);
    int64_t extent = evaluateOnRank(factor.extent, rank);
    for (int64_t outer : indices)
      for (int64_t i = 0; i < extent; ++i)
        longer.push_back(outer * size + start + i);
    indices = longer;
  }
  return indices;
}

Indices list(const DimLayout &layout, int64_t rank) {
  return list(layout.getHeld(kMesh), rank);
}

/// What two factors mean, without their canonical form.
Indices listProduct(const DimLayout &outer, const DimLayout &inner,
                    int64_t rank) {
  IndexSet set = outer.getHeld(kMesh);
  set.factors.append(inner.getHeld(kMesh).factors);
  return list(set, rank);
}

std::string str(const DimLayout &dim) { return Layout{{dim}, {}}.str(); }

/// All ways to see `size` as two factors and to cut those.
std::vector<std::pair<DimLayout, DimLayout>> listFactorPairs(int64_t size) {
  std::vector<Axes> cuts{{},        {kX},          {kY},
                         {kX, kY},  {kY, kX},      {kYMajor},
                         {kYMinor}, {kYMajor, kX}, {kYMajor, kYMinor}};
  std::vector<std::pair<DimLayout, DimLayout>> pairs;
  for (int64_t outer = 1; outer <= size; ++outer)
    for (const Axes &outerCut : cuts)
      for (const Axes &innerCut : cuts)
        if (size % outer == 0 && !overlaps(outerCut, innerCut))
          pairs.emplace_back(DimLayout(outer, outerCut),
                             DimLayout(size / outer, innerCut));
  return pairs;
}

std::vector<DimLayout> listLayouts(int64_t size) {
  std::vector<DimLayout> layouts;
  for (auto &[outer, inner] : listFactorPairs(size))
    if (!llvm::is_contained(layouts, outer * inner))
      layouts.push_back(outer * inner);
  return layouts;
}

bool areInOneGroup(int64_t lhs, int64_t rhs, const Axes &group) {
  for (const Axis &axis : group) {
    RankDigit digit = kMesh.getRankDigit(axis);
    lhs -= lhs / digit.stride % digit.size * digit.stride;
    rhs -= rhs / digit.stride % digit.size * digit.stride;
  }
  return lhs == rhs;
}

TEST(Axis, PartsOverlapOnlyTheirWhole) {
  EXPECT_TRUE(kYMajor.overlaps(kY));
  EXPECT_FALSE(kYMajor.overlaps(kYMinor));
  EXPECT_FALSE(kX.overlaps(kY));
  // On 6 ranks, r % 2 and r / 3 are no digits of one number.
  EXPECT_TRUE((Axis{"z", 2, 1}.overlaps({"z", 2, 3})));
}

TEST(Axis, Sets) {
  EXPECT_EQ(normalize({kYMinor, kX, kYMajor, {"z", 1}}), (Axes{kX, kY}));
  EXPECT_EQ(subtract({kX, kY}, kYMinor), (Axes{kX, kYMajor}));
  EXPECT_FALSE(subtract({kYMinor}, kY));
}

TEST(DimLayout, CutsAxisByAxis) {
  DimLayout nested(10, {kYMajor, kYMinor});
  EXPECT_EQ(list(nested, 0), (Indices{0, 1, 2}));
  EXPECT_EQ(list(nested, 1), (Indices{3, 4}));
  EXPECT_EQ(list(DimLayout(10, {kY}), 1), (Indices{3, 4, 5}));
  EXPECT_EQ(list(DimLayout(5, {kY}), 3), Indices{});
}

TEST(DimLayout, MergesOnlyWhereDivisionIsExact) {
  EXPECT_EQ(DimLayout(12, {kY}) * DimLayout(64), DimLayout(768, {kY}));
  EXPECT_EQ(DimLayout(2, {kX}) * DimLayout(5, {kY}), DimLayout(10, {kX, kY}));
  EXPECT_NE(DimLayout(3, {kX}) * DimLayout(11), DimLayout(33, {kX}));
  EXPECT_EQ(DimLayout(0, {kX}), DimLayout(0));
}

TEST(DimLayout, SplitsSymbols) {
  Size batch = Size::symbol("batch"), length = Size::symbol("length") + 1;
  DimLayout outer(batch, {kX}), inner(length);
  EXPECT_EQ((outer * inner).split(batch), std::pair(outer, inner));
  EXPECT_FALSE((outer * inner).split(length));
}

class EveryLayout : public testing::TestWithParam<int64_t> {};
INSTANTIATE_TEST_SUITE_P(Sizes, EveryLayout, testing::Values(1, 6, 9, 16));

TEST_P(EveryLayout, ProductsKeepTheirIndicesAndSplitAgain) {
  for (auto &[outer, inner] : listFactorPairs(GetParam())) {
    DimLayout product = outer * inner;
    auto parts = product.split(outer.getSize());
    ASSERT_TRUE(parts) << str(product) << " at " << outer.getSize().str();
    for (int64_t rank = 0; rank < kRanks; ++rank) {
      ASSERT_EQ(list(product, rank), listProduct(outer, inner, rank));
      ASSERT_LE(list(product, rank).size(),
                product.getLargestExtent().getConstantTerm());
    }
  }
}

TEST_P(EveryLayout, AnySplitIsAProduct) {
  for (const DimLayout &layout : listLayouts(GetParam()))
    for (int64_t outer = 1; outer <= GetParam(); ++outer)
      if (auto parts = layout.split(outer))
        ASSERT_EQ(parts->first * parts->second, layout) << str(layout);
}

TEST(DimLayout, EvenCutsWithTheSameIndicesAreEqual) {
  std::map<std::vector<Indices>, DimLayout> seen;
  for (const DimLayout &layout : listLayouts(32)) {
    if (!layout.getHeld(kMesh).getExtent().isConstant())
      continue;
    std::vector<Indices> all;
    for (int64_t rank = 0; rank < kRanks; ++rank)
      all.push_back(list(layout, rank));
    auto [entry, isNew] = seen.try_emplace(all, layout);
    ASSERT_TRUE(isNew) << str(layout) << " and " << str(entry->second);
  }
}

TEST_P(EveryLayout, RefinementIsALocalSlice) {
  std::vector<DimLayout> layouts = listLayouts(GetParam());
  for (const DimLayout &fine : layouts) {
    for (const DimLayout &coarse : layouts) {
      if (!fine.refines(coarse))
        continue;
      IndexSet within = fine.getHeldWithin(coarse, kMesh);
      ASSERT_EQ(within.getSize(), coarse.getHeld(kMesh).getExtent());
      ASSERT_EQ(within.getExtent(), fine.getHeld(kMesh).getExtent());
      for (int64_t rank = 0; rank < kRanks; ++rank) {
        Indices had = list(coarse, rank), kept;
        for (int64_t position : list(within, rank))
          kept.push_back(had.at(position));
        ASSERT_EQ(kept, list(fine, rank)) << str(fine) << " of " << str(coarse);
      }
    }
  }
}

TEST_P(EveryLayout, AMovesGroupHasEachWantedIndexOnce) {
  std::vector<DimLayout> layouts = listLayouts(GetParam());
  std::vector<std::vector<Indices>> held(layouts.size());
  for (auto [layout, byRank] : llvm::zip_equal(layouts, held))
    for (int64_t rank = 0; rank < kRanks; ++rank)
      byRank.push_back(list(layout, rank));

  for (auto [source, has] : llvm::zip_equal(layouts, held)) {
    for (auto [target, wants] : llvm::zip_equal(layouts, held)) {
      std::optional<Move> move = findMove({{source}, {}}, {{target}, {}});
      ASSERT_TRUE(move);
      for (int64_t rank = 0; rank < kRanks; ++rank) {
        Indices pooled;
        for (int64_t peer = 0; peer < kRanks; ++peer)
          if (areInOneGroup(rank, peer, move->group))
            llvm::append_range(pooled, has[peer]);
        for (int64_t index : wants[rank])
          ASSERT_EQ(llvm::count(pooled, index), 1)
              << str(source) << " to " << str(target);
        if (move->kind == MoveKind::AllGather)
          ASSERT_EQ(pooled.size(), wants[rank].size());
      }
    }
  }
}

TEST(Placement, RoundTripsThroughLayouts) {
  using enum Placement::Kind;
  Shape shape{10, 6};
  for (const Placements &placements :
       {Placements{{Shard, 0}, {Shard, 0}}, Placements{{Shard, 1}, {Replicate}},
        Placements{{Partial, 0, Combiner::Max}, {Shard, 1}}})
    EXPECT_EQ(findPlacements(getLayout(placements, shape, kMesh), kMesh),
              placements);
  EXPECT_FALSE(findPlacements({{DimLayout(8, {kY, kX})}, {}}, kMesh));
  EXPECT_FALSE(findPlacements({{DimLayout(8, {kYMajor})}, {}}, kMesh));
}

} // namespace
