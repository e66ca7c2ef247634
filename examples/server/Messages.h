//===- Messages.h - Requests and replies as JSON ----------------*- C++ -*-===//

#ifndef SHARDC_EXAMPLES_SERVER_MESSAGES_H
#define SHARDC_EXAMPLES_SERVER_MESSAGES_H

#include "shardrt/shardgen.h"

#include <string>
#include <vector>

namespace example {

struct Request {
  std::vector<int64_t> prompt;
  /// All but the pointers to tokens.
  shardgen_request settings = {};
};

/// Throws `std::invalid_argument` if a field has the wrong name or type. The
/// scheduler checks the values.
Request parseRequest(const std::string &body, const shardgen_info &info);

/// A line for each token, and one for the finish reason.
std::string formatUpdate(const shardgen_update &update);

std::string formatStatistics(const shardgen_statistics &statistics);

std::string formatError(const std::string &message);

} // namespace example

#endif // SHARDC_EXAMPLES_SERVER_MESSAGES_H
