#include "support/spelling.h"

#include <llvm/ADT/StringRef.h>
#include <algorithm>
#include <array>
#include <cstdint>

namespace aotc::support {
namespace {

/// What other tools call the same thing, where the spelling is no guide.
constexpr auto kSynonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"build", "export"},         {"compile", "export"},  {"check", "verify"},
    {"test", "verify"},          {"info", "inspect"},    {"show", "inspect"},
    {"-V", "--version"},         {"--arch", "--target"}, {"--dtype", "--precision"},
    {"--batch-size", "--sizes"}, {"--shape", "--sizes"}, {"--iterations", "--calls"},
    {"-j", "--threads"},         {"-i", "--inputs"},     {"-o", "--outputs"},
    {"bf16", "bfloat16"},        {"fp16", "float16"},    {"half", "float16"},
    {"int4", "int4-weights"},    {"gpu", "cuda"},        {"avx2", "x86-64-v3"},
    {"avx512", "x86-64-v4"},     {"arm64", "aarch64"},
});

/// Case, leading dashes and the kind of separator are not held against a name.
std::string fold(std::string_view name) {
  std::string folded(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  for (char& c : folded) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    if (c == '_') c = '-';
  }
  return folded;
}

/// Letters to insert, delete or replace, or 1 if just one is out of place.
size_t editDistance(std::string_view a, std::string_view b) {
  const size_t distance = llvm::StringRef(a).edit_distance(b);
  // That counts a swap twice, and so would miss "rnu" for "run".
  return distance == 2 && std::ranges::is_permutation(a, b) ? 1 : distance;
}

/// The first of the likeliest, or empty.
std::string_view closestTo(std::string_view typed, const std::vector<std::string_view>& known) {
  constexpr size_t kLongest = 256;
  constexpr size_t kShortestPart = 3;
  if (typed.size() > kLongest) return {};
  for (const auto& [theirs, ours] : kSynonyms) {
    if (theirs == typed && std::ranges::count(known, ours) > 0) return ours;
  }
  const std::string wrong = fold(typed);
  std::string_view closest;
  size_t least = SIZE_MAX;
  for (const std::string_view name : known) {
    const std::string right = fold(name);
    const auto& shorter = wrong.size() < right.size() ? wrong : right;
    const auto& longer = wrong.size() < right.size() ? right : wrong;
    const bool isPart = shorter.size() >= kShortestPart &&
                        (longer.starts_with(shorter) || longer.ends_with(shorter));
    const size_t distance = editDistance(wrong, right);
    if (distance >= least || (!isPart && distance > longer.size() / 3)) continue;
    least = distance;
    closest = name;
  }
  return closest;
}

}  // namespace

std::string didYouMean(std::string_view typed, const std::vector<std::string_view>& known) {
  const std::string closest(closestTo(typed, known));
  return closest.empty() ? "" : "\n  help: did you mean '" + closest + "'?";
}

}  // namespace aotc::support
