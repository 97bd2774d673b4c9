#include "diagnostics/verify/eager.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

#include "packager/python.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::verify {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kHelp = "\n  help: set AOTC_PYTHON to a Python that has aotc and torch";
constexpr const char* kLog = "log.txt";
/// The sensitivity of these values takes several times as much.
constexpr size_t kTracedBytes = size_t{128} << 20;

Json describePorts(const format::Entry& entry) {
  Json ports = Json::array();
  for (const format::Port& port : entry.inputs()) {
    ports.push_back({{"order", std::vector(port.order().begin(), port.order().end())},
                     {"written", port.written()},
                     {"is_mask", port.name().find("mask") != std::string::npos}});
  }
  return ports;
}

std::string optionOf(const format::Metadata& build, std::string_view key) {
  const auto found = std::ranges::find(build.options(), key, &format::Label::key);
  return found != build.options().end() ? found->value() : "";
}

/// Such as "aten" and "torchvision".
std::set<std::string> namespacesOf(const Archive& archive) {
  std::set<std::string> spaces;
  const auto add = [&](const std::string& op) { spaces.insert(op.substr(0, op.find('.'))); };
  for (const ir::Node* node : archive.nodes()) {
    add(node->op());
    for (const ir::NamedArg& arg : node->aten().args) {
      if (const auto* wrapped = arg.value.getIf<std::string>()) add(*wrapped);
    }
  }
  return spaces;
}

bool sendLine(const support::Descriptor& socket, std::string_view rest) {
  while (!rest.empty()) {
    const ssize_t count = send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

std::optional<std::string> receiveLine(const support::Descriptor& socket) {
  std::string line;
  for (std::array<char, 4096> chunk{}; !line.ends_with('\n');) {
    const ssize_t count = recv(socket.get(), chunk.data(), chunk.size(), 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return {};
    line.append(chunk.data(), std::max<ssize_t>(count, 0));
  }
  return line;
}

}  // namespace

Shapes exampleShapes(const format::Entry& entry) {
  Shapes shapes;
  for (const format::Port& port : entry.inputs()) {
    std::optional<Shape>& shape = shapes.emplace_back();
    if (port.kind() == format::Port::SCALAR) continue;
    std::ranges::transform(port.shape(), std::back_inserter(shape.emplace()),
                           &format::Dimension::example);
  }
  return shapes;
}

Eager::Eager(const Archive& archive, const format::Metadata& build, const format::Entry& entry,
             const std::vector<fs::path>& opLibraries, int threads) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    support::throwErrno("make a socket");
  }
  channel_ = support::Descriptor(ends[0]);
  {
    const support::Descriptor theirs(ends[1]);
    const support::Descriptor log(
        open(scratch_.file(kLog).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!log.valid()) support::throwErrno("make a temporary file");
    // With -P, nothing is imported from the working directory. Paths go as arguments, since JSON
    // holds only those that are UTF-8.
    std::vector<std::string> words = {packager::findPython(), "-P", "-m", "aotc._eager",
                                      archive.path()};
    words.insert(words.end(), opLibraries.begin(), opLibraries.end());
    child_.emplace(words, support::Process::Options{theirs.get(), log.get(), log.get(), kHelp});
  }
  Json shapes = Json::object();
  for (const format::State& state : build.state()) {
    if (state.starts_as_zeros())
      shapes[state.name()] = std::vector(state.shape().begin(), state.shape().end());
  }
  ask({{"do", "open"},
       {"namespaces", namespacesOf(archive)},
       {"threads", threads},
       {"ports", describePorts(entry)},
       {"state", archive.stateNames(build, entry)},
       {"zeros", shapes},
       {"precision", optionOf(build, "precision")},
       {"quantize", optionOf(build, "quantize")},
       {"is_calibrated", !optionOf(build, "calibration").empty()}});
}

void Eager::reset() { ask({{"do", "reset"}}); }

void Eager::setWeights(const Tensors& weights) {
  ask({{"do", "set_weights"}, {"source", sent(weights)}});
}

void Eager::setState(const Tensors& tensors) {
  ask({{"do", "set_state"}, {"source", sent(tensors)}});
}

Tensors Eager::vary(const Tensors& sample, const Shapes& shapes, int seed, bool zeros) {
  Json list = Json::array();
  for (const std::optional<Shape>& shape : shapes) list.push_back(shape ? Json(*shape) : Json());
  ask({{"do", "vary"},
       {"source", sent(sample)},
       {"to", answer()},
       {"shapes", list},
       {"seed", seed},
       {"zeros", zeros}});
  return readFile(answer());
}

Eager::Call Eager::call(const Tensors& inputs) {
  const Json reply = ask({{"do", "call"}, {"source", sent(inputs)}, {"to", answer()}});
  if (reply.contains("raised")) return {{.error = reply.at("raised")}};
  return {
      {readFile(answer())}, reply.at("same").get<std::set<std::string>>(), reply.at("is_random")};
}

Tensors Eager::sensitivity() {
  ask({{"do", "sensitivity"}, {"to", answer()}});
  return readFile(answer());
}

Tensors Eager::trace(std::vector<std::string>& keys) {
  const Json reply =
      ask({{"do", "trace"}, {"to", answer()}, {"keys", keys}, {"room", kTracedBytes}});
  keys = reply.at("left").get<std::vector<std::string>>();
  return readFile(answer());
}

std::vector<std::string> Eager::nanMakers() {
  return ask({{"do", "find_nans"}}).at("makers").get<std::vector<std::string>>();
}

std::vector<std::string> Eager::setSubstitutes(const Tensors& values) {
  const Json reply = ask({{"do", "set_substitutes"}, {"source", sent(values)}});
  return reply.at("keys").get<std::vector<std::string>>();
}

Tensor Eager::substitute(size_t count, const std::string& result) {
  ask({{"do", "substitute"}, {"to", answer()}, {"count", count}, {"result", result}});
  return readFile(answer()).at(result);
}

Json Eager::ask(const Json& request) {
  if (!child_) throw UserError("eager PyTorch has ended");
  const std::string text = request.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  const auto line = sendLine(channel_, text) ? receiveLine(channel_) : std::nullopt;
  if (!line) explainEnd();
  Json reply = Json::parse(*line);
  if (reply.contains("error")) throw UserError("{}", reply.at("error").get<std::string>());
  return reply;
}

std::string Eager::sent(const Tensors& tensors) const {
  std::string path = scratch_.file("question.safetensors");
  writeFile(path, tensors);
  return path;
}

void Eager::explainEnd() {
  std::string how;
  try {
    how = fmt::format("{} ended with the status {}", packager::findPython(), child_->wait());
  } catch (const support::Error& error) {
    how = error.what();
  }
  child_.reset();
  std::ifstream log(scratch_.file(kLog));
  std::string last;
  for (std::string line; std::getline(log, line);) {
    spdlog::debug("{}", line);
    if (!line.empty()) last = ": " + line;
  }
  throw UserError("{}{}{}", how, last, kHelp);
}

}  // namespace aotc::diagnostics::verify
