//===- Transport.cpp - How ranks communicate ------------------------------===//

#include "Transport.h"

#include "Error.h"
#include "NCCL/NcclTransport.h"
#include "Threads/ThreadTransport.h"

namespace shardc::runtime {

const char *getName(shardrt_collective_kind kind) {
  static constexpr const char *kNames[] = {"all_gather",     "all_reduce",
                                           "reduce_scatter", "all_to_all",
                                           "permute",        "broadcast"};
  return size_t(kind) < std::size(kNames) ? kNames[kind] : nullptr;
}

std::span<const std::string_view> getTransportNames() {
  static constexpr std::string_view kNames[] = {
      "threads",
#ifdef SHARDRT_CUDA
      "nccl",
#endif
  };
  return kNames;
}

std::unique_ptr<Transport> createTransport(std::string_view name,
                                           const TransportOptions &options) {
  bool isBetweenGpus = !options.gpus.empty() && options.numRanks > 1;
  if (name.empty())
    name = isBetweenGpus ? "nccl" : "threads";

  if (name == "threads") {
    if (isBetweenGpus)
      failArgument("the transport 'threads' cannot connect GPUs; use 'nccl'");
    if (options.bootstrap && options.numRanks > 1)
      failArgument("the transport 'threads' cannot connect processes");
    return createThreadTransport(options.numRanks);
  }
#ifdef SHARDRT_CUDA
  if (name == "nccl") {
    if (options.gpus.empty())
      failArgument("the transport 'nccl' connects GPUs, and the program is for "
                   "the CPU");
    return createNcclTransport(options);
  }
#endif

  std::string available;
  for (std::string_view known : getTransportNames())
    available += concat(available.empty() ? "'" : ", '", known, "'");
  if (name == "mpi" || name == "ucc" || name == "nccl")
    fail(SHARDRT_ERROR_UNSUPPORTED, "the transport '", name,
         "' is not in this build, which has ", available);
  failArgument("there is no transport '", name, "'; this build has ",
               available);
}

} // namespace shardc::runtime
