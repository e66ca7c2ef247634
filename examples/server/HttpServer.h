//===- HttpServer.h - Takes requests, and streams tokens --------*- C++ -*-===//

#ifndef SHARDC_EXAMPLES_SERVER_HTTPSERVER_H
#define SHARDC_EXAMPLES_SERVER_HTTPSERVER_H

#include "Connections.h"
#include "Model.h"

#include <atomic>

#include <microhttpd.h>

namespace example {

/// Serves POST /generate and GET /statistics for as long as it lives, with a
/// thread for each connection. libmicrohttpd hands over a body in parts, so the
/// limits here hold for every path, method and transfer encoding.
class HttpServer {
public:
  /// Port 0 means any that is free.
  HttpServer(const Model &model, Connections &connections,
             const std::string &host, uint16_t port);
  /// Stops the scheduler, and lets each stream send its last line.
  ~HttpServer();

  int getPort() const;

private:
  /// One request, from its headers to the end of its answer.
  struct Exchange {
    /// Of the whole body so far, which is kept only if it is of use.
    size_t size = 0;
    std::string body;
  };

  MHD_Result receive(std::string_view route, std::string_view part,
                     Exchange &exchange) const;
  MHD_Result respond(MHD_Connection *connection, std::string_view route,
                     Exchange &exchange);
  MHD_Result generate(MHD_Connection *connection, const std::string &body);

  // libmicrohttpd's callbacks.
  static void onConnection(void *server, MHD_Connection *connection,
                           void **context, MHD_ConnectionNotificationCode code);
  static MHD_Result onRequest(void *server, MHD_Connection *connection,
                              const char *path, const char *method,
                              const char *version, const char *part,
                              size_t *size, void **exchange);
  static void onCompleted(void *server, MHD_Connection *connection,
                          void **exchange, MHD_RequestTerminationCode code);

  const Model &model;
  Connections &connections;
  const size_t maxBodyBytes;
  std::atomic<int> numExchanges = 0;
  MHD_Daemon *daemon;
};

} // namespace example

#endif // SHARDC_EXAMPLES_SERVER_HTTPSERVER_H
