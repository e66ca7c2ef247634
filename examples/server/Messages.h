//===- Messages.h - Requests and replies as JSON ----------------*- C++ -*-===//

#ifndef SHARDC_EXAMPLES_SERVER_MESSAGES_H
#define SHARDC_EXAMPLES_SERVER_MESSAGES_H

#include "Generation.h"

namespace example {

/// Throws `std::invalid_argument` unless the model can serve `body`.
Generation::Request parseRequest(const std::string &body, const Limits &limits);

/// A line for each token, and one for the ending.
std::string formatNews(const Generation::News &news);

std::string formatError(const std::string &message);

} // namespace example

#endif // SHARDC_EXAMPLES_SERVER_MESSAGES_H
