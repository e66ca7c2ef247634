//===- TransportTest.cpp - What every transport must do -------------------===//

#include "Transport.h"

#include "Error.h"
#include "Fixtures.h"
#include "Threads/RankThreads.h"

#include <cmath>

using namespace shardc::runtime;

namespace {
using Counts = std::vector<int64_t>;

/// One member's buffers, of i32.
struct Exchange {
  std::vector<int32_t> send, receive, expected;
  Counts sendCounts, receiveCounts;

  /// Message `from` -> `to` has `getLength(from, to)` values that name both.
  template <typename GetLength>
  Exchange(int self, int size, GetLength getLength) {
    auto append = [&](int from, int to, auto &values, Counts &counts) {
      counts.push_back(getLength(from, to) * sizeof(int32_t));
      for (int i = 0; i < getLength(from, to); ++i)
        values.push_back(from * 10000 + to * 100 + i);
    };
    for (int peer = 0; peer < size; ++peer) {
      append(self, peer, send, sendCounts);
      append(peer, self, expected, receiveCounts);
    }
    receive.resize(expected.size());
  }

  Operation describe(shardrt_collective_kind kind);
};

class TransportTest
    : public testing::TestWithParam<std::tuple<std::string_view, int>> {
protected:
  TransportTest() {
    std::vector<int> members(size);
    std::iota(members.begin(), members.end(), 0);
    threads.run([&](int rank) {
      world[rank] = transport->connect(rank, members, /*maxInFlight=*/2);
    });
  }

  void expectCountsRanks() {
    threads.run([&](int rank) {
      int32_t count = 1;
      auto *data = reinterpret_cast<std::byte *>(&count);
      world[rank]->allReduce(SHARDRT_I32, SHARDRT_SUM, data, data, 4);
      EXPECT_EQ(count, size);
    });
  }

  int size = std::get<1>(GetParam());
  std::unique_ptr<Transport> transport =
      createTransport(std::get<0>(GetParam()), {size});
  std::vector<std::unique_ptr<Communicator>> world{size_t(size)};
  RankThreads threads{size, *transport};
};
} // namespace

template <typename T>
static std::byte *getBytes(std::vector<T> &values) {
  return reinterpret_cast<std::byte *>(values.data());
}

Operation Exchange::describe(shardrt_collective_kind kind) {
  return {kind,       SHARDRT_I32,       SHARDRT_SUM,  getBytes(send),
          sendCounts, getBytes(receive), receiveCounts};
}

TEST_P(TransportTest, AllReduceGivesEveryoneTheSumInMemberOrder) {
  auto getPart = [](int rank, int i) { return std::sin(float(i + 7 * rank)); };
  threads.run([&](int rank) {
    for (int count : {0, 1, 17, 5000}) {
      std::vector<float> own(count), sum(count), expected(count);
      for (int i = 0; i < count; ++i) {
        own[i] = getPart(rank, i);
        for (int member = 0; member < size; ++member)
          expected[i] += getPart(member, i);
      }
      for (std::vector<float> *result : {&sum, &own}) {
        world[rank]->allReduce(SHARDRT_F32, SHARDRT_SUM, getBytes(own),
                               getBytes(*result), count * sizeof(float));
        EXPECT_EQ(*result, expected);
      }
    }
  });
}

TEST_P(TransportTest, AllReduceKeepsNaNAndWidensHalves) {
  threads.run([&](int rank) {
    std::vector<float> max = {rank == size / 2 ? NAN : 1};
    world[rank]->allReduce(SHARDRT_F32, SHARDRT_MAX, getBytes(max),
                           getBytes(max), 4);
    EXPECT_TRUE(std::isnan(max[0]));
    std::vector<uint16_t> largestF16 = {0x7bff};
    world[rank]->allReduce(SHARDRT_F16, SHARDRT_AVG, getBytes(largestF16),
                           getBytes(largestF16), 2);
    EXPECT_EQ(largestF16[0], 0x7bff);
  });
}

TEST_P(TransportTest, ReduceScatterTakesUnevenPieces) {
  threads.run([&](int rank) {
    Exchange data(rank, size, [](int, int to) { return (to + 2) % 3; });
    data.receiveCounts.resize(1);
    data.receive.resize((rank + 2) % 3);
    world[rank]->wait(
        world[rank]->start(data.describe(SHARDRT_REDUCE_SCATTER)));
    std::vector<int32_t> sums(data.receive.size());
    for (size_t i = 0; i < data.expected.size(); ++i)
      sums[i % sums.size()] += data.expected[i];
    EXPECT_EQ(data.receive, sums);
  });
}

TEST_P(TransportTest, AllGatherTakesUnevenPieces) {
  auto getLength = [](int from, int) { return (from + 2) % 3; };
  threads.run([&](int rank) {
    // Everyone gets what is meant for member 0.
    Exchange data(rank, size, getLength);
    data.sendCounts.resize(1);
    world[rank]->wait(world[rank]->start(data.describe(SHARDRT_ALL_GATHER)));
    EXPECT_EQ(data.receive, Exchange(0, size, getLength).expected);
  });
}

TEST_P(TransportTest, AllToAllTakesRaggedMessages) {
  threads.run([&](int rank) {
    Exchange data(rank, size,
                  [](int from, int to) { return (1 + from + 2 * to) % 4; });
    world[rank]->wait(world[rank]->start(data.describe(SHARDRT_ALL_TO_ALL)));
    EXPECT_EQ(data.receive, data.expected);
  });
}

TEST_P(TransportTest, PermuteMayHaveSeveralSendersToOne) {
  threads.run([&](int rank) {
    Exchange data(rank, size, [](int from, int to) {
      return from != to && to == from / 2 ? 3 : 0;
    });
    world[rank]->wait(world[rank]->start(data.describe(SHARDRT_PERMUTE)));
    EXPECT_EQ(data.receive, data.expected);
  });
}

TEST_P(TransportTest, OneOperationOutlastsManyOthers) {
  threads.run([&](int rank) {
    Exchange slow(rank, size, [](int, int) { return 2; });
    auto request = world[rank]->start(slow.describe(SHARDRT_ALL_TO_ALL));
    for (int round = 0; round < 200; ++round) {
      Exchange fast(rank, size, [&](int, int) { return round % 5; });
      world[rank]->wait(world[rank]->start(fast.describe(SHARDRT_ALL_TO_ALL)));
      EXPECT_EQ(fast.receive, fast.expected);
    }
    world[rank]->wait(request);
    EXPECT_EQ(slow.receive, slow.expected);
  });
}

TEST_P(TransportTest, GroupsAreIndependent) {
  // A transport of its own, because one rank's half is also its world.
  auto halves = createTransport(std::get<0>(GetParam()), {size});
  RankThreads(size, *halves).run([&](int rank) {
    std::vector<int> members;
    for (int member = rank % 2; member < size; member += 2)
      members.push_back(member);
    auto group = halves->connect(rank, members, /*maxInFlight=*/1);
    for (int round = 0; round <= rank % 2; ++round) {
      std::vector<int32_t> max = {rank};
      group->allReduce(SHARDRT_I32, SHARDRT_MAX, getBytes(max), getBytes(max),
                       4);
      EXPECT_EQ(max[0], members.back());
    }
  });
}

TEST_P(TransportTest, AFailingRankFreesTheOthers) {
  for (int culprit : {0, size - 1}) {
    auto task = [&](int rank) {
      if (rank == culprit)
        fail(SHARDRT_ERROR_SYSTEM, "the cause");
      world[rank]->allReduce(SHARDRT_F32, SHARDRT_SUM, nullptr, nullptr, 0);
    };
    EXPECT_ERROR(threads.run(task), "the cause");
    expectCountsRanks();
  }
}

INSTANTIATE_TEST_SUITE_P(
    Conformance, TransportTest,
    testing::Combine(testing::Values(std::string_view("threads")),
                     testing::Values(1, 2, 3, 17)),
    [](const auto &info) {
      return concat(std::get<0>(info.param), "_", std::get<1>(info.param));
    });

TEST(ThreadTransport, NoticesRanksThatDisagree) {
  auto transport = createTransport("threads", {2});
  std::vector<float> data(4);
  auto task = [&](int rank) {
    std::byte *own = getBytes(data) + 8 * rank;
    transport->connect(rank, std::array{0, 1}, 1)
        ->allReduce(SHARDRT_F32, SHARDRT_SUM, own, own, 4 + 4 * rank);
  };
  EXPECT_ERROR(RankThreads(2, *transport).run(task), "the ranks disagree");
}
