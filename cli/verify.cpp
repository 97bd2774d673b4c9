#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cli/command_line.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "diagnostics/verify/verifier.h"
#include "support/compiler_error.h"

namespace aotc::cli {
namespace {

using diagnostics::verify::Check;
using diagnostics::verify::Suspect;

Json jsonOf(const std::vector<Check>& checks) {
  constexpr std::array kStatuses = {"passed", "skipped", "failed", "not_run"};
  Json all = Json::array();
  for (const Check& check : checks) {
    Json nodes = Json::array();
    for (const auto& [name, op, module, source] : check.nodes) {
      nodes.push_back({{"name", name}, {"op", op}, {"module", module}, {"source", source}});
    }
    all.push_back({{"name", check.name},
                   {"entry", check.entry},
                   {"status", kStatuses.at(static_cast<size_t>(check.status))},
                   {"message", check.message},
                   {"nodes", nodes},
                   {"reason", check.reason}});
  }
  return {{"passed", std::ranges::none_of(checks, &Check::fails)}, {"checks", all}};
}

void printNodes(const Check& check) {
  constexpr size_t kShown = 8;
  const Suspect& first = check.nodes[0];
  printRow("  node", fmt::format("{} ({})", first.name, first.op));
  if (!first.module.empty()) printRow("  module", first.module);
  if (!first.source.empty()) printRow("  source", first.source);
  printRow("  reason", check.reason);
  for (size_t i = 1; i < std::min(check.nodes.size(), kShown); ++i) {
    const auto& [name, op, module, source] = check.nodes[i];
    printRow("  or", fmt::format("{}{}{}{}{}", name, module.empty() ? "" : " in ", module,
                                 source.empty() ? "" : " at ", source));
  }
  if (check.nodes.size() > kShown) {
    printRow("  or", fmt::format("{} more, which --json lists", check.nodes.size() - kShown));
  }
}

void printChecks(const std::vector<Check>& checks) {
  constexpr std::array kStatuses = {"passed", "skipped", "FAILED", "COULD NOT RUN"};
  for (const Check& check : checks) {
    const bool namesEntry = !check.entry.empty() && check.entry != "forward";
    printRow(check.name,
             fmt::format("{}{}{}: {}", kStatuses.at(static_cast<size_t>(check.status)),
                         namesEntry ? " for " : "", namesEntry ? check.entry : "", check.message));
    if (!check.nodes.empty()) printNodes(check);
  }
}

}  // namespace

void execute(const VerifyCommand& command) {
  const bool hasInputs = !command.inputs.empty() || !command.sizes.empty();
  if (hasInputs && command.against.empty() && !command.checksFinite) {
    throw UsageError("--inputs and --sizes need --against or --check-finite");
  }
  const std::vector<Check> checks = withProgress([&](const diagnostics::Progress& progress) {
    return diagnostics::verify::runChecks(command, progress);
  });
  command.json ? printJson(jsonOf(checks)) : printChecks(checks);
  const auto failed = std::ranges::find_if(checks, &Check::fails);
  if (failed == checks.end()) return;
  std::fflush(stdout);
  const std::string prefix = command.artifact.string() + ": ";
  std::string_view why = failed->message;
  if (why.starts_with(prefix)) why.remove_prefix(prefix.size());
  const bool hasSource = !failed->nodes.empty() && !failed->nodes[0].source.empty();
  throw UserError("{}{}{}", prefix, why.substr(0, why.find('\n')),
                  hasSource ? "\n  at " + failed->nodes[0].source : "");
}

}  // namespace aotc::cli
