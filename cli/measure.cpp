// `aotc bench`, `aotc profile` and `aotc tune`.
#include "diagnostics/measure/measure.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "diagnostics/lines.h"
#include "diagnostics/units.h"

namespace aotc::cli {
namespace {

using diagnostics::formatBytes;
using diagnostics::formatTime;

void printDescription(const Json& report) {
  printRow("entry", report.at("entry").get<std::string>());
  for (const Json& input : report.at("inputs")) {
    printRow("input", fmt::format("{}: {}[{}]{}", input.at("name").get<std::string>(),
                                  input.at("dtype").get<std::string>(),
                                  fmt::join(input.at("shape").get<std::vector<int64_t>>(), ", "),
                                  input.at("made_up") ? ", made up" : ""));
  }
  printRow("device", report.at("device").get<std::string>());
  printRow("target", report.at("target").get<std::string>());
  printRow("threads", report.at("threads").dump());
}

void printLatency(const Json& report) {
  printDescription(report);
  printRow("callers", report.at("concurrency").dump());
  printRow("load", formatTime(report.at("load_ms")));
  printRow("first call", formatTime(report.at("first_call_ms")));
  printRow(
      "throughput",
      fmt::format("{:.1f} calls/s ({} in {})", report.at("calls_per_second").get<double>(),
                  report.at("calls").dump(), formatTime(report.at("seconds").get<double>() * 1e3)));
  const auto printSection = [&](const char* title, const char* key, const auto& format) {
    fmt::print("\n{}\n", title);
    for (const auto& item : report.at(key).items()) {
      std::string label = item.key();
      std::ranges::replace(label, '_', ' ');
      fmt::print("  {:<14}{:>10}\n", label, format(item.value()));
    }
  };
  printSection("latency", "latency_ms", formatTime);
  printSection("memory", "memory_bytes", formatBytes);
}

/// `key` names the second column.
void printTable(const Json& rows, const char* key, double totalTime, bool isOnGpu) {
  const auto text = [](const Json& value) {
    return value.is_string() ? value.get<std::string>() : value.dump();
  };
  const auto moduleOf = [&](const Json& row) {
    return text(row.at("module")).empty() ? "-" : text(row.at("module"));
  };
  const auto widthOf = [&](std::string_view title, const auto& cell) {
    size_t width = title.size();
    for (const Json& row : rows) width = std::max(width, cell(row).size());
    return width;
  };
  const size_t kernelWidth = widthOf("kernel", [&](auto& row) { return text(row.at("kernel")); });
  const size_t keyWidth = widthOf(key, [&](auto& row) { return text(row.at(key)); });
  const size_t moduleWidth = widthOf("module", moduleOf);
  const auto printLine = [&](const std::string& kernel, const std::string& detail,
                             const std::string& figures, const std::string& module,
                             const std::string& source) {
    const std::string start =
        fmt::format("{:<{}}  {:<{}} {}  ", kernel, kernelWidth, detail, keyWidth, figures);
    fmt::print("{}", diagnostics::withPlace(fmt::format("{}{:<{}}  ", start, module, moduleWidth),
                                            source, start.size() + 2));
  };
  fmt::print("\n");
  const auto runner = [&](const std::string& name) {
    return isOnGpu ? fmt::format("  {:<8}", name) : "";
  };
  printLine("kernel", key, " runs       time   share  GFLOP/s    GB/s" + runner("run by"), "module",
            "source");
  for (const Json& row : rows) {
    const auto number = [&](const char* name) { return row.at(name).get<double>(); };
    const std::string figures =
        fmt::format("{:5g} {:>10} {:6.1f}% {:8.1f} {:7.1f}", number("runs"),
                    formatTime(number("ms")), 100 * number("ms") / std::max(totalTime, 1e-9),
                    number("gflop_per_second"), number("gb_per_second"));
    const std::string source = text(row.at("source"));
    printLine(text(row.at("kernel")), text(row.at(key)), figures + runner(row.at("run_by")),
              moduleOf(row), source.empty() ? text(row.at("node")) : source);
  }
}

void printProfile(const Json& report) {
  const double callTime = report.at("call_ms");
  const Json& total = report.at("total");
  const bool isOnGpu = report.at("device") != "cpu";
  printDescription(report);
  printTable(report.at("launches"), "launch", total.at("ms"), isOnGpu);
  printTable(report.at("kernels"), "sizes", total.at("ms"), isOnGpu);
  fmt::print("\n");
  printRow("call",
           fmt::format("{}, the median of {}", formatTime(callTime), report.at("calls").dump()));
  printRow("in kernels", fmt::format("{}, {:.1f} GFLOP/s, {:.1f} GB/s", formatTime(total.at("ms")),
                                     total.at("gflop_per_second").get<double>(),
                                     total.at("gb_per_second").get<double>()));
}

}  // namespace

void execute(const BenchCommand& command) {
  const Json report = withProgress([&](const diagnostics::Progress& progress) {
    return measureLatency(command, command.concurrency, progress);
  });
  command.json ? printJson(report) : printLatency(report);
}

void execute(const ProfileCommand& command) {
  if (!command.trace.empty()) checkOutputFile(command.trace);
  refuseReplacing(command.artifact, "the artifact", command.trace);
  refuseReplacing(command.weights, "the weights", command.trace);
  for (const auto& file : command.inputs) refuseReplacing(file, "the inputs", command.trace);
  const Json report = withProgress([&](const diagnostics::Progress& progress) {
    return profileKernels(command, command.trace, progress);
  });
  command.json ? printJson(report) : printProfile(report);
}

void execute(const TuneCommand& command) {
  checkOutputPlace(command.output);
  refuseReplacing(command.weights, "the weights", command.output);
  for (const auto& file : command.inputs) refuseReplacing(file, "the inputs", command.output);
  const Json report = withProgress([&](const diagnostics::Progress& progress) {
    return tuneAlgorithms(command, command.output, progress);
  });
  printDescription(report);
  printRow("choices", fmt::format("{} in {}, of which {} are new", report.at("choices").dump(),
                                  command.output.string(), report.at("new_choices").dump()));
}

}  // namespace aotc::cli
