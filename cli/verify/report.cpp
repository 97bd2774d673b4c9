#include "cli/verify/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "cli/text.h"

namespace aotc::cli::verify {
namespace {

using Json = nlohmann::ordered_json;

void printJson(const std::vector<Check>& checks) {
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
  const Json report = {{"passed", std::ranges::none_of(checks, &Check::fails)}, {"checks", all}};
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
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

}  // namespace

Suspect::Suspect(const format::Provenance& provenance, size_t position) {
  const format::Node& node = provenance.nodes(static_cast<int>(position));
  const auto text = [&](uint32_t at) { return provenance.texts(static_cast<int>(at)); };
  name = node.name();
  op = text(node.op());
  module = text(node.module());
  source = text(node.source());
}

void printReport(const std::vector<Check>& checks, bool asJson) {
  if (asJson) return printJson(checks);
  constexpr std::array kStatuses = {"passed", "skipped", "FAILED", "COULD NOT RUN"};
  for (const Check& check : checks) {
    const bool namesEntry = !check.entry.empty() && check.entry != "forward";
    printRow(check.name,
             fmt::format("{}{}{}: {}", kStatuses.at(static_cast<size_t>(check.status)),
                         namesEntry ? " for " : "", namesEntry ? check.entry : "", check.message));
    if (!check.nodes.empty()) printNodes(check);
  }
}

}  // namespace aotc::cli::verify
