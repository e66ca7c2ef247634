//===- Transport.cpp - How ranks communicate ------------------------------===//

#include "Transport.h"

#include "Error.h"
#include "Threads/ThreadTransport.h"

namespace shardc::runtime {

std::span<const std::string_view> getTransportNames() {
  static constexpr std::string_view kNames[] = {"threads"};
  return kNames;
}

std::string_view getDefaultTransport(std::string_view target) {
  return target == "cuda" ? "nccl" : "threads";
}

std::unique_ptr<Transport> createTransport(std::string_view name,
                                           const TransportOptions &options) {
  if (name == "threads")
    return createThreadTransport(options.numRanks);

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
