//===- BucketCollectives.cpp - Merges independent collectives -------------===//
//
// A *bucket* is a set of collectives of one kind that become one. They are
// found in a dry run, in which each collective is held back while any other op
// can run:
//
//   a = all_reduce(loss)
//   b = all_reduce(x)       a and b are held back together: one bucket
//   y = f(b)
//   c = all_reduce(y)       can only start after b: a second bucket
//
// Collectives that are held back together cannot depend on each other, so
// merging them makes no cycle. When no op can run, the bucket with the longest
// chain of collectives depending on it is released. The others, such as
// weights' gradients, stay open and can take in later collectives.
//
// Each block has its own buckets, so none spans the trips of a loop. An
// `nn.barrier` is held back longest of all. A collective behind it would
// otherwise join its twin in the forward pass, and drag the recomputation
// there.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

#include <list>
#include <queue>

namespace shardc::spmd {
#define GEN_PASS_DEF_BUCKETCOLLECTIVESPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

/// For each use of a result, the op of the same block that is or holds its
/// user.
static auto listUsers(Operation *op) {
  return llvm::map_range(op->getUsers(), [op](Operation *user) {
    return op->getBlock()->findAncestorOpInBlock(*user);
  });
}

namespace {
/// Hands out the ops of a block whose operands are done, earliest first. The
/// terminator is not among them.
class ReadyOps {
public:
  explicit ReadyOps(Block &block, bool collectivesFirst = false) {
    int64_t count = block.getOperations().size();
    for (Operation &op : block.without_terminator()) {
      Entry &entry = entries[&op];
      entry.position = entries.size();
      if (collectivesFirst && isa<CollectiveOpInterface>(op))
        entry.position -= count;
    }
    for (Operation &op : block)
      for (Operation *user : listUsers(&op))
        if (auto entry = entries.find(user); entry != entries.end())
          ++entry->second.missing;
    for (auto &[op, entry] : entries)
      if (entry.missing == 0)
        ready.emplace(entry.position, op);
  }

  /// Null if none is ready.
  Operation *take() {
    if (ready.empty())
      return nullptr;
    Operation *op = ready.top().second;
    ready.pop();
    return op;
  }

  void markDone(Operation *op) {
    for (Operation *user : listUsers(op))
      if (auto entry = entries.find(user);
          entry != entries.end() && --entry->second.missing == 0)
        ready.emplace(entry->second.position, user);
  }

private:
  struct Entry {
    int64_t position = 0;
    unsigned missing = 0;
  };
  using Item = std::pair<int64_t, Operation *>;

  DenseMap<Operation *, Entry> entries;
  std::priority_queue<Item, std::vector<Item>, std::greater<>> ready;
};

struct Bucket {
  SmallVector<CollectiveOpInterface> members;
  int64_t bytes = 0;
  /// The longest chain of collectives that waits for a member.
  unsigned urgency = 0;
};
} // namespace

static DenseMap<Operation *, unsigned> findUrgencies(Block &block) {
  DenseMap<Operation *, unsigned> urgencies;
  DenseSet<Operation *> communicating;
  for (Operation &op : llvm::reverse(block)) {
    unsigned urgency = 0;
    for (Operation *user : listUsers(&op))
      urgency =
          std::max(urgency, urgencies[user] + communicating.contains(user));
    urgencies[&op] = urgency;
    op.walk([&](CollectiveOpInterface) { communicating.insert(&op); });
  }
  return urgencies;
}

static int64_t countBytes(CollectiveOpInterface op,
                          const SymbolRanges &ranges) {
  auto count = [&](TypeRange types) {
    Size bytes;
    for (Type type : types)
      bytes += multiplyAll(nn::getShape(type)) * nn::getElementBytes(type);
    return bytes.getBounds(ranges).max;
  };
  return std::max(count(op->getOperandTypes()), count(op->getResultTypes()));
}

static bool canShare(CollectiveOpInterface lhs, CollectiveOpInterface rhs) {
  if (lhs->getName() != rhs->getName() ||
      lhs.getWireFormat() != rhs.getWireFormat() ||
      lhs.getMove().group != rhs.getMove().group)
    return false;
  bool haveOneType = getElementTypeOrSelf(lhs->getOperand(0)) ==
                     getElementTypeOrSelf(rhs->getOperand(0));
  if (isa<AllReduceOp, ReduceScatterOp>(lhs))
    return haveOneType && lhs.getCombiner() == rhs.getCombiner();
  return haveOneType || lhs.getWireFormat() == WireFormat::Native;
}

static SmallVector<Bucket> findBuckets(Block &block, int64_t limit) {
  SymbolRanges ranges = nn::getSymbolRanges(block.getParentOp());
  DenseMap<Operation *, unsigned> urgencies = findUrgencies(block);
  // Gradients then fill buckets in the order in which they are computed.
  ReadyOps ready(block, /*collectivesFirst=*/true);
  std::list<Bucket> open;
  SmallVector<Bucket> closed;
  auto close = [&](std::list<Bucket>::iterator bucket) {
    for (CollectiveOpInterface member : bucket->members)
      ready.markDone(member);
    closed.push_back(std::move(*bucket));
    open.erase(bucket);
  };
  auto add = [&](CollectiveOpInterface op) {
    int64_t bytes = countBytes(op, ranges);
    if (bytes >= limit)
      return ready.markDone(op);
    auto bucket = llvm::find_if(
        open, [&](Bucket &each) { return canShare(each.members.front(), op); });
    if (bucket != open.end() && bucket->bytes + bytes > limit)
      close(std::exchange(bucket, open.end()));
    if (bucket == open.end())
      bucket = open.emplace(open.end());
    bucket->members.push_back(op);
    bucket->bytes += bytes;
    bucket->urgency = std::max(bucket->urgency, urgencies[op]);
  };

  SmallVector<nn::BarrierOp> barriers;
  auto passFirstBarriers = [&] {
    uint64_t id =
        llvm::min_element(barriers, [](Operation *lhs, Operation *rhs) {
          return lhs->isBeforeInBlock(rhs);
        })->getId();
    llvm::erase_if(barriers, [&](nn::BarrierOp barrier) {
      if (barrier.getId() == id)
        ready.markDone(barrier);
      return barrier.getId() == id;
    });
  };

  while (true) {
    Operation *op = ready.take();
    if (auto collective = dyn_cast_if_present<CollectiveOpInterface>(op))
      add(collective);
    else if (auto barrier = dyn_cast_if_present<nn::BarrierOp>(op))
      barriers.push_back(barrier);
    else if (op)
      ready.markDone(op);
    else if (!open.empty())
      close(std::ranges::max_element(open, {}, &Bucket::urgency));
    else if (!barriers.empty())
      passFirstBarriers();
    else
      return closed;
  }
}

static bool haveSameLayouts(Transfer lhs, Transfer rhs) {
  ShardingAttr left = lhs.op.getSharding(), right = rhs.op.getSharding();
  return left.getOperands()[lhs.index] == right.getOperands()[rhs.index] &&
         left.getResults()[lhs.index] == right.getResults()[rhs.index];
}

/// Puts one op in the place of the first member, which may leave it ahead of
/// its operands. A transfer that several members have is made once.
static void merge(ArrayRef<CollectiveOpInterface> members) {
  SmallVector<Transfer> transfers;
  SmallVector<std::pair<Value, unsigned>> replacements;
  DenseMap<Value, SmallVector<unsigned, 1>> transfersOf;
  for (CollectiveOpInterface member : members) {
    for (Transfer transfer : listTransfers(member)) {
      SmallVector<unsigned, 1> &known = transfersOf[transfer.getInput()];
      auto *same = isa<FetchOp>(member)
                       ? known.end()
                       : llvm::find_if(known, [&](unsigned index) {
                           return haveSameLayouts(transfers[index], transfer);
                         });
      if (same == known.end()) {
        same = &known.emplace_back(transfers.size());
        transfers.push_back(transfer);
      }
      replacements.emplace_back(transfer.getOutput(), *same);
    }
  }

  CollectiveOpInterface first = members.front();
  OpBuilder builder(first);
  Operation *merged = buildCollective(builder, transfers,
                                      first.getReason() + " (with " +
                                          Twine(members.size() - 1) + " more)");
  for (auto [output, index] : replacements)
    output.replaceAllUsesWith(merged->getResult(index));
  for (CollectiveOpInterface member : members)
    member.erase();
}

/// Delays each op only until its operands exist.
static void restoreOrder(Block &block) {
  ReadyOps ready(block);
  while (Operation *op = ready.take()) {
    op->moveBefore(block.getTerminator());
    ready.markDone(op);
  }
}

namespace {
struct BucketCollectivesPass
    : spmd::impl::BucketCollectivesPassBase<BucketCollectivesPass> {
  void runOnOperation() override {
    if (failed(nn::verifyProgram(getOperation())))
      return signalPassFailure();
    int64_t bucketBytes = getOptions(getOperation()).bucketBytes;
    getOperation().walk([&](Block *block) {
      // A spmd.per_rank has its turn once localization has inlined it.
      if (block->getOps<CollectiveOpInterface>().empty() ||
          block->front().getParentOfType<PerRankOp>())
        return;
      for (const Bucket &bucket : findBuckets(*block, bucketBytes)) {
        if (bucket.members.size() > 1)
          merge(bucket.members);
        numMerged += bucket.members.size() - 1;
      }
      restoreOrder(*block);
    });
  }
};
} // namespace
