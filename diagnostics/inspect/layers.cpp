#include "diagnostics/inspect/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <set>

namespace aotc::diagnostics::inspect {
namespace {

/// A name, around the first of its parts that is a number.
struct Pattern {
  std::string before;
  std::optional<uint32_t> number;
  std::string after;
};

Pattern patternOf(const std::string& name) {
  for (size_t start = 0; start < name.size();) {
    const size_t end = std::min(name.find('.', start), name.size());
    uint32_t number = 0;
    std::from_chars(name.data() + start, name.data() + end, number);
    if (name.compare(start, end - start, std::to_string(number)) == 0)
      return {name.substr(0, start), number, name.substr(end)};
    start = end + 1;
  }
  return {name};
}

/// Such as "7" or "{0-3,5}".
std::string spell(const std::set<uint32_t>& numbers) {
  std::vector<std::string> runs;
  for (auto next = numbers.begin(); next != numbers.end();) {
    const uint32_t first = *next;
    uint32_t last = first;
    while (++next != numbers.end() && *next == last + 1) ++last;
    runs.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  const std::string list = fmt::format("{}", fmt::join(runs, ","));
  return numbers.size() > 1 ? "{" + list + "}" : list;
}

}  // namespace

std::string nameOf(const format::Layer& layer) {
  return layer.module().empty() ? layer.weight() : layer.module();
}

std::string kindOf(const format::Layer& layer) {
  switch (layer.kind()) {
    case format::Layer::LINEAR: return layer.experts() > 0 ? "expert layer" : "linear layer";
    case format::Layer::CONVOLUTION: return "convolution";
    case format::Layer::TABLE: return "table";
    case format::Layer::OTHER: return "other weight";
    default: return "layer";
  }
}

std::string precisionOf(const format::Layer& layer) {
  const std::string& activations = layer.activation_format();
  if (activations.empty() || activations == layer.weight_format()) return layer.weight_format();
  return layer.weight_format() + " x " + activations;
}

bool isQuantized(const format::Layer& layer) {
  const std::string& format = layer.weight_format();
  return format.starts_with("int") || format == "float8" || format == "float4";
}

bool hasNarrowLayers(const format::Provenance& provenance) {
  return std::ranges::any_of(provenance.layers(), [](const format::Layer& layer) {
    return precisionOf(layer) != "float32";
  });
}

std::vector<LayerGroup> groupLayers(const format::Provenance& provenance) {
  std::vector<LayerGroup> groups;
  std::vector<std::set<uint32_t>> numbers;
  std::map<std::tuple<std::string, std::string, int, std::string>, size_t> positions;
  for (const format::Layer& layer : provenance.layers()) {
    const auto [before, number, after] = patternOf(nameOf(layer));
    const auto [found, isNew] =
        positions.try_emplace({before, after, layer.kind(), precisionOf(layer)}, groups.size());
    if (isNew) groups.push_back({.first = &layer, .count = 0}), numbers.emplace_back();
    ++groups[found->second].count;
    if (number) numbers[found->second].insert(*number);
  }
  for (size_t i = 0; i < groups.size(); ++i) {
    const Pattern pattern = patternOf(nameOf(*groups[i].first));
    groups[i].name = pattern.before + spell(numbers[i]) + pattern.after;
  }
  return groups;
}

}  // namespace aotc::diagnostics::inspect
