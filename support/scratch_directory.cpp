#include "support/scratch_directory.h"

#include <cstdlib>

#include "support/compiler_error.h"
#include "support/error.h"

namespace aotc::support {
namespace {

StagingDirectory makeDirectory() {
  const char* named = secure_getenv("TMPDIR");
  const char* parent = named != nullptr && *named != '\0' ? named : "/tmp";
  try {
    return {std::filesystem::absolute(parent), fmt::format("create temporary files in {}", parent)};
  } catch (const Error& error) {
    throw UserError("{}\n  help: set TMPDIR to a writable directory", error.what());
  }
}

}  // namespace

ScratchDirectory::ScratchDirectory() : directory_(makeDirectory()) {}

}  // namespace aotc::support
