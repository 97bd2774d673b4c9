// A model that can be replaced while it is being called.
#pragma once

#include <aotc/artifact.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>
#include <vector>

class LiveModel {
 public:
  using Pointer = std::shared_ptr<const aotc::CompiledArtifact>;

  /// `trial` is given each artifact before any caller is, and refuses it by throwing.
  LiveModel(std::filesystem::path path, std::function<void(const aotc::CompiledArtifact&)> trial)
      : path_(std::move(path)), trial_(std::move(trial)), current_(load()) {}

  /// Hold it for one request. An artifact is unloaded when its last holder lets go.
  Pointer current() const {
    const std::lock_guard lock(reading_);
    return current_;
  }

  /// Loads the path again, while calls go on. If this throws, nothing has changed.
  Pointer reload() {
    const std::lock_guard oneAtATime(reloading_);
    Pointer next = load();
    const Pointer old = current();
    if (!serves(next->inputs(), old->inputs(), takesAllOf) ||
        !serves(next->outputs(), old->outputs(), isLike)) {
      throw std::runtime_error("the new artifact has other inputs or outputs, or narrower sizes");
    }
    // `old` outlives this lock, so that no request waits for it to be unloaded.
    const std::lock_guard lock(reading_);
    current_ = next;
    return next;
  }

 private:
  Pointer load() const {
    const auto model = aotc::CompiledArtifact::load(path_);
    trial_(model);
    return std::make_shared<const aotc::CompiledArtifact>(model);
  }

  static bool isLike(const aotc::Port& next, const aotc::Port& old) {
    return next.name == old.name && next.dtype == old.dtype &&
           next.minShape.size() == old.minShape.size();
  }

  static bool takesAllOf(const aotc::Port& next, const aotc::Port& old) {
    if (!isLike(next, old)) return false;
    for (size_t d = 0; d < old.minShape.size(); ++d) {
      if (next.minShape[d] > old.minShape[d] || next.maxShape[d] < old.maxShape[d]) return false;
    }
    return true;
  }

  static bool serves(const std::vector<aotc::Port>& next, const std::vector<aotc::Port>& old,
                     bool (*fits)(const aotc::Port&, const aotc::Port&)) {
    return std::equal(next.begin(), next.end(), old.begin(), old.end(), fits);
  }

  const std::filesystem::path path_;
  const std::function<void(const aotc::CompiledArtifact&)> trial_;
  mutable std::mutex reading_;
  std::mutex reloading_;
  Pointer current_;
};
