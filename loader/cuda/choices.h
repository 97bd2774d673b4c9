// The algorithms that timing has found fastest. An artifact can carry them, so that every replica
// runs the same ones with no timing of its own.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace aotc::loader::cuda {

/// Any thread may use it, with no Scope.
class Choices {
 public:
  /// The part of an artifact that holds them: a line for each, with a tab between its platform, its
  /// shape and its algorithm.
  static constexpr std::string_view kPart = "choices.txt";

  struct Key {
    auto operator<=>(const Key&) const = default;

    /// A library's name, its version and a model of GPU.
    std::string platform;
    std::string shape;
  };

  /// Throws Error if the text is malformed.
  explicit Choices(std::string_view text);

  std::optional<std::string> find(const Key& key) const;
  /// Returns the choice that stands, which is another's if that came first. It takes the place of
  /// `failed`, if that is the one that it has.
  std::string add(const Key& key, const std::string& algorithm,
                  const std::optional<std::string>& failed);
  /// Some platform that starts with `prefix` and has choices, if there is one.
  std::optional<std::string> findPlatform(const std::string& prefix) const;

  size_t size() const;
  /// Changes whenever they do.
  uint64_t version() const { return version_; }
  /// Of all platforms. Equal choices give equal text.
  std::string text() const;

 private:
  mutable std::mutex mutex_;
  std::map<Key, std::string> algorithms_;
  std::atomic<uint64_t> version_ = 0;
};

}  // namespace aotc::loader::cuda
