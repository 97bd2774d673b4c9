#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "cli/command_line.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "diagnostics/verify/verifier.h"
#include "support/compiler_error.h"

namespace aotc::cli {
namespace {

using diagnostics::verify::Accuracy;
using diagnostics::verify::Check;
using diagnostics::verify::Contribution;
using diagnostics::verify::Suspect;

constexpr size_t kShown = 8;

const char* roleOf(const Accuracy& result) {
  return result.key.starts_with(diagnostics::verify::kOutput) ? "output" : "input";
}

Json jsonOf(std::optional<double> number) { return number ? Json(*number) : Json(); }

Json jsonOf(const Suspect& node) {
  return {{"name", node.name}, {"op", node.op}, {"module", node.module}, {"source", node.source}};
}

Json jsonOf(const Accuracy& result) {
  return {{"name", result.name},
          {"role", roleOf(result)},
          {"greatest_error", result.error.greatest()},
          {"relative_error", result.error.relative()},
          {"cosine", jsonOf(result.error.cosine())},
          {"least_row_cosine", jsonOf(result.error.leastCosine())},
          {"worst_call", result.worstCall},
          {"worst_call_error", result.worstError}};
}

Json jsonOf(const Contribution::Layer& layer) {
  return {{"module", layer.module}, {"precision", layer.precision}};
}

template <typename Item>
Json listOf(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(jsonOf(item));
  return list;
}

Json jsonOf(const std::vector<Check>& checks) {
  constexpr std::array kStatuses = {"passed", "skipped", "failed", "not_run"};
  Json all = Json::array();
  for (const Check& check : checks) {
    Json contributions = Json::array();
    for (const auto& [nodes, layers, error, share] : check.contributions) {
      contributions.push_back({{"error", error},
                               {"share", share},
                               {"layers", listOf(layers)},
                               {"nodes", listOf(nodes)}});
    }
    all.push_back({{"name", check.name},
                   {"entry", check.entry},
                   {"status", kStatuses.at(static_cast<size_t>(check.status))},
                   {"message", check.message},
                   {"nodes", listOf(check.nodes)},
                   {"reason", check.reason},
                   {"results", listOf(check.results)},
                   {"contributions", contributions}});
  }
  return {{"passed", std::ranges::none_of(checks, &Check::fails)}, {"checks", all}};
}

std::string describe(const Suspect& node) {
  return fmt::format("{}{}{}{}{}", node.name, node.module.empty() ? "" : " in ", node.module,
                     node.source.empty() ? "" : " at ", node.source);
}

void printAccuracy(const Accuracy& result) {
  const diagnostics::verify::ErrorSums& error = result.error;
  std::string text =
      fmt::format("{}: greatest error {:.3g}, {} {:.3g}", result.name, error.greatest(),
                  error.isFloat() ? "relative error" : "share that differs", error.relative());
  if (error.cosine() && error.leastCosine())
    text += fmt::format(", cosine {:.6f} ({:.6f} in the worst row)", *error.cosine(),
                        *error.leastCosine());
  printRow(fmt::format("  {}", roleOf(result)), text);
}

void printContributions(const Check& check) {
  printRow("  layers", "by what they add to the error of " + check.contributionsTo);
  const auto printLine = [](const std::string& share, const std::string& error,
                            const std::string& text) {
    printRow("", fmt::format("{:>6}  {:<8}  {}", share, error, text));
  };
  printLine("share", "error", "layer");
  for (const auto& [nodes, layers, error, share] :
       std::span(check.contributions).first(std::min(check.contributions.size(), kShown))) {
    std::vector<std::string> names;
    for (const auto& [module, precision] : layers)
      names.push_back(fmt::format("{} ({})", module, precision));
    if (names.empty()) names.push_back(describe(nodes[0]));
    printLine(fmt::format("{:.1f}%", 100 * share), fmt::format("{:.3g}", error), names[0]);
    for (const std::string& name : std::span(names).subspan(1)) printLine("", "", "and " + name);
  }
  if (check.contributions.size() > kShown)
    printLine("", "",
              fmt::format("{} more, which --json lists", check.contributions.size() - kShown));
}

void printNodes(const Check& check) {
  const Suspect& first = check.nodes[0];
  printRow("  node", fmt::format("{} ({})", first.name, first.op));
  if (!first.module.empty()) printRow("  module", first.module);
  if (!first.source.empty()) printRow("  source", first.source);
  printRow("  reason", check.reason);
  for (size_t i = 1; i < std::min(check.nodes.size(), kShown); ++i)
    printRow("  or", describe(check.nodes[i]));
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
    std::ranges::for_each(check.results, printAccuracy);
    if (!check.contributions.empty()) printContributions(check);
    // Those of a failure would only repeat the first of the layers.
    if (!check.nodes.empty() && (check.contributions.empty() || !check.fails())) printNodes(check);
  }
}

void checkUsage(const VerifyCommand& command) {
  const bool hasInputs = !command.inputs.empty() || !command.sizes.empty();
  if (hasInputs && !command.samples.empty())
    throw UsageError("--samples takes the place of --inputs and --sizes");
  if (!command.against.empty()) return;
  if (command.maxError || command.ranksLayers)
    throw UsageError("--max-error and --layers need --against");
  if (command.checksFinite) return;
  if (hasInputs) throw UsageError("--inputs and --sizes need --against or --check-finite");
  if (!command.samples.empty()) throw UsageError("--samples needs --against or --check-finite");
}

}  // namespace

void execute(const VerifyCommand& command) {
  checkUsage(command);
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
