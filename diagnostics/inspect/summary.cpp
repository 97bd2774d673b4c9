#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "diagnostics/inspect/accepted_sizes.h"
#include "diagnostics/inspect/layers.h"
#include "diagnostics/inspect/views.h"
#include "diagnostics/inspect/wording.h"
#include "diagnostics/lines.h"
#include "diagnostics/units.h"

namespace aotc::diagnostics::inspect {
namespace {

using Cells = std::vector<std::string>;

constexpr size_t kLabelWidth = 12;
constexpr size_t kCellWidth = 36;

/// Its source line, or failing that its module. The metadata may name a node for which it only
/// converts an operand.
std::string placeOf(const Routine& routine, int position) {
  const format::Launch& launch = routine.entry->launches(position);
  const auto& nodes = routine.provenance.launches(position).nodes();
  const auto isNamed = [&](uint32_t node) { return routine.node(node).name() == launch.node(); };
  if (nodes.empty() || std::ranges::any_of(nodes, isNamed))
    return launch.source().empty() ? launch.module() : launch.source();
  const format::Node& first = routine.node(nodes[0]);
  return routine.text(routine.text(first.source()).empty() ? first.module() : first.source());
}

/// Where they would not fit in a cell, a formula gives way to its value for the example: "~80".
std::string extentsOf(const Routine& routine, const format::Kernel& kernel) {
  if (kernel.extents().size() <= kCellWidth) return kernel.extents();
  std::vector<std::string> factors = splitExtents(kernel.extents());
  for (std::string& factor : factors) {
    if (factor.find('(') == std::string::npos) continue;
    try {
      const Sizes sizes(routine);
      const ir::Sym size = sizes.of(factor);
      if (!sizes.dependsOnData(size)) factor = fmt::format("~{}", size.hint());
    } catch (const UserError&) {
      continue;  // Only the symbols of inputs and outputs are on record.
    }
  }
  return fmt::format("{}", fmt::join(factors, " x "));
}

class Summary {
 public:
  explicit Summary(const Subject& subject) {
    add(rowsOf(subject));
    for (const Build& build : subject.builds) {
      if (subject.builds.size() > 1) text_ += '\n';
      add(rowsOf(subject, build));
      for (auto routine = build.routines.begin(); routine != build.routines.end();) {
        const Routine& entry = *routine++;
        text_ += '\n';
        add({{"entry", entry.entry->name()}});
        add(signatureOf(entry));
        if (subject.compiles()) add(totalsOf(entry));
        for (; routine != build.routines.end() && routine->general != nullptr; ++routine)
          add({{"  variant", sizesOf(*routine)}});
        if (hasNarrowLayers(entry.provenance)) addLayers(entry);
        addKernels(entry, namesRunners(build));
        addCopies(entry);
      }
      if (!build.metadata->foreign_operators().empty()) text_ += '\n';
      add(foreignOperatorsOf(build));
    }
    if (!subject.archive) return;
    text_ += "\noperators\n";
    for (const auto& [name, count] : subject.archive->operators)
      text_ += fmt::format("{:>10}  {}\n", count, printable(name));
  }

  std::string take() { return std::move(text_); }

 private:
  void add(const Rows& rows) {
    for (const Row& row : rows) {
      std::string_view label = row.label;
      for (const std::string& line : wrapped(printable(row.text), kLineWidth - kLabelWidth))
        text_ += fmt::format("{:<{}}{}\n", std::exchange(label, ""), kLabelWidth, line);
    }
  }

  /// The first row has the titles, and a last cell that does not fit goes below its row.
  void addTable(const std::vector<Cells>& rows) {
    if (rows.size() == 1) return;
    std::vector<size_t> widths(rows[0].size());
    for (const Cells& row : rows) {
      for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    text_ += '\n';
    for (const Cells& row : rows) {
      std::string line;
      for (size_t i = 0; i + 1 < row.size(); ++i)
        line += fmt::format("  {:<{}}", printable(row[i]), widths[i]);
      const std::string last = printable(row.back());
      const bool fits = line.size() + 2 + last.size() <= kLineWidth;
      if (fits) line += "  " + last;
      text_ += line.erase(line.find_last_not_of(' ') + 1) + '\n';
      if (!fits && !last.empty()) add({{"", row.back()}});
    }
  }

  void addLayers(const Routine& routine) {
    std::vector<Cells> rows = {{"layers", "kind", "weights", "activations", "module"}};
    for (const auto& [name, layer, count] : groupLayers(routine.provenance)) {
      const std::string& activations = layer->activation_format();
      rows.push_back({fmt::format("{:>6}", count), kindOf(*layer), layer->weight_format(),
                      activations.empty() ? "-" : activations, name});
    }
    addTable(rows);
  }

  void addKernels(const Routine& routine, bool showsRunners) {
    std::vector<Cells> rows = {{"kernel", "run by", "launches", "extents", "fused", "first at"}};
    bool hasExamples = false;
    for (const auto& [kernel, operators, launches] : kernelUsesOf(routine)) {
      const std::string shown = extentsOf(routine, *kernel);
      hasExamples |= shown != kernel->extents();
      const Cells extents = wrapped(shown, kCellWidth);
      const Cells fused = wrapped(operators.empty() ? "-" : operators, kCellWidth);
      rows.push_back({kernel->name(), runnerOf(*kernel), fmt::format("{:>8}", launches.size()),
                      extents[0], fused[0], placeOf(routine, launches[0])});
      for (size_t i = 1; i < std::max(extents.size(), fused.size()); ++i)
        rows.push_back(
            {"", "", "", i < extents.size() ? extents[i] : "", i < fused.size() ? fused[i] : ""});
    }
    for (Cells& row : rows) {
      if (!showsRunners) row.erase(row.begin() + 1);
    }
    addTable(rows);
    if (hasExamples) text_ += "  ~ marks a size of the example, whose formula --json has\n";
  }

  /// The largest first.
  void addCopies(const Routine& routine) {
    struct Total {
      size_t launches = 0;
      uint64_t bytes = 0;
    };
    using Key = std::pair<std::string_view, std::string>;
    std::map<Key, Total> totals;
    for (int launch = 0; launch < routine.provenance.launches_size(); ++launch) {
      const format::Work& work = routine.provenance.launches(launch);
      if (work.copy() == format::Work::NOT_A_COPY) continue;
      Total& total = totals[{causeOfCopy(work), placeOf(routine, launch)}];
      ++total.launches;
      total.bytes += work.copied_bytes();
    }
    std::vector<std::pair<Key, Total>> sorted(totals.begin(), totals.end());
    std::ranges::sort(sorted, [](const auto& a, const auto& b) {
      return std::tie(b.second.bytes, a.first) < std::tie(a.second.bytes, b.first);
    });
    std::vector<Cells> rows = {{"   copied", "launches", "because", "at"}};
    for (const auto& [key, total] : sorted) {
      rows.push_back({fmt::format("{:>9}", formatBytes(total.bytes)),
                      fmt::format("{:>8}", total.launches), std::string(key.first), key.second});
    }
    addTable(rows);
  }

  std::string text_;
};

}  // namespace

std::string summaryOf(const Subject& subject) { return Summary(subject).take(); }

}  // namespace aotc::diagnostics::inspect
