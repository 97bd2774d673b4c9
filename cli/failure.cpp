#include "cli/failure.h"

#include <aotc/tensor.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <cstdlib>

#include "cli/command_line.h"
#include "diagnostics/json.h"
#include "lowering/refusal.h"
#include "support/compiler_error.h"

namespace aotc::cli {
namespace {

using diagnostics::Json;

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

Json failure(const char* kind, const std::string& message) {
  return {{"kind", kind}, {"message", message}};
}

Json bug(const std::string& message) {
  return failure("internal",
                 message + "\n  this is a bug in aotc, not in your model; please report it");
}

Json unsupported(const char* message, const std::vector<lowering::Refusal>& refusals) {
  Json json = failure("unsupported", message);
  for (const auto& [op, reason, sources] : refusals) {
    json["operators"].push_back({{"op", op}, {"reason", reason}, {"sources", sources}});
  }
  return json;
}

/// python/aotc/_compile.py reads this.
Json describeFailure() {
  try {
    throw;
  } catch (const UsageError& error) {
    return failure("usage", error.what());
  } catch (const lowering::Refused& error) {
    return unsupported(error.what(), error.refusals());
  } catch (const OperatorError& error) {
    return unsupported(error.what(), {{error.op()}});
  } catch (const NodeError& error) {
    Json json = failure("node", error.what());
    json["node"] = error.node();
    return json;
  } catch (const UserError& error) {
    return failure("input", error.what());
  } catch (const Error& error) {
    return error.code() == AOTC_INTERNAL ? bug(error.what()) : failure("input", error.what());
  } catch (const support::Error& error) {
    const bool isOurs = error.code() == support::Code::Internal;
    return isOurs ? bug(error.what()) : failure("input", error.what());
  } catch (const std::system_error& error) {
    return failure("system", error.what());
  } catch (const std::bad_alloc&) {
    return failure("system", "out of memory");
  } catch (const std::exception& error) {
    return bug(error.what());
  }
}

}  // namespace

int reportFailure() {
  const Json json = describeFailure();
  const char* format = secure_getenv("AOTC_ERROR_FORMAT");
  if (format != nullptr && std::string_view(format) == "json") {
    // On a line of its own, even if a child process has left one unfinished.
    std::fputs(('\n' + diagnostics::textOf(json, -1)).c_str(), stderr);
  } else {
    spdlog::error("{}", json.at("message").get<std::string>());
  }
  return json.at("kind") == "usage" ? kWrongUsage : kFailed;
}

}  // namespace aotc::cli
