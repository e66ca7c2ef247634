//===- Job.cpp - An instance that is one process of several ---------------===//

#include "Job.h"

#include "Error.h"

namespace shardc::runtime {

namespace {
struct Introduction {
  uint64_t rank;
  Program::Fingerprint program;
};
} // namespace

Bootstrap joinJob(const shardrt_job &job, const Program &program) {
  if (job.rank >= job.num_ranks)
    failArgument("there is no rank ", job.rank, " among ", job.num_ranks);
  auto allGather = [job](const void *own, void *all, size_t bytes) {
    if (const char *problem = job.all_gather(job.context, own, all, bytes))
      fail(SHARDRT_ERROR_ABORTED, "cannot meet the other processes: ", problem);
  };
  if (job.num_ranks != size_t(program.getNumRanks()))
    failArgument("the program has ", program.getNumRanks(),
                 " ranks, but the job has ", job.num_ranks);

  // A transport need not notice such a mistake, and may compute junk.
  Introduction own = {job.rank, program.getFingerprint()};
  std::vector<Introduction> all(job.num_ranks);
  allGather(&own, all.data(), sizeof(own));
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].rank != rank)
      failArgument("the job's all_gather has rank ", all[rank].rank,
                   " in the place of rank ", rank);
    if (all[rank].program != own.program)
      failArgument("rank ", rank, " has loaded another program than rank ",
                   job.rank);
  }
  return {int(job.rank), allGather};
}

} // namespace shardc::runtime
