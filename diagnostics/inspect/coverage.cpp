#include "diagnostics/inspect/coverage.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "diagnostics/inspect/layers.h"
#include "diagnostics/inspect/wording.h"
#include "packager/provenance.h"

namespace aotc::diagnostics::inspect {
namespace {

using Layers = std::vector<format::Layer>;

/// Those that several entry points have count once.
Layers layersOf(const format::Metadata& build) {
  using Counts = std::map<std::tuple<int, std::string, int64_t>, int>;
  Layers layers;
  Counts listed;
  for (const format::Entry& entry : build.entries()) {
    const format::Provenance provenance = packager::provenanceOf(entry, build);
    Counts own;
    for (const format::Layer& layer : provenance.layers()) {
      const Counts::key_type identity = {layer.kind(), layer.weight(), layer.weight_count()};
      if (++own[identity] <= listed[identity]) continue;
      ++listed[identity];
      layers.push_back(layer);
    }
  }
  return layers;
}

/// Such as "3 linear layers (2 int4, 1 int8) and 1 table (int8)".
std::string describe(const Layers& layers) {
  std::map<std::string, std::map<std::string, size_t>> counts;
  for (const format::Layer& layer : layers) ++counts[kindOf(layer)][layer.weight_format()];
  std::string text;
  for (size_t done = 0; const auto& [kind, formats] : counts) {
    size_t total = 0;
    std::vector<std::string> parts;
    for (const auto& [format, count] : formats) {
      total += count;
      parts.push_back(formats.size() == 1 ? format : fmt::format("{} {}", count, format));
    }
    if (done++ > 0) text += done == counts.size() ? " and " : ", ";
    text += fmt::format("{} ({})", counted(total, kind, kind + "s"), fmt::join(parts, ", "));
  }
  return text;
}

/// Of the elements of all parameters, rounded down. Some are in no layer, such as a norm's.
double percentageOf(const Layers& quantized, const format::Weights& weights) {
  std::map<std::string, double> read;
  for (const format::Layer& layer : quantized)
    read[layer.weight()] += static_cast<double>(layer.weight_count());
  double all = 0;
  double covered = 0;
  for (const format::Parameter& parameter : weights.parameters()) {
    double size = 1;
    for (const int64_t extent : parameter.shape()) size *= static_cast<double>(extent);
    double own = 0;
    // A bundle may put an entry point's name before a parameter's.
    for (const std::string& name : parameter.names()) own += read[name.substr(name.find(':') + 1)];
    all += size;
    covered += std::min(own, size);
  }
  return all > 0 ? std::floor(1000 * covered / all) / 10 : 0;
}

std::string hintOn(const Layers& floats, const format::Metadata& build) {
  const bool isCalibratedInt8 =
      optionOf(build, "quantize") == "int8" && !optionOf(build, "calibration").empty();
  if (build.device() != "cpu" || isCalibratedInt8 ||
      std::ranges::count(floats, format::Layer::CONVOLUTION, &format::Layer::kind) == 0) {
    return "";
  }
  return "; convolutions need --quantize int8 with --calibration";
}

/// A line for each of the large weights, or for several whose names differ only in a number.
std::string namesOf(const Layers& floats) {
  constexpr int64_t kFewestNamed = int64_t{1} << 14;
  format::Provenance large;
  for (format::Layer layer : floats) {
    if (layer.weight_count() < kFewestNamed) continue;
    layer.clear_module();
    *large.add_layers() = std::move(layer);
  }
  std::string text;
  for (const LayerGroup& group : groupLayers(large))
    text += fmt::format("  {}\n", printable(group.name));
  return text;
}

std::string coverageOf(const format::Metadata& build, const std::string& prefix) {
  Layers quantized;
  Layers floats;
  for (const format::Layer& layer : layersOf(build))
    (isQuantized(layer) ? quantized : floats).push_back(layer);
  std::string text = fmt::format("{}quantized {}: {}% of the weights\n", prefix,
                                 describe(quantized), percentageOf(quantized, build.weights()));
  if (floats.empty()) return text;
  return text + fmt::format("{}left {}{}\n", prefix, describe(floats), hintOn(floats, build)) +
         namesOf(floats);
}

}  // namespace

std::string coverageOf(const format::Metadata& metadata) {
  // Ranks are alike.
  const auto& others = metadata.other_builds();
  const auto second = std::ranges::find(others, 0U, &format::Metadata::rank);
  if (second == others.end()) return coverageOf(metadata, "");
  return coverageOf(metadata, metadata.device() + ": ") +
         coverageOf(*second, second->device() + ": ");
}

}  // namespace aotc::diagnostics::inspect
