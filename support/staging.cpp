#include "support/staging.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>

namespace aotc::support {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = ".aotc-staging-";
constexpr std::string_view kRandomPart = "XXXXXX";

Descriptor openDirectory(const fs::path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

void removeAbandoned(const fs::path& parent) {
  // On a network's file system, the lock of another machine's process may not show.
  if (!isLocal(openDirectory(parent / "."))) return;
  std::error_code error;
  for (fs::directory_iterator next(parent, error), end; next != end; next.increment(error)) {
    const std::string name = next->path().filename();
    if (!name.starts_with(kPrefix) || name.size() != kPrefix.size() + kRandomPart.size()) continue;
    const Descriptor found = openDirectory(next->path());
    if (found.valid() && statusOf(found).st_uid == geteuid() &&
        flock(found.get(), LOCK_EX | LOCK_NB) == 0) {
      fs::remove_all(next->path(), error);
    }
  }
}

}  // namespace

StagingDirectory::StagingDirectory(const fs::path& parent, std::string_view action)
    : cleanup_([this] { discard(path_); }, [&] { make(parent, action); }) {}

StagingDirectory::~StagingDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void StagingDirectory::make(const fs::path& parent, std::string_view action) {
  removeAbandoned(parent);
  // Until it is locked, another process may take it for abandoned.
  do {
    std::string name = (parent / kPrefix).string().append(kRandomPart);
    if (mkdtemp(name.data()) == nullptr) throwErrno(action);
    path_ = name;
    handle_ = openDirectory(path_);
    if (!handle_.valid() && errno != ENOENT) throwErrno(action);
    flock(handle_.get(), LOCK_EX);  // Where there are no locks, nothing is taken for abandoned.
  } while (access(path_.c_str(), F_OK) != 0 && errno == ENOENT);
}

}  // namespace aotc::support
