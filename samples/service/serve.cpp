// Serves a model over HTTP, and swaps in a new artifact without dropping a request.
//
//   POST /predict   {"features": [[...], ...]} gives {"probabilities": [[...], ...]}
//   POST /reload    loads MODEL again, and keeps the old one if that fails
//
// docs/tutorial.md builds it, and docs/serving.md says how to use it.
#include <httplib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <csignal>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "live_model.h"
#include "tensor_json.h"

namespace {

constexpr size_t kMostRequestBytes = size_t{16} << 20;
constexpr size_t kMostValues = size_t{1} << 21;
constexpr int kDeepestNesting = 40;
/// Each has a thread for as long as it is open, even while it is idle. Further ones wait.
constexpr size_t kMostConnections = 128;

/// Each call has a session of its own, so that no state passes from one client to another.
Json call(const aotc::CompiledArtifact& model, const std::vector<aotc::Tensor>& inputs) {
  const aotc::Outputs outputs = model.session().run(inputs);
  Json answer = Json::object();
  for (const aotc::Port& port : model.outputs()) answer[port.name] = toJson(outputs[port.name]);
  return answer;
}

/// Finds an artifact that loads but cannot run, and takes the cost of the first call. If ones are
/// no valid input to your model, use a real request here.
void callOnOnes(const aotc::CompiledArtifact& model) {
  std::vector<aotc::Tensor> inputs;
  for (const aotc::Port& port : model.inputs()) {
    inputs.push_back(withType(port.dtype, [&port](auto zero) {
      using T = decltype(zero);
      return makeTensor<T>(port.exampleShape, [](size_t) { return T{1}; });
    }));
  }
  call(model, inputs);
}

/// A value takes many times more memory than its text.
Json parse(const std::string& body) {
  size_t values = 0;
  const auto limit = [&values](int depth, Json::parse_event_t, const Json&) {
    if (depth > kDeepestNesting || ++values > kMostValues) {
      throw aotc::Error(AOTC_BAD_INPUT, "the body has too many values, or is nested too deeply");
    }
    return true;
  };
  return Json::parse(body, limit, /*allow_exceptions=*/false);
}

/// An error may quote the model's source and the server's paths, so only the log gets all of it.
void log(const std::exception& error) { std::cerr << "error: " + std::string(error.what()) + '\n'; }

Json predict(const aotc::CompiledArtifact& model, const std::string& body) {
  const Json request = parse(body);
  if (!request.is_object()) throw aotc::Error(AOTC_BAD_INPUT, "the body is not a JSON object");
  std::vector<aotc::Tensor> inputs;
  for (const aotc::Port& port : model.inputs()) {
    if (!request.contains(port.name)) {
      throw aotc::Error(AOTC_BAD_INPUT, "input '" + port.name + "' is missing");
    }
    inputs.push_back(fromJson(request[port.name], port));
  }
  return call(model, inputs);
}

void reply(httplib::Response& response, int status, const Json& body) {
  response.status = status;
  response.set_content(body.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n',
                       "application/json");
}

/// Gives nothing if it is too large. Left to itself, httplib would limit neither a chunked body nor
/// a compressed one, refuse more than 8 KiB from `curl -d`, and await one from `curl -X POST`.
std::optional<std::string> readBody(const httplib::Request& request,
                                    const httplib::ContentReader& read) {
  std::optional<std::string> body = "";
  if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding"))
    return body;
  // It reads on past the limit, since a client that is still sending would miss the answer.
  const auto append = [&body](const char* data, size_t size) {
    if (body && body->size() + size > kMostRequestBytes) body.reset();
    if (body) body->append(data, size);
    return true;
  };
  const auto anyPart = [](const auto&) { return true; };
  const bool isWhole = request.is_multipart_form_data() ? read(anyPart, append) : read(append);
  return isWhole ? body : "";
}

/// In place of httplib's own refusal, which would first hold a body of any size.
void refuse(const httplib::Request& request, httplib::Response& response,
            const httplib::ContentReader& read) {
  readBody(request, read);
  reply(response, 404, {{"error", "there is no such route"}});
}

void addRoutes(httplib::Server& server, LiveModel& live) {
  server.Post("/predict", [&live](const httplib::Request& request, httplib::Response& response,
                                  const httplib::ContentReader& read) {
    const std::optional<std::string> body = readBody(request, read);
    if (!body) return reply(response, 413, {{"error", "the body is too large"}});
    const LiveModel::Pointer model = live.current();
    response.set_header("Model-Id", model->info().contentId);
    try {
      reply(response, 200, predict(*model, *body));
    } catch (const aotc::Error& error) {
      if (error.code() == AOTC_BAD_INPUT) {
        const std::string text = error.what();  // Source lines come after the first.
        return reply(response, 400, {{"error", text.substr(0, text.find('\n'))}});
      }
      log(error);
      reply(response, 500, {{"error", "the model failed"}});
    }
  });
  server.Post("/reload", [&live](const httplib::Request& request, httplib::Response& response,
                                 const httplib::ContentReader& read) {
    readBody(request, read);  // Ignored: an artifact is code, so no client may name one.
    try {
      reply(response, 200, {{"model", live.reload()->info().contentId}});
    } catch (const std::exception& error) {
      log(error);
      reply(response, 409,
            {{"error", "the new artifact was refused; the server's log says why"},
             {"model", live.current()->info().contentId}});
    }
  });
  server.Post(".*", refuse).Put(".*", refuse).Patch(".*", refuse).Delete(".*", refuse);
}

/// Returns the port. httplib's defaults would let a second server share it unnoticed, and would
/// keep only 5 connections waiting.
int openPort(httplib::Server& server, const std::string& host, int port) {
  const auto listener = std::make_shared<int>(-1);
  server.set_socket_options([listener](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    *listener = socket;
  });
  const int bound =
      port == 0 ? server.bind_to_any_port(host) : (server.bind_to_port(host, port) ? port : -1);
  if (bound < 0 || listen(*listener, SOMAXCONN) != 0) {
    throw std::runtime_error("cannot listen on " + host + ':' + std::to_string(port));
  }
  return bound;
}

/// Until SIGINT or SIGTERM, after which the requests that are being answered still finish.
bool serve(const char* path, const std::string& host, int port) {
  // Before any thread starts, so that all of them leave these to `sigwait`.
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGINT);
  sigaddset(&stops, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);

  LiveModel live(path, callOnOnes);
  httplib::Server server;
  server.set_tcp_nodelay(true);
  server.new_task_queue = [] { return new httplib::ThreadPool(kMostConnections); };
  addRoutes(server, live);
  port = openPort(server, host, port);
  std::cout << "listening on " << host << ':' << port << '\n' << std::flush;

  std::atomic<bool> hasEnded = false;
  std::thread stopper([&] {
    int signal = 0;
    sigwait(&stops, &signal);
    // A server ignores `stop` until it has started.
    while (!server.is_running() && !hasEnded) std::this_thread::yield();
    server.stop();
  });
  const bool wasStopped = server.listen_after_bind();
  hasEnded = true;
  kill(getpid(), SIGTERM);  // Wakes the stopper, if the server ended for another reason.
  stopper.join();
  return wasStopped;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view text = argc > 2 ? argv[2] : "8080";
  uint16_t port = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), port);
  if (argc < 2 || argc > 4 || problem != std::errc() || end != text.data() + text.size()) {
    std::cerr << "usage: serve MODEL.so [PORT [HOST]]\n";
    return 2;
  }
  try {
    if (serve(argv[1], argc > 3 ? argv[3] : "127.0.0.1", port)) return 0;
    std::cerr << "error: cannot accept connections\n";
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
  }
  return 1;
}
