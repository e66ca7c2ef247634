//===- ThreadsTest.cpp - What threads promise beyond the others -----------===//

#include "Fixtures.h"
#include "Ranks.h"

using namespace shardc::runtime;
using namespace shardc::test;

TEST(ThreadTransport, SumsInMemberOrder) {
  Ranks("threads", 3).run([](Rank &rank) {
    // Any order but this one, or its first two swapped, loses the 1.
    std::vector own(100, std::array{1e8f, -1e8f, 1.0f}[rank.number]);
    std::byte *data = rank.put(own);
    rank.world.allReduce(SHARDRT_F32, SHARDRT_SUM, data, data, 400);
    EXPECT_THAT(rank.get<float>(data, 100), testing::Each(1.0f));
  });
}

TEST(ThreadTransport, NoticesRanksThatDisagree) {
  auto task = [](Rank &rank) {
    std::byte *own = rank.put(std::vector<float>(2));
    rank.world.allReduce(SHARDRT_F32, SHARDRT_SUM, own, own,
                         4 + 4 * rank.number);
  };
  EXPECT_ERROR(Ranks("threads", 2).run(task), "the ranks disagree");
}
