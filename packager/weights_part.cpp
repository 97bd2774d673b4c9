#include "packager/weights_part.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "loader/format/abi.h"
#include "loader/format/digest.h"

namespace aotc::packager {
namespace {

using support::Bytes;

Bytes paddingAfter(Bytes bytes) {
  static constexpr std::array<std::byte, AOTC_ABI_ALIGNMENT> kZeros{};
  return Bytes(kZeros).first(support::roundUp(bytes.size(), kZeros.size()) - bytes.size());
}

/// The fixed part, and then each tensor, with its padding.
support::Pieces cut(const format::Weights& weights, Bytes block) {
  if (block.size() == weights.fixed_bytes()) return {block};
  std::set<uint64_t> ends = {block.size()};
  for (const format::Parameter& parameter : weights.parameters())
    ends.insert(parameter.offsets().begin(), parameter.offsets().end());
  for (const format::Preparation& preparation : weights.preparations())
    ends.insert(preparation.outputs().begin(), preparation.outputs().end());
  support::Pieces pieces;
  uint64_t begin = 0;
  for (const uint64_t end : ends) pieces.push_back(block.subspan(begin, end - begin)), begin = end;
  return pieces;
}

class Part {
 public:
  explicit Part(bool remembers) : remembers_(remembers) {}

  void add(format::Weights& weights, Bytes block, bool mayReuse) {
    for (bool isFixed = true; const Bytes tensor : cut(weights, block)) {
      const uint64_t offset = store(tensor, std::exchange(isFixed, false), mayReuse);
      auto& extents = *weights.mutable_extents();
      if (extents.empty() || extents.rbegin()->offset() + extents.rbegin()->bytes() != offset)
        extents.Add()->set_offset(offset);
      extents.rbegin()->set_bytes(extents.rbegin()->bytes() + tensor.size());
    }
  }

  const support::Pieces& pieces() const { return pieces_; }

 private:
  uint64_t store(Bytes tensor, bool isFixed, bool mayReuse) {
    // Each extent is a copy of its own to the GPU, which a few bytes are not worth.
    constexpr size_t kLeastReused = 4096;
    const support::Pieces padded = {tensor, paddingAfter(tensor)};
    if (remembers_ && tensor.size() >= kLeastReused) {
      const auto [found, isNew] = offsets_.try_emplace(
          {isFixed, loader::digestOf(padded, *support::ThreadPool::shared())}, size_);
      if (!isNew && mayReuse) return found->second;
    }
    pieces_.insert(pieces_.end(), padded.begin(), padded.end());
    return std::exchange(size_, size_ + support::sizeOf(padded));
  }

  bool remembers_;
  support::Pieces pieces_;
  uint64_t size_ = 0;
  /// A fixed part matches only another, since a loader keeps it when it discards the rest.
  std::map<std::pair<bool, loader::Digest>, uint64_t> offsets_;
};

}  // namespace

support::Pieces layOutWeights(const std::vector<format::Metadata*>& builds,
                              const support::Pieces& blocks) {
  if (builds.size() == 1) return blocks;
  const auto isForGpu = [](const format::Metadata* build) { return build->device() != "cpu"; };
  Part part(std::ranges::any_of(builds, isForGpu));
  for (const bool forGpu : {false, true}) {
    for (size_t i = 0; i < builds.size(); ++i) {
      if (isForGpu(builds[i]) == forGpu) part.add(*builds[i]->mutable_weights(), blocks[i], forGpu);
    }
  }
  return part.pieces();
}

}  // namespace aotc::packager
