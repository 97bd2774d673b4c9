#include "diagnostics/inspect/memory_chart.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "diagnostics/units.h"

namespace aotc::diagnostics::inspect {
namespace {

// Positions are percentages of the plot, so that it stretches and its labels do not.
constexpr double kWhole = 100;
/// Keeps a small buffer in sight.
constexpr double kLeastHeight = 1;

/// 1, 2 or 5 times a power of ten, of which at most `most` fit into `range`.
double tickStep(double range, int most) {
  const double power = std::pow(10, std::floor(std::log10(std::max(range / most, 1.0))));
  for (const int factor : {1, 2, 5}) {
    if (range / (power * factor) <= most) return power * factor;
  }
  return power * 10;
}

void drawAxes(double launches, double bytes, Html& svg) {
  const double up = tickStep(bytes, 5);
  for (int tick = 0; tick * up <= bytes; ++tick) {
    svg.add(R"(<line x1="0" x2="100%" y1="{0:.2f}%" y2="{0:.2f}%"/>)"
            R"(<text class="bytes" x="-8" y="{0:.2f}%">{1}</text>)",
            kWhole * (1 - tick * up / bytes), formatBytes(static_cast<uint64_t>(tick * up)));
  }
  svg.add(R"(<text class="bytes" x="-8" y="100%" dy="13">launch</text>)");
  const double across = tickStep(launches, 12);
  for (int tick = 0; tick * across < launches; ++tick) {
    svg.add(R"(<text x="{:.2f}%" y="100%" dy="16">{:.0f}</text>)",
            kWhole * (tick * across + 0.5) / launches, tick * across);
  }
}

}  // namespace

Html drawMemoryPlan(const Routine& routine, const std::vector<LaunchLink>& links) {
  const auto launches = static_cast<double>(links.size());
  const auto bytes =
      static_cast<double>(std::max<int64_t>(routine.entry->example_arena_bytes(), 1));
  Html svg;
  svg.add(R"(<svg role="img" aria-label="The memory plan">)");
  drawAxes(launches, bytes, svg);
  for (const format::Buffer& buffer : routine.provenance.buffers()) {
    if (buffer.first_launch() >= links.size()) continue;
    const auto first = static_cast<int>(buffer.first_launch());
    const double height =
        std::max(kWhole * static_cast<double>(buffer.bytes()) / bytes, kLeastHeight);
    const double bottom = kWhole * (1 - static_cast<double>(buffer.offset()) / bytes);
    svg.add(R"(<a href="#{}"><rect class="{}" x="{:.3f}%" y="{:.2f}%" width="{:.3f}%" )"
            R"(height="{:.2f}%">)",
            links[first].target, links[first].classes, kWhole * first / launches, bottom - height,
            kWhole * (buffer.last_launch() + 1.0 - first) / launches, height);
    svg.add("<title>{} at offset {}, launches {} to {}\n{}: {}\n{}</title></rect></a>\n",
            formatBytes(buffer.bytes()), buffer.offset(), first, buffer.last_launch(),
            routine.kernelOf(first).name(),
            operatorsOf(routine, routine.provenance.launches(first)),
            routine.entry->launches(first).module());
  }
  return svg.add("</svg>");
}

uint64_t peakBytes(const Routine& routine) {
  // Sums wrap around, so a release is the addition of a complement.
  std::map<uint64_t, uint64_t> changes;
  for (const format::Buffer& buffer : routine.provenance.buffers()) {
    changes[buffer.first_launch()] += buffer.bytes();
    changes[uint64_t{buffer.last_launch()} + 1] -= buffer.bytes();
  }
  uint64_t inUse = 0;
  uint64_t peak = 0;
  for (const auto& [launch, change] : changes) peak = std::max(peak, inUse += change);
  return peak;
}

}  // namespace aotc::diagnostics::inspect
