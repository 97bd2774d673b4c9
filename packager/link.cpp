#include "packager/link.h"

#include <lld/Common/Driver.h>
#include <llvm/Support/raw_ostream.h>

#include <cstring>
#include <fstream>
#include <mutex>

#include "support/compiler_error.h"
#include "support/scratch_directory.h"

LLD_HAS_DRIVER(elf)

namespace aotc::packager {

std::string link(const std::vector<std::string>& objects) {
  const support::ScratchDirectory directory;  // LLD reads and writes only files.
  const std::string output = directory.file("library.so");
  std::vector<std::string> arguments = {"ld.lld",
                                        "-shared",
                                        "--no-undefined",
                                        "-znoexecstack",
                                        "--eh-frame-hdr",
                                        "--threads=1",
                                        "--no-mmap-output-file",
                                        "-o",
                                        output};
  for (size_t i = 0; i < objects.size(); ++i) {
    arguments.push_back(directory.file(fmt::format("{}.o", i)));
    if (!(std::ofstream(arguments.back(), std::ios::binary) << objects[i] << std::flush)) {
      throw UserError("cannot write {}: {}", arguments.back(), std::strerror(errno));
    }
  }
  std::vector<const char*> pointers;
  pointers.reserve(arguments.size());
  for (const std::string& argument : arguments) pointers.push_back(argument.c_str());

  std::string messages;
  llvm::raw_string_ostream stream(messages);
  static std::mutex linker;  // LLD keeps its state in globals.
  const std::scoped_lock lock(linker);
  if (lld::lldMain(pointers, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0) {
    if (messages.find(output) != std::string::npos) throw UserError("{}", messages);
    throw InternalError("linking failed: {}", messages);
  }
  std::ifstream library(output, std::ios::binary);
  return {std::istreambuf_iterator<char>(library), {}};
}

}  // namespace aotc::packager
