//===- Transport.cpp - How ranks communicate ------------------------------===//

#include "Transport.h"

#include "Error.h"
#include "NCCL/NcclTransport.h"
#include "Network/NetworkTransport.h"
#include "Threads/ThreadTransport.h"
#include "UCC/UccNetwork.h"
#include "shardc/Runtime/JobLibraries.h"

#include <algorithm>

namespace shardc::runtime {

std::string describeRanks(std::span<const int> ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (const int &rank : ranks)
    text += concat(&rank == ranks.data() ? "" : ", ", rank);
  return text;
}

std::string describeCollective(std::string_view location,
                               shardrt_collective_kind kind, int64_t bytes,
                               std::span<const int> members) {
  return concat(location, location.empty() ? "" : ": ", "the ", getName(kind),
                " of ", bytes, " bytes among ", describeRanks(members));
}

std::span<const std::string_view> getTransportNames() {
  static constexpr std::string_view kNames[] = {
      "threads",
#ifdef SHARDC_MPI
      "mpi",
#endif
#ifdef SHARDC_UCC
      "ucc",
#endif
#ifdef SHARDRT_CUDA
      "nccl",
#endif
  };
  return kNames;
}

void checkIsInBuild(std::string_view name) {
  if (std::ranges::count(getTransportNames(), name))
    return;
  std::string available;
  for (std::string_view known : getTransportNames())
    available += concat(available.empty() ? "'" : ", '", known, "'");
  if (name == "mpi" || name == "ucc" || name == "nccl")
    fail(SHARDRT_ERROR_UNSUPPORTED, "the transport '", name,
         "' is not in this build, which has ", available);
  failArgument("there is no transport '", name, "'; this build has ",
               available);
}

std::unique_ptr<Transport> createTransport(std::string_view name,
                                           const TransportOptions &options) {
  bool isBetweenGpus = !options.gpus.empty() && options.numRanks > 1;
  if (name.empty())
    name = isBetweenGpus ? "nccl" : "threads";
  checkIsInBuild(name);

#ifdef SHARDRT_CUDA
  if (name == "nccl") {
    if (options.gpus.empty())
      failArgument("the transport 'nccl' connects GPUs, and the program is for "
                   "the CPU");
    return createNcclTransport(options);
  }
#endif
  if (isBetweenGpus)
    failArgument("the transport '", name, "' cannot connect GPUs; use 'nccl'");
  if (!options.bootstrap || options.numRanks == 1)
    return createThreadTransport(options.numRanks);

#ifdef SHARDC_UCC
  if (name == "ucc")
    return createNetworkTransport(
        createUccNetwork(*options.bootstrap, options.timeout), options);
#endif
  if (name == "threads")
    failArgument("the transport 'threads' cannot connect processes");
  if (!options.bootstrap->mpi)
    failArgument("the transport 'mpi' needs a job from mpirun or an mpi_comm; "
                 "for any other, use 'ucc'");
  return createNetworkTransport(options.bootstrap->mpi, options);
}

} // namespace shardc::runtime
