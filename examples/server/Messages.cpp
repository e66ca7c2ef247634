//===- Messages.cpp - Requests and replies as JSON ------------------------===//

#include "Messages.h"

#include <cfloat>

#include <nlohmann/json.hpp>

using nlohmann::json;

namespace example {

static constexpr int64_t kDefaultMaxTokens = 16;

static int64_t readInteger(const json &value, const std::string &what,
                           int64_t max, int64_t min = 0) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() < uint64_t(min) ||
      value.get<uint64_t>() > uint64_t(max))
    throw std::invalid_argument(what + " must be an integer from " +
                                std::to_string(min) + " to " +
                                std::to_string(max));
  return value;
}

static std::vector<int64_t> readPrompt(const json &list, const Limits &limits) {
  if (!list.is_array())
    throw std::invalid_argument("'tokens' must be a list of token ids");
  if (list.size() > size_t(limits.maxPrompt))
    throw std::invalid_argument(
        "the prompt has " + std::to_string(list.size()) +
        " tokens, but the limit is " + std::to_string(limits.maxPrompt));
  std::vector<int64_t> prompt;
  for (const json &token : list)
    prompt.push_back(
        readInteger(token, "tokens[" + std::to_string(prompt.size()) + "]",
                    limits.vocabularySize - 1));
  return prompt;
}

static float readTemperature(const json &value) {
  if (!value.is_number() || value.get<double>() < 0 ||
      value.get<double>() > FLT_MAX)
    throw std::invalid_argument("'temperature' must be a number from 0 up");
  return value;
}

Generation::Request parseRequest(const std::string &body,
                                 const Limits &limits) {
  json fields = json::parse(body, /*cb=*/nullptr, /*allow_exceptions=*/false);
  if (!fields.is_object())
    throw std::invalid_argument("the body must be a JSON object");

  Generation::Request request = {{}, kDefaultMaxTokens, {}};
  for (const auto &[name, value] : fields.items()) {
    if (name == "tokens")
      request.prompt = readPrompt(value, limits);
    else if (name == "max_tokens")
      request.maxTokens =
          readInteger(value, "'max_tokens'", INT64_MAX, /*min=*/1);
    else if (name == "temperature")
      request.sampling.temperature = readTemperature(value);
    else if (name == "seed")
      request.sampling.seed = readInteger(value, "'seed'", INT64_MAX);
    else
      throw std::invalid_argument("there is no field '" + name + "'");
  }
  if (request.prompt.empty())
    throw std::invalid_argument("'tokens' must have at least one token");
  return request;
}

static std::string formatLine(const char *name, const json &value) {
  return json{{name, value}}.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false,
                                  json::error_handler_t::replace) +
         "\n";
}

std::string formatNews(const Generation::News &news) {
  std::string lines;
  for (int64_t token : news.tokens)
    lines += formatLine("token", token);
  if (news.ending)
    lines += formatLine(news.ending->isError ? "error" : "finish",
                        news.ending->reason);
  return lines;
}

std::string formatError(const std::string &message) {
  return formatLine("error", message);
}

} // namespace example
