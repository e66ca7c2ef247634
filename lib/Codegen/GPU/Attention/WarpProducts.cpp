//===- WarpProducts.cpp - A warp's products of small matrices -------------===//

#include "WarpProducts.h"
#include "WeightedSum.h"

#include "../../Common/ScalarOps.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace shardc;
using namespace shardc::codegen;

/// Tensor cores work on matrices made of squares of this size.
static constexpr int64_t kSquare = 8;

FragmentVariable::FragmentVariable(GridBuilder &builder, int64_t length,
                                   Value initial)
    : builder(builder), length(length),
      registers(builder.addRegisters(2 * length, initial.getType())) {
  SmallVector<Value> row(length, initial);
  store({row, row});
}

Fragment FragmentVariable::load() const {
  Fragment fragment;
  for (int64_t i : llvm::seq(2 * length))
    fragment[i / length].push_back(builder.load(registers, Size(i)));
  return fragment;
}

void FragmentVariable::store(const Fragment &fragment) const {
  for (int64_t i : llvm::seq(2 * length))
    builder.store(fragment[i / length][i % length], registers, Size(i));
}

WarpProducts::WarpProducts(GridBuilder &builder, Type type)
    : builder(builder), zero(buildScalar(builder, builder.getZeroAttr(type))) {
  Coordinates place = builder.addCoordinates(
      builder.getThread(),
      {builder.getNumThreads() / kWarpSize, kSquare, kQuadSize});
  warp = place[0];
  quad = place[1];
  member = place[2];
  lane = quad * kQuadSize + member;
}

Index WarpProducts::getRow(unsigned number) const {
  return warp * Tiling::kRowsPerWarp + getRowInWarp(number);
}

Index WarpProducts::getRowInWarp(unsigned number) const {
  return quad + Size(number * kSquare);
}

Index WarpProducts::getColumn(int64_t number, int64_t run) const {
  return member * run + Size(number / run * run * kQuadSize + number % run);
}

Value WarpProducts::combineInQuad(nn::Combiner combiner, Value value) {
  for (int32_t distance : {1, 2}) {
    Value other = gpu::ShuffleOp::create(builder, value, distance, kWarpSize,
                                         gpu::ShuffleMode::XOR)
                      .getShuffleResult();
    value =
        nn::buildCombination(builder, builder.getLoc(), combiner, value, other);
  }
  return value;
}

//===----------------------------------------------------------------------===//
// On tensor cores
//===----------------------------------------------------------------------===//

SmallVector<Value> WarpProducts::loadMatrices(const Tile &tile,
                                              const Index &start,
                                              bool transposed) {
  MLIRContext *context = builder.getContext();
  Value address = buildPointer(builder, tile.storage, start);
  Value squares = NVVM::LdMatrixOp::create(
      builder,
      LLVM::LLVMStructType::getLiteral(
          context, SmallVector<Type>(4, builder.getI32Type())),
      address, 4, transposed ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      NVVM::LdStMatrixShapeAttr::get(context, kSquare, kSquare),
      NVVM::LdStMatrixEltType::B16);
  return llvm::map_to_vector(llvm::seq<int64_t>(4), [&](int64_t i) -> Value {
    return LLVM::ExtractValueOp::create(builder, squares, i);
  });
}

void WarpProducts::multiplyAdd(ArrayRef<Value> lhs, ArrayRef<Value> rhs,
                               Type operandType, Fragment &sums,
                               int64_t first) {
  auto getOperands = [&](ArrayRef<Value> squares) {
    return llvm::map_to_vector(squares, [&](Value bits) -> Value {
      if (operandType.isBF16())
        return bits;
      return LLVM::BitcastOp::create(builder,
                                     VectorType::get(kPair, operandType), bits);
    });
  };
  auto type = operandType.isBF16() ? NVVM::MMATypes::bf16 : NVVM::MMATypes::f16;
  SmallVector<Value> left = getOperands(lhs), right = getOperands(rhs);
  for (int64_t half : {0, 1}) {
    int64_t at = first + half * kPair;
    std::array elements{&sums[0][at], &sums[0][at + 1], &sums[1][at],
                        &sums[1][at + 1]};
    Value result = NVVM::MmaOp::create(
        builder,
        LLVM::LLVMStructType::getLiteral(builder.getContext(),
                                         SmallVector<Type>(4, zero.getType())),
        left, ArrayRef(right).slice(2 * half, 2),
        llvm::to_vector(llvm::make_pointee_range(elements)),
        ArrayRef<int64_t>{Tiling::kRowsPerWarp, kSquare, Tiling::kDepthStep},
        std::nullopt, std::nullopt, std::array{type, type},
        std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
    for (auto [number, element] : llvm::enumerate(elements))
      *element = LLVM::ExtractValueOp::create(builder, result,
                                              static_cast<int64_t>(number));
  }
}

Fragment WarpProducts::multiply(const Tile &rows, const Tile &columns) {
  if (!rows.suitsTensorCores())
    return multiplyByFMAs(rows, columns);
  Coordinates place = builder.addCoordinates(lane, {2, 2, kSquare});
  Index major = place[0] * kSquare, minor = place[1] * kSquare;
  Index row = warp * Tiling::kRowsPerWarp + minor + place[2];

  SmallVector<Value> zeros(columns.count / kQuadSize, zero);
  Fragment sums{zeros, zeros};
  for (int64_t k = 0; k < rows.depth; k += Tiling::kDepthStep) {
    SmallVector<Value> lhs =
        loadMatrices(rows, row * rows.pitch + major + Size(k), false);
    for (int64_t first = 0; first < columns.count; first += 2 * kSquare) {
      Index column = major + place[2] + Size(first);
      multiplyAdd(lhs,
                  loadMatrices(columns,
                               column * columns.pitch + minor + Size(k), false),
                  rows.storage.elementType, sums, first / kQuadSize);
    }
  }
  return sums;
}

void WarpProducts::accumulate(const Fragment &weights, const Tile &values,
                              const FragmentVariable &sums) {
  if (!values.suitsTensorCores())
    return accumulateByFMAs(weights, values, sums);
  Type type = values.storage.elementType;
  auto pack = [&](ArrayRef<Value> pair) -> Value {
    Value wide = vector::FromElementsOp::create(
        builder, VectorType::get(kPair, zero.getType()), pair);
    Value narrow =
        arith::TruncFOp::create(builder, VectorType::get(kPair, type), wide);
    return LLVM::BitcastOp::create(builder, builder.getI32Type(), narrow);
  };
  Coordinates place = builder.addCoordinates(lane, {2, 2 * kSquare});

  Fragment result = sums.load();
  for (int64_t k = 0; k < values.count; k += Tiling::kDepthStep) {
    SmallVector<Value> lhs;
    for (int64_t at : {k / kQuadSize, k / kQuadSize + kPair})
      for (ArrayRef<Value> row : weights)
        lhs.push_back(pack(row.slice(at, kPair)));
    Index start = (place[1] + Size(k)) * values.pitch + place[0] * kSquare;
    for (int64_t first = 0; first < values.depth; first += 2 * kSquare)
      multiplyAdd(lhs, loadMatrices(values, start + Size(first), true), type,
                  result, first / kQuadSize);
  }
  sums.store(result);
}

//===----------------------------------------------------------------------===//
// By FMAs
//===----------------------------------------------------------------------===//

Lanes WarpProducts::loadRun(const Tile &tile, const Index &start,
                            unsigned length) {
  LaneSet lanes(builder, length);
  return lanes.load(tile.storage, start + lanes.getLane());
}

Fragment WarpProducts::multiplyByFMAs(const Tile &rows, const Tile &columns) {
  constexpr unsigned kRun = 4;
  FragmentVariable sums(builder, columns.count / kQuadSize, zero);
  int64_t numRuns = rows.depth / kRun;
  builder.emitLoop({}, Size(numRuns), 1, numRuns, [&](const Index &run) {
    auto loadVector = [&](const Tile &tile, const Index &vector) {
      return loadRun(tile, vector * tile.pitch + run * kRun, kRun);
    };
    std::array lhs{loadVector(rows, getRow(0)), loadVector(rows, getRow(1))};
    Fragment result = sums.load();
    for (int64_t i : llvm::seq(columns.count / kQuadSize)) {
      Lanes rhs = loadVector(columns, getColumn(i, kPair));
      for (auto [row, factors] : llvm::zip_equal(result, lhs))
        for (auto [left, right] : llvm::zip_equal(factors, rhs))
          row[i] = math::FmaOp::create(builder, left, right, row[i]);
    }
    sums.store(result);
  });
  return sums.load();
}

/// In each trip, one member of a quad passes its weights to the others.
void WarpProducts::accumulateByFMAs(const Fragment &weights, const Tile &values,
                                    const FragmentVariable &sums) {
  int64_t run = getRunOfSums(values);
  builder.emitLoop({}, Size(kQuadSize), 1, kQuadSize, [&](const Index &owner) {
    Value source = builder.convertInteger(
        builder.buildIndex(quad * kQuadSize + owner), builder.getI32Type());
    Value width = buildScalar(builder, builder.getI32IntegerAttr(kWarpSize));
    auto fetch = [&](Value own) -> Value {
      return gpu::ShuffleOp::create(builder, own, source, width,
                                    gpu::ShuffleMode::IDX)
          .getShuffleResult();
    };
    Fragment result = sums.load();
    for (int64_t k : llvm::seq(values.count / kQuadSize)) {
      std::array lhs{fetch(weights[0][k]), fetch(weights[1][k])};
      Index vector = getColumn(k, kPair) + (owner - member) * kPair;
      for (int64_t first = 0; first < values.depth / kQuadSize; first += run) {
        Lanes rhs =
            loadRun(values, vector * values.pitch + getColumn(first, run), run);
        for (auto [row, left] : llvm::zip_equal(result, lhs))
          for (auto [sum, right] : llvm::zip(drop_begin(row, first), rhs))
            sum = math::FmaOp::create(builder, left, right, sum);
      }
    }
    sums.store(result);
  });
}
