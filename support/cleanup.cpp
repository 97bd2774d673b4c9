#include "support/cleanup.h"

#include <mutex>
#include <vector>

namespace aotc::support {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<const Cleanup*> pending;
};

/// Never destroyed, since a signal may come while the process exits.
Registry* registry = nullptr;

}  // namespace

Cleanup::Cleanup(Action undo, const Action& make) : undo_(std::move(undo)) {
  if (registry == nullptr) {
    make();
    return;
  }
  const std::scoped_lock lock(registry->mutex);
  make();
  registry->pending.push_back(this);
}

Cleanup::~Cleanup() {
  if (registry == nullptr) return;
  const std::scoped_lock lock(registry->mutex);
  std::erase(registry->pending, this);
}

void Cleanup::enable() { registry = new Registry; }

void Cleanup::undoAll() {
  registry->mutex.lock();
  for (; !registry->pending.empty(); registry->pending.pop_back()) {
    registry->pending.back()->undo_();
  }
}

void discard(const std::filesystem::path& path) {
  // Under its old name, a tree could gain files, or be put to use when it is half removed.
  const std::filesystem::path doomed = path.string() + ".discarded";
  std::error_code error;
  std::filesystem::rename(path, doomed, error);
  std::filesystem::remove_all(error ? path : doomed, error);
}

}  // namespace aotc::support
