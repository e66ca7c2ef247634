//===- server.cpp - Serves a language model over HTTP ---------------------===//

#include "HttpServer.h"

#include <charconv>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <optional>
#include <thread>

#include <getopt.h>
#include <unistd.h>

using namespace example;

static const char *const kUsage = R"(usage: server PROGRAM.shard [options]

Serves a program from shardc.compile_language_model. POST /generate takes
{"tokens": [1, 2, 3], "max_tokens": 16, "temperature": 0, "seed": 0}, and
answers with a line of JSON for each token. SIGINT or SIGTERM ends the server.

  --weights PATH            a checkpoint; default: PROGRAM.safetensors
  --host ADDRESS            default: 127.0.0.1; there is no authentication
  --port NUMBER             default: 8080; 0 means any that is free
  --transport NAME          mpi, ucc or nccl, under mpirun or torchrun
  --timeout SECONDS         how long a rank waits for another; default: 600
  --client-timeout SECONDS  how long a client may take to send a request, or to
                            take a part of the answer; default: 10
  --answer-timeout SECONDS  how long a whole answer may take; default: 600
)";

/// How long a signal leaves for shutting down, in case the ranks are stuck.
static constexpr unsigned kGraceSeconds = 30;

/// Well below the number of connections, so that a full queue can still say so.
static constexpr size_t kMaxWaiting = Connections::kMaxOpen / 2;

static std::atomic<bool> shouldStop = false;

namespace {
struct Options {
  std::string program, weights, host = "127.0.0.1";
  const char *transport = nullptr;
  uint16_t port = 8080;
  uint32_t timeoutSeconds = 0;
  uint16_t clientTimeoutSeconds = 10, answerTimeoutSeconds = 600;
};
} // namespace

template <typename Integer>
static bool parseNumber(std::string_view text, Integer &value) {
  auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end();
}

static std::optional<Options> parseOptions(int argc, char **argv) {
  static constexpr option kFlags[] = {
      {"weights", required_argument, nullptr, 'w'},
      {"host", required_argument, nullptr, 'h'},
      {"port", required_argument, nullptr, 'p'},
      {"transport", required_argument, nullptr, 't'},
      {"timeout", required_argument, nullptr, 's'},
      {"client-timeout", required_argument, nullptr, 'c'},
      {"answer-timeout", required_argument, nullptr, 'a'},
      {}};
  Options options;
  for (int flag; (flag = getopt_long(argc, argv, "", kFlags, nullptr)) != -1;) {
    bool isValid = true;
    if (flag == 'w')
      options.weights = optarg;
    else if (flag == 'h' && *optarg)
      options.host = optarg;
    else if (flag == 't')
      options.transport = optarg;
    else if (flag == 'p')
      isValid = parseNumber(optarg, options.port);
    else if (flag == 'a')
      isValid = parseNumber(optarg, options.answerTimeoutSeconds) &&
                options.answerTimeoutSeconds > 0;
    else if (flag == 'c')
      isValid = parseNumber(optarg, options.clientTimeoutSeconds) &&
                options.clientTimeoutSeconds > 0;
    else
      isValid = flag == 's' && parseNumber(optarg, options.timeoutSeconds);
    if (!isValid)
      return std::nullopt;
  }
  if (optind != argc - 1)
    return std::nullopt;
  options.program = argv[optind];
  if (options.weights.empty())
    options.weights = std::filesystem::path(options.program)
                          .replace_extension(".safetensors");
  return options;
}

static void serve(const Options &options) {
  shardrt_keep_to_loopback();
  shardrt_instance_options launch = {};
  launch.transport = options.transport;
  launch.timeout_ms = uint64_t(options.timeoutSeconds) * 1000;
  Model model(options.program, options.weights, launch, kMaxWaiting);

  // A launcher signals every rank, but the followers wait to be dismissed.
  for (int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int) {
      if (!shouldStop.exchange(true))
        alarm(kGraceSeconds);
    });
  }
  if (model.getInfo().is_follower)
    return shardrt::check(shardgen_follow(model.scheduler.get()));

  Connections connections{std::chrono::seconds(options.clientTimeoutSeconds),
                          std::chrono::seconds(options.answerTimeoutSeconds)};
  HttpServer server(model, connections, options.host, options.port);
  std::cout << "process " << getpid() << " is listening on http://"
            << options.host << ":" << server.getPort() << std::endl;
  while (!shouldStop) {
    shardrt::check(shardgen_check(model.scheduler.get()));
    connections.dropOverdue();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

int main(int argc, char **argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--help") {
    std::cout << kUsage;
    return 0;
  }
  std::optional<Options> options = parseOptions(argc, argv);
  if (!options) {
    std::cerr << kUsage;
    return 2;
  }
  try {
    serve(*options);
    return 0;
  } catch (const std::exception &error) {
    std::cerr << "server: error: " << error.what() << "\n";
    return 1;
  }
}
