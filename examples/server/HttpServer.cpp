//===- HttpServer.cpp - Takes requests, and streams tokens ----------------===//

#include "HttpServer.h"

#include "Messages.h"

namespace example {

static constexpr size_t kMaxBodyBytes = 4 << 20;
/// Beyond one for each row of the cache. An open connection takes a thread.
static constexpr size_t kSpareThreads = 32;

static void refuse(httplib::Response &response, int status,
                   const std::string &message) {
  response.status = status;
  response.set_content(formatError(message), "application/json");
}

HttpServer::HttpServer(Scheduler &scheduler, const Limits &limits,
                       const std::string &host, int port)
    : scheduler(scheduler), limits(limits), port(port) {
  server.new_task_queue = [&limits] {
    return new httplib::ThreadPool(limits.maxBatch + kSpareThreads);
  };
  server.set_tcp_nodelay(true);
  // Shutting down waits this long for a connection that is idle.
  server.set_keep_alive_timeout(/*sec=*/1);
  server.Post("/generate", httplib::Server::HandlerWithContentReader(
                               std::bind_front(&HttpServer::generate, this)));
  bind(host);
  listener = std::thread([this] { server.listen_after_bind(); });
  // Until then, `stop` would do nothing.
  while (!server.is_running())
    std::this_thread::yield();
}

HttpServer::~HttpServer() {
  while (int count = numStreams)
    numStreams.wait(count);
  server.stop();
  listener.join();
}

void HttpServer::bind(const std::string &host) {
  // The library's own option would let a second server share the port.
  server.set_socket_options([this](int socket) {
    int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    listeningSocket = socket;
  });
  std::string address = host + ":" + std::to_string(port);
  if (port == 0)
    port = server.bind_to_any_port(host);
  else if (!server.bind_to_port(host, port))
    port = -1;
  // The library leaves room for only five clients that connect at once.
  if (port < 0 || listen(listeningSocket, SOMAXCONN) != 0)
    throw std::runtime_error("cannot listen on " + address);
}

void HttpServer::generate(const httplib::Request &request,
                          httplib::Response &response,
                          const httplib::ContentReader &reader) {
  if (request.is_multipart_form_data())
    return refuse(response, 400, "the body must be a JSON object");
  std::string body;
  size_t size = 0;
  // Reading all of it keeps the connection fit for the next request.
  bool isComplete = reader([&](const char *data, size_t count) {
    if ((size += count) <= kMaxBodyBytes)
      body.append(data, count);
    return true;
  });
  if (size > kMaxBodyBytes)
    return refuse(response, 413, "the body is too large");
  if (!isComplete)
    return refuse(response, 400, "the body is incomplete");

  try {
    stream(std::make_shared<Generation>(parseRequest(body, limits)), response);
  } catch (const std::invalid_argument &error) {
    refuse(response, 400, error.what());
  }
}

void HttpServer::stream(std::shared_ptr<Generation> generation,
                        httplib::Response &response) {
  ++numStreams;
  auto close = [this, generation](bool) {
    generation->isAbandoned = true;
    --numStreams;
    numStreams.notify_all();
  };
  if (!scheduler.submit(generation)) {
    close(false);
    return refuse(response, 503, "the server is shutting down");
  }
  auto send = [generation](size_t, httplib::DataSink &sink) {
    Generation::News news = generation->awaitNews();
    std::string lines = formatNews(news);
    if (!sink.write(lines.data(), lines.size()))
      return false;
    if (news.ending)
      sink.done();
    return true;
  };
  response.set_chunked_content_provider("application/x-ndjson", send, close);
}

} // namespace example
