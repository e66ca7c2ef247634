//===- JobTest.cpp - A process for each rank ------------------------------===//

#include "Error.h"
#include "Fixtures.h"
#include "ProgramBuilder.h"
#include "Safetensors.h"

#include <barrier>
#include <cstring>
#include <future>

#include <sys/wait.h>

using namespace shardc::runtime;
using namespace shardc::test;
using testing::Each;
using testing::HasSubstr;

/// On an n x 2 mesh, "main" takes rows and returns columns, which each pair of
/// ranks shares. It has no kernels.
static ProgramBuilder buildTransposer(int numRows) {
  ProgramBuilder b({numRows, 2});
  b.program.target = "cuda";
  b.program.architecture = "sm_80";
  b.program.code.clear();
  Layout rows = {{{3, {0}}}, {{5}}}, columns = {{{3}}, {{5, {0}}}};
  b.addWeight("w", TensorRole::State, {{{3, {0, 1}}}});
  b.addInput(rows);
  b.addOutput(columns);
  b.wait(b.start(CollectiveKind::Exchange, {0},
                 {{b.input(0), b.output(0), rows, columns}}));
  return b;
}

//===----------------------------------------------------------------------===//
// The C API, with threads for processes
//===----------------------------------------------------------------------===//

namespace {
class Meeting {
public:
  explicit Meeting(size_t size) : barrier(size), seats(size, {this}) {}

  /// Runs `task` with each rank's job, and returns each one's error, or "".
  template <typename Task>
  std::vector<std::string> run(Task task) {
    std::vector<std::future<void>> results;
    for (size_t rank = 0; rank < seats.size(); ++rank)
      results.push_back(
          std::async(std::launch::async, task,
                     shardrt_job{sizeof(shardrt_job), rank, seats.size(),
                                 gather, &seats[rank]}));
    std::vector<std::string> errors(seats.size());
    for (size_t rank = 0; rank < seats.size(); ++rank) {
      try {
        results[rank].get();
      } catch (const shardrt::Error &error) {
        errors[rank] = error.what();
      }
    }
    return errors;
  }

private:
  struct Seat {
    Meeting *meeting;
    const void *offer = nullptr;
  };

  static const char *gather(void *context, const void *own, void *all,
                            size_t size) {
    auto &[meeting, offer] = *static_cast<Seat *>(context);
    offer = own;
    meeting->barrier.arrive_and_wait();
    for (size_t rank = 0; rank < meeting->seats.size(); ++rank)
      std::memcpy(static_cast<char *>(all) + rank * size,
                  meeting->seats[rank].offer, size);
    meeting->barrier.arrive_and_wait();
    return nullptr;
  }

  std::barrier<> barrier;
  std::vector<Seat> seats;
};
} // namespace

static shardrt::Instance join(const shardrt::Program &program,
                              const shardrt_job &job) {
  return shardrt::createInstance(program, {.job = &job});
}

TEST(Job, EveryProcessGetsWholeOutputsAndWeights) {
  shardrt::Program program = buildTransposer(2).load();
  auto task = [&](shardrt_job job) {
    shardrt::Instance instance = join(program, job);
    Floats input({3, 5}), output({3, 5}, kUnwritten);
    run(instance, {input}, {output});
    EXPECT_EQ(output.values, input.values);

    // The last rank has none of it.
    Floats weight({3}), copy({3}, kUnwritten);
    Tensors tensors = {weight, copy};
    shardrt::check(
        shardrt_instance_set_weight(instance.get(), "w", &tensors[0]));
    shardrt::check(
        shardrt_instance_get_weight(instance.get(), "w", &tensors[1]));
    EXPECT_EQ(copy.values, weight.values);

    uint64_t operations, bytes;
    auto readTraffic = [&](size_t rank) {
      shardrt::check(shardrt_instance_get_traffic(
          instance.get(), rank, SHARDRT_PERMUTE, &operations, &bytes));
    };
    readTraffic(job.rank);
    EXPECT_EQ(operations, 1u);
    EXPECT_ERROR(readTraffic(job.rank ^ 1), "is in another process");
  };
  EXPECT_THAT(Meeting(4).run(task), Each(""));
}

TEST(Instances, OnTheSameGpusTakeTurns) {
  shardrt::Program program = buildTransposer(2).load();
  auto task = [&](shardrt_job) {
    shardrt::Instance instance = shardrt::createInstance(program);
    for (int round = 0; round < 10; ++round) {
      Floats input({3, 5}), output({3, 5}, kUnwritten);
      run(instance, {input}, {output});
      EXPECT_EQ(output.values, input.values);
    }
  };
  EXPECT_THAT(Meeting(2).run(task), Each(""));
}

TEST(Job, AllProcessesNoticeOneWithAnotherProgram) {
  auto task = [](shardrt_job job) {
    ProgramBuilder b = buildTransposer(2);
    b.program.source = job.rank == 2 ? "other" : "";
    join(b.load(), job);
  };
  EXPECT_THAT(Meeting(4).run(task), Each(HasSubstr("loaded another program")));
}

TEST(Job, AllProcessesNoticeARepeatedRank) {
  shardrt::Program program = buildTransposer(1).load();
  auto task = [&](shardrt_job job) {
    job.rank = 0;
    join(program, job);
  };
  EXPECT_THAT(Meeting(2).run(task),
              Each(HasSubstr("has rank 0 in the place of rank 1")));
}

TEST(Job, NeedsATransportBetweenProcesses) {
  shardrt::Program program = ProgramBuilder({2}).load();
  EXPECT_THAT(Meeting(2).run([&](shardrt_job job) { join(program, job); }),
              Each(HasSubstr("'threads' cannot connect processes")));
}

TEST(Job, IsCheckedBeforeItIsJoined) {
  shardrt::Program program = buildTransposer(1).load();
  auto refuse = [](void *, const void *, void *, size_t) { return "no way"; };
  constexpr size_t kSize = sizeof(shardrt_job);
  EXPECT_ERROR(join(program, {0, 0, 2, refuse}), "struct_size of 'job'");
  EXPECT_ERROR(join(program, {kSize, 0, 2}), "'all_gather' is null");
  EXPECT_ERROR(join(program, {kSize, 2, 2, refuse}), "no rank 2 among 2");
  EXPECT_ERROR(join(program, {kSize, 0, 3, refuse}), "but the job has 3");
  EXPECT_ERROR(join(program, {kSize, 0, 2, refuse}), "processes: no way");
}

//===----------------------------------------------------------------------===//
// shard-run
//===----------------------------------------------------------------------===//

namespace {
class ShardRunJob : public testing::Test {
protected:
  ShardRunJob() {
    files.write("m.shard", buildTransposer(2).seal());
    writeSafetensors(files / "in", std::vector<NamedTensor>{{"arg0", input}});
  }

  /// Returns what the tool printed.
  std::string runTool(const std::string &environment, const std::string &name,
                      const std::string &flags, int exitCode) {
    std::string command = concat(
        "cd '", files / "", "' && env -u RANK -u WORLD_SIZE -u LOCAL_RANK ",
        environment, " '" SHARD_RUN "' m.shard --inputs in --outputs ", name,
        " --transport=nccl --rendezvous '", meeting / "", "' ", flags, " >",
        name, ".log 2>&1");
    int status = std::system(command.c_str());
    std::string log = readFile(files / (name + ".log"));
    EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == exitCode) << log;
    return log;
  }

  template <typename GetEnvironment>
  std::vector<std::string> runJob(GetEnvironment getEnvironment, int exitCode) {
    std::vector<std::future<std::string>> results;
    for (int rank = 0; rank < 4; ++rank)
      results.push_back(std::async(std::launch::async, [=, this] {
        return runTool(
            concat("WORLD_SIZE=4 RANK=", rank, " ", getEnvironment(rank)),
            concat("out", rank), "--timeout 60", exitCode);
      }));
    std::vector<std::string> logs;
    for (std::future<std::string> &result : results)
      logs.push_back(result.get());
    return logs;
  }

  void expectOutputsAndAnEmptyFolder() {
    for (int rank = 0; rank < 4; ++rank) {
      SafetensorsReader file(files / concat("out", rank));
      std::vector<float> values(15);
      file.read(*file.find("result0"), 0,
                std::as_writable_bytes(std::span(values)));
      EXPECT_EQ(values, input.values);
    }
    EXPECT_EQ(meeting.countFiles(), 0);
  }

  Floats input{{3, 5}};
  TemporaryDirectory files, meeting;
};
} // namespace

TEST_F(ShardRunJob, TakesItsGpuFromTheLocalRank) {
  runJob([](int rank) { return concat("LOCAL_RANK=", 3 - rank); }, 0);
  expectOutputsAndAnEmptyFolder();
}

TEST_F(ShardRunJob, SharesAGpuOnlyUnderDistinctHostIds) {
  EXPECT_THAT(runJob([](int) { return "LOCAL_RANK=0"; }, 1),
              Each(HasSubstr("are on the same GPU")));
  runJob([](int rank) { return concat("LOCAL_RANK=0 NCCL_HOSTID=", rank); }, 0);
  expectOutputsAndAnEmptyFolder();
}

TEST_F(ShardRunJob, GivesUpOnAProcessThatDoesNotCome) {
  EXPECT_THAT(
      runTool("WORLD_SIZE=4 RANK=0 LOCAL_RANK=0", "out", "--timeout=1", 1),
      HasSubstr("rank 1 did not come to"));
  EXPECT_EQ(meeting.countFiles(), 0);
}

TEST_F(ShardRunJob, ExplainsABadSetUp) {
  std::string good = "WORLD_SIZE=4 RANK=0 LOCAL_RANK=0";
  auto runBadly = [&](const std::string &environment) {
    return runTool(environment, "out", "", 1);
  };
  EXPECT_THAT(runBadly(""), HasSubstr("needs RANK in the environment"));
  EXPECT_THAT(runBadly(good + " RANK=1x"), HasSubstr("but is '1x'"));
  EXPECT_THAT(runBadly(good + " RANK=4"), HasSubstr("WORLD_SIZE is only 4"));
  EXPECT_THAT(runBadly(good + " WORLD_SIZE=2"), HasSubstr("the job has 2"));
  EXPECT_THAT(runTool(good, "out", "--timeout=0", 2), HasSubstr("seconds"));
  EXPECT_THAT(runTool(good, "out", "--check", 2), HasSubstr("in one process"));
  meeting.write("round-1-from-0-to-2", std::string("stale"));
  EXPECT_THAT(runBadly(good), HasSubstr("is left from another job"));
}
