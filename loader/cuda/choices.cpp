#include "loader/cuda/choices.h"

#include "loader/names.h"

namespace aotc::loader::cuda {

Choices::Choices(std::string_view text) {
  for (size_t number = 1; !text.empty(); ++number) {
    const auto refuse = [&] {
      throw Error(Code::Corrupt, "the artifact is damaged: line ", number, " of ", kPart,
                  " is malformed; copy it again, or export and tune it again");
    };
    const auto take = [&](char end) {
      const size_t length = text.find_first_of("\t\n");
      if (length == 0 || length == std::string_view::npos || text[length] != end) refuse();
      std::string field(text.substr(0, length));
      text.remove_prefix(length + 1);
      return field;
    };
    Key key{take('\t'), take('\t')};
    if (!algorithms_.emplace(std::move(key), take('\n')).second) refuse();
  }
}

std::optional<std::string> Choices::find(const Key& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = algorithms_.find(key);
  return found != algorithms_.end() ? std::optional(found->second) : std::nullopt;
}

std::string Choices::add(const Key& key, const std::string& algorithm,
                         const std::optional<std::string>& failed) {
  const std::scoped_lock lock(mutex_);
  std::string& chosen = algorithms_.try_emplace(key, algorithm).first->second;
  if (chosen == failed) chosen = algorithm;
  ++version_;
  return chosen;
}

std::optional<std::string> Choices::findPlatform(const std::string& prefix) const {
  const std::scoped_lock lock(mutex_);
  const auto found = algorithms_.lower_bound({prefix, ""});
  if (found == algorithms_.end() || !found->first.platform.starts_with(prefix)) return {};
  return found->first.platform;
}

size_t Choices::size() const {
  const std::scoped_lock lock(mutex_);
  return algorithms_.size();
}

std::string Choices::text() const {
  const std::scoped_lock lock(mutex_);
  std::string lines;
  for (const auto& [key, algorithm] : algorithms_) {
    lines += concat(key.platform, "\t", key.shape, "\t", algorithm, "\n");
  }
  return lines;
}

}  // namespace aotc::loader::cuda
