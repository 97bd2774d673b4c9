#include <spdlog/spdlog.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "diagnostics/inspect/compatibility.h"
#include "diagnostics/inspect/views.h"
#include "diagnostics/inspect/wording.h"
#include "support/compiler_error.h"
#include "support/file.h"

namespace aotc::cli {
namespace {

namespace fs = std::filesystem;
namespace inspect = diagnostics::inspect;
using inspect::Subject;

void refuseArchive(const fs::path& path) {
  if (!inspect::isArchive(path)) return;
  throw UserError("{}: --compatible-with compares artifacts\n  help: compile it with `aotc export`",
                  path.string());
}

void writePage(const Subject& subject, const fs::path& path) {
  const std::string page = pageOf(subject);
  withErrorContext(path.string(), [&] {
    support::replaceWithFile(path, {support::bytesOf(page)}, /*executable=*/false);
  });
  spdlog::info("wrote {}", path.string());
}

}  // namespace

void execute(const InspectCommand& command) {
  if (command.html) {
    checkOutputFile(*command.html);
    refuseReplacing(command.path, "what it describes", *command.html);
    if (command.old) refuseReplacing(*command.old, "the old artifact", *command.html);
  }
  if (command.old) refuseArchive(command.path), refuseArchive(*command.old);

  const Subject subject(command.path);
  std::optional<std::vector<std::string>> causes;
  if (command.old) causes = findIncompatibilities(subject, Subject(*command.old));
  if (command.html) writePage(subject, *command.html);
  if (command.json) fmt::print("{}", jsonOf(subject, causes));
  if (!command.json && !command.html && !command.old) fmt::print("{}", summaryOf(subject));
  if (!causes) return;

  const std::string fresh = command.path.string();
  const std::string old = command.old->string();
  if (causes->empty()) {
    if (!command.json) fmt::print("{} can replace {}\n", fresh, old);
    return;
  }
  std::string list;
  for (const std::string& cause : *causes) list += "\n  " + inspect::printable(cause);
  throw UserError("{} cannot replace {}:{}", fresh, old, list);
}

}  // namespace aotc::cli
