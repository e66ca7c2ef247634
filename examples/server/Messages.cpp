//===- Messages.cpp - Requests and replies as JSON ------------------------===//

#include "Messages.h"

#include <nlohmann/json.hpp>

using nlohmann::json;

namespace example {

static constexpr int64_t kDefaultMaxTokens = 16;

static const std::map<std::string, double shardgen_request::*> kNumbers = {
    {"temperature", &shardgen_request::temperature},
    {"top_p", &shardgen_request::top_p},
    {"min_p", &shardgen_request::min_p},
    {"repetition_penalty", &shardgen_request::repetition_penalty},
    {"presence_penalty", &shardgen_request::presence_penalty},
    {"frequency_penalty", &shardgen_request::frequency_penalty}};

/// Stops at the first value that is nested too deeply, before it is stored.
static json parseObject(const std::string &body) {
  auto checkNesting = [](int depth, json::parse_event_t event, json &) {
    if ((event == json::parse_event_t::object_start && depth > 0) ||
        (event == json::parse_event_t::array_start && depth != 1))
      throw std::invalid_argument(
          "the body must be a JSON object of numbers and lists of numbers");
    return true;
  };
  json fields = json::parse(body, checkNesting, /*allow_exceptions=*/false);
  if (!fields.is_object())
    throw std::invalid_argument("the body must be a JSON object");
  return fields;
}

static int64_t readInteger(const json &value, const std::string &what,
                           int64_t max = INT64_MAX, int64_t min = 0) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() < uint64_t(min) ||
      value.get<uint64_t>() > uint64_t(max))
    throw std::invalid_argument(what + " must be an integer from " +
                                std::to_string(min) + " to " +
                                std::to_string(max));
  return value;
}

static std::vector<int64_t> readPrompt(const json &list, int64_t vocabSize) {
  if (!list.is_array())
    throw std::invalid_argument("'tokens' must be a list of token ids");
  std::vector<int64_t> prompt;
  for (const json &token : list)
    prompt.push_back(readInteger(
        token, "tokens[" + std::to_string(prompt.size()) + "]", vocabSize - 1));
  return prompt;
}

static double readNumber(const json &value, const std::string &name) {
  if (!value.is_number())
    throw std::invalid_argument("'" + name + "' must be a number");
  // To the scheduler, a zero in these means that they were left out.
  if (value == 0 && (name == "top_p" || name == "repetition_penalty"))
    throw std::invalid_argument("'" + name + "' must be above 0");
  return value;
}

Request parseRequest(const std::string &body, const shardgen_info &info) {
  json fields = parseObject(body);
  Request request;
  shardgen_request &settings = request.settings;
  int64_t maxTokens = kDefaultMaxTokens;
  for (const auto &[name, value] : fields.items()) {
    if (name == "tokens")
      request.prompt = readPrompt(value, info.vocab_size);
    else if (name == "max_tokens")
      maxTokens = readInteger(value, "'max_tokens'", INT64_MAX, /*min=*/1);
    else if (name == "seed")
      settings.seed = readInteger(value, "'seed'");
    else if (name == "top_k")
      settings.top_k = readInteger(value, "'top_k'");
    else if (auto number = kNumbers.find(name); number != kNumbers.end())
      settings.*number->second = readNumber(value, name);
    else
      throw std::invalid_argument("there is no field '" + name + "'");
  }
  // An answer also ends where the model's length does.
  settings.max_new_tokens = std::min(maxTokens, int64_t(info.max_length) + 1 -
                                                    std::ssize(request.prompt));
  return request;
}

static std::string formatLine(const json &object) {
  return object.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false,
                     json::error_handler_t::replace) +
         "\n";
}

std::string formatUpdate(const shardgen_update &update) {
  std::string lines;
  for (size_t i = 0; i < update.num_tokens; ++i)
    lines += formatLine({{"token", update.tokens[i]}});
  switch (update.finish_reason) {
  case SHARDGEN_FINISH_STOP:
    return lines + formatLine({{"finish", "eos"}});
  case SHARDGEN_FINISH_LENGTH:
    return lines + formatLine({{"finish", "length"}});
  case SHARDGEN_FINISH_CANCELLED:
    return lines + formatError("the server is shutting down");
  case SHARDGEN_FINISH_ERROR:
    return lines + formatError(update.error);
  default:
    return lines;
  }
}

std::string formatStatistics(const shardgen_statistics &statistics) {
  return formatLine({{"running", statistics.running},
                     {"waiting", statistics.waiting},
                     {"finished", statistics.finished},
                     {"generated_tokens", statistics.generated_tokens},
                     {"computed_tokens", statistics.computed_tokens},
                     {"reused_tokens", statistics.reused_tokens},
                     {"preemptions", statistics.preemptions},
                     {"pages", statistics.pages},
                     {"free_pages", statistics.free_pages}});
}

std::string formatError(const std::string &message) {
  return formatLine({{"error", message}});
}

} // namespace example
