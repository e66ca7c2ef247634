//===- StreamingStores.cpp - Writes results past the cache ----------------===//

#include "StreamingStores.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::codegen;

/// More than a core's share of any last-level cache.
static constexpr int64_t kFewestBytes = 16 << 20;
static constexpr int64_t kCacheLine = 64;

bool codegen::isWorthStreaming(const Kernel &kernel, const RowPass &pass,
                               unsigned result) {
  func::FuncOp function = kernel.function;
  // A later pass may read it, and working in place has read it already.
  if (&pass != &kernel.passes.back() || exec::getTiedOperand(function, result))
    return false;
  Type type = function.getResultTypes()[result];
  return multiplyAll(nn::getShape(type)).getBounds(kernel.ranges).min >=
         kFewestBytes / nn::getElementBytes(getElementTypeOrSelf(type));
}

/// How many elements lie between the one at `offset` and the next line.
static Value countUnaligned(KernelBuilder &builder, const Storage &storage,
                            Value offset) {
  int64_t bytes = nn::getElementBytes(storage.elementType);
  Value base =
      memref::ExtractAlignedPointerAsIndexOp::create(builder, storage.memref);
  base = arith::DivUIOp::create(builder, base, builder.buildSize(bytes));
  Value negated =
      arith::SubIOp::create(builder, builder.buildSize(0),
                            arith::AddIOp::create(builder, base, offset));
  return arith::RemUIOp::create(builder, negated,
                                builder.buildSize(kCacheLine / bytes));
}

void codegen::emitStreamingCopy(KernelBuilder &builder, const Storage &run,
                                Value count, const Storage &result,
                                const Index &position) {
  int64_t lanes = kCacheLine / nn::getElementBytes(result.elementType);
  Value offset = builder.buildOffset(result, position);
  Value linesStart = arith::MinUIOp::create(
      builder, countUnaligned(builder, result, offset), count);
  Value rest = arith::RemUIOp::create(
      builder, arith::SubIOp::create(builder, count, linesStart),
      builder.buildSize(lanes));
  Value linesEnd = arith::SubIOp::create(builder, count, rest);

  auto emitCopies = [&](Value start, Value end, int64_t step) {
    auto loop =
        scf::ForOp::create(builder, start, end, builder.buildSize(step));
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(loop.getBody());
    Value from = loop.getInductionVar();
    Value to = arith::AddIOp::create(builder, offset, from);
    if (step == 1) {
      Value element = memref::LoadOp::create(builder, run.memref, from);
      memref::StoreOp::create(builder, element, result.memref, to);
      return;
    }
    auto type = VectorType::get(lanes, getElementTypeOrSelf(run.memref));
    Value line = vector::LoadOp::create(builder, type, run.memref, from);
    vector::StoreOp::create(builder, line, result.memref, to,
                            /*nontemporal=*/true, llvm::MaybeAlign(kCacheLine));
  };
  emitCopies(builder.buildSize(0), linesStart, 1);
  emitCopies(linesStart, linesEnd, lanes);
  emitCopies(linesEnd, count, 1);
}

void codegen::emitStreamingFence(KernelBuilder &builder) {
  auto find = [](vector::StoreOp) { return WalkResult::interrupt(); };
  if (builder.getBlock()->walk(find).wasInterrupted())
    LLVM::FenceOp::create(builder, LLVM::AtomicOrdering::seq_cst);
}
