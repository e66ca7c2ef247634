//===- HttpServer.cpp - Takes requests, and streams tokens ----------------===//

#include "HttpServer.h"

#include "Answer.h"

#include <thread>

#include <netdb.h>

using namespace std::chrono_literals;

namespace example {

static constexpr std::string_view kGenerate = "POST /generate";
/// A connection's buffer, which the request line and the headers must fit in.
static constexpr size_t kMaxHeaderBytes = 32 << 10;
/// A body may have this much, and more for each token of the longest prompt.
static constexpr size_t kBodyBytes = 64 << 10, kBodyBytesPerToken = 32;
/// Many clients read the answer only once they have sent everything. So this
/// much more is read and dropped, before the connection is closed instead.
static constexpr size_t kMaxDroppedBytes = 8 << 20;
static constexpr size_t kStackBytes = 512 << 10;

static int getSocket(MHD_Connection *connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)
      ->connect_fd;
}

static MHD_Result send(MHD_Connection *connection, unsigned status,
                       const char *type, MHD_Response *response) {
  if (!response)
    return MHD_NO;
  MHD_add_response_header(response, "Content-Type", type);
  MHD_Result result = MHD_queue_response(connection, status, response);
  MHD_destroy_response(response);
  return result;
}

static MHD_Result sendJson(MHD_Connection *connection, unsigned status,
                           std::string text) {
  return send(connection, status, "application/json",
              MHD_create_response_from_buffer(text.size(), text.data(),
                                              MHD_RESPMEM_MUST_COPY));
}

static MHD_Result refuse(MHD_Connection *connection, unsigned status,
                         const std::string &message) {
  return sendJson(connection, status, formatError(message));
}

HttpServer::HttpServer(const Model &model, Connections &connections,
                       const std::string &host, uint16_t port)
    : model(model), connections(connections),
      maxBodyBytes(kBodyBytes +
                   kBodyBytesPerToken * model.getInfo().max_prompt) {
  std::runtime_error failure("cannot listen on " + host + ":" +
                             std::to_string(port));
  addrinfo hints = {}, *address;
  hints.ai_socktype = SOCK_STREAM;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &address))
    throw failure;
  unsigned flags = MHD_USE_THREAD_PER_CONNECTION |
                   MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                   (address->ai_family == AF_INET6 ? MHD_USE_IPv6 : 0);
  // `Connections` keeps their number. This leaves room for those that close.
  unsigned limit = Connections::kMaxOpen * 3 / 2;
  // clang-format off
  daemon = MHD_start_daemon(
      flags, port, nullptr, nullptr, &onRequest, this,
      MHD_OPTION_SOCK_ADDR, address->ai_addr,
      MHD_OPTION_NOTIFY_CONNECTION, &onConnection, this,
      MHD_OPTION_NOTIFY_COMPLETED, &onCompleted, this,
      MHD_OPTION_CONNECTION_LIMIT, limit,
      MHD_OPTION_CONNECTION_MEMORY_LIMIT, kMaxHeaderBytes,
      MHD_OPTION_THREAD_STACK_SIZE, kStackBytes,
      MHD_OPTION_END);
  // clang-format on
  freeaddrinfo(address);
  if (!daemon)
    throw failure;
}

HttpServer::~HttpServer() {
  shardgen_stop(model.scheduler.get());
  auto deadline = std::chrono::steady_clock::now() + 1s;
  while (numExchanges > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(10ms);
  MHD_stop_daemon(daemon);
}

int HttpServer::getPort() const {
  return MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_BIND_PORT)->port;
}

void HttpServer::onConnection(void *server, MHD_Connection *connection, void **,
                              MHD_ConnectionNotificationCode code) {
  Connections &connections = static_cast<HttpServer *>(server)->connections;
  if (code == MHD_CONNECTION_NOTIFY_STARTED)
    connections.add(getSocket(connection));
  else
    connections.remove(getSocket(connection));
}

/// Called after the headers, for each part of the body, and after that.
MHD_Result HttpServer::onRequest(void *server, MHD_Connection *connection,
                                 const char *path, const char *method,
                                 const char *, const char *part, size_t *size,
                                 void **exchange) try {
  HttpServer &self = *static_cast<HttpServer *>(server);
  if (!*exchange) {
    *exchange = new Exchange;
    ++self.numExchanges;
    const char *length = MHD_lookup_connection_value(
        connection, MHD_HEADER_KIND, "Content-Length");
    if (length && std::strtoull(length, nullptr, 10) >
                      self.maxBodyBytes + kMaxDroppedBytes)
      return refuse(connection, 413, "the body is too large");
    return MHD_YES;
  }
  std::string route = std::string(method) + " " + path;
  Exchange &current = *static_cast<Exchange *>(*exchange);
  if (*size == 0)
    return self.respond(connection, route, current);
  return self.receive(route, {part, std::exchange(*size, 0)}, current);
} catch (const std::exception &) {
  return MHD_NO;
}

void HttpServer::onCompleted(void *server, MHD_Connection *connection,
                             void **exchange, MHD_RequestTerminationCode) {
  HttpServer &self = *static_cast<HttpServer *>(server);
  if (*exchange) {
    delete static_cast<Exchange *>(std::exchange(*exchange, nullptr));
    --self.numExchanges;
  }
  self.connections.startClock(getSocket(connection));
}

MHD_Result HttpServer::receive(std::string_view route, std::string_view part,
                               Exchange &exchange) const {
  exchange.size += part.size();
  if (route == kGenerate && exchange.size <= maxBodyBytes)
    exchange.body += part;
  return exchange.size <= maxBodyBytes + kMaxDroppedBytes ? MHD_YES : MHD_NO;
}

MHD_Result HttpServer::respond(MHD_Connection *connection,
                               std::string_view route, Exchange &exchange) {
  if (exchange.size > maxBodyBytes)
    return refuse(connection, 413, "the body is too large");
  if (route == kGenerate)
    return generate(connection, std::exchange(exchange.body, {}));
  if (route != "GET /statistics")
    return refuse(connection, 404,
                  "there are only POST /generate and GET /statistics");
  shardgen_statistics statistics = {};
  statistics.struct_size = sizeof(statistics);
  shardrt::check(shardgen_get_statistics(model.scheduler.get(), &statistics));
  return sendJson(connection, 200, formatStatistics(statistics));
}

static ssize_t readAnswer(void *answer, uint64_t, char *buffer,
                          size_t size) try {
  size_t count = static_cast<Answer *>(answer)->read({buffer, size});
  return count > 0 ? ssize_t(count) : MHD_CONTENT_READER_END_OF_STREAM;
} catch (const std::exception &) {
  return MHD_CONTENT_READER_END_WITH_ERROR;
}

MHD_Result HttpServer::generate(MHD_Connection *connection,
                                const std::string &body) {
  std::unique_ptr<Answer> answer;
  try {
    answer =
        std::make_unique<Answer>(model, parseRequest(body, model.getInfo()),
                                 connections, getSocket(connection));
  } catch (const std::invalid_argument &error) {
    return refuse(connection, 400, error.what());
  } catch (const shardrt::Error &error) {
    bool isInvalid = error.getCode() == SHARDRT_ERROR_INVALID_ARGUMENT;
    return refuse(connection, isInvalid ? 400 : 503, error.what());
  }
  MHD_Response *response = MHD_create_response_from_callback(
      MHD_SIZE_UNKNOWN, /*block_size=*/4096, readAnswer, answer.get(),
      [](void *owned) { delete static_cast<Answer *>(owned); });
  if (response)
    std::ignore = answer.release();
  return send(connection, 200, "application/x-ndjson", response);
}

} // namespace example
