//===- HttpServer.h - Takes requests, and streams tokens --------*- C++ -*-===//

#ifndef SHARDC_EXAMPLES_SERVER_HTTPSERVER_H
#define SHARDC_EXAMPLES_SERVER_HTTPSERVER_H

#include "Scheduler.h"

#include <thread>

#include <httplib.h>

namespace example {

/// Serves POST /generate on threads of its own, for as long as it lives.
class HttpServer {
public:
  /// Port 0 means any that is free.
  HttpServer(Scheduler &scheduler, const Limits &limits,
             const std::string &host, int port);
  /// The scheduler must have stopped. This lets each stream send its last line.
  ~HttpServer();

  int getPort() const { return port; }

private:
  void bind(const std::string &host);
  void generate(const httplib::Request &request, httplib::Response &response,
                const httplib::ContentReader &reader);
  void stream(std::shared_ptr<Generation> generation,
              httplib::Response &response);

  Scheduler &scheduler;
  const Limits &limits;
  int port;
  int listeningSocket = -1;
  httplib::Server server;
  std::atomic<int> numStreams = 0;
  std::thread listener;
};

} // namespace example

#endif // SHARDC_EXAMPLES_SERVER_HTTPSERVER_H
