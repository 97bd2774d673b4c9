#include "kernels/cuda/assembler.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <llvm/Support/Program.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "support/compiler_error.h"
#include "support/file.h"
#include "support/process.h"
#include "support/scratch_directory.h"

namespace aotc::kernels::cuda {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHowToInstall =
    "help: run `pip install nvidia-cuda-nvcc` where aotc is installed, or install the CUDA Toolkit "
    "and set CUDA_HOME; AOTC_PTXAS may also name the program";

bool isProgram(const fs::path& path) {
  return access(path.c_str(), X_OK) == 0 && !fs::is_directory(path);
}

/// NVIDIA's wheel, in the Python environment that this program is in.
std::vector<fs::path> wheelPrograms() {
  std::vector<fs::path> found;
  std::error_code error;
  const fs::path self = fs::read_symlink("/proc/self/exe", error);
  // Our own wheel has this program in aotc/bin.
  if (const fs::path package = self.parent_path().parent_path(); package.filename() == "aotc") {
    found.push_back(package.parent_path() / "nvidia/cu13/bin/ptxas");
  }
  for (const auto& python :
       fs::directory_iterator(self.parent_path().parent_path() / "lib", error)) {
    if (python.path().filename().string().starts_with("python")) {
      found.push_back(python.path() / "site-packages/nvidia/cu13/bin/ptxas");
    }
  }
  return found;
}

fs::path findProgram() {
  if (const char* named = secure_getenv("AOTC_PTXAS"); named != nullptr && *named != '\0') {
    if (isProgram(named)) return named;
    throw UserError("AOTC_PTXAS is {}, which is not a program\n  {}", named, kHowToInstall);
  }
  std::vector<fs::path> candidates;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = secure_getenv(variable))
      candidates.push_back(fs::path(root) / "bin/ptxas");
  }
  for (const fs::path& path : wheelPrograms()) candidates.push_back(path);
  if (const auto onPath = llvm::sys::findProgramByName("ptxas")) candidates.emplace_back(*onPath);
  candidates.emplace_back("/usr/local/cuda/bin/ptxas");
  for (const fs::path& path : candidates) {
    if (isProgram(path)) return path;
  }
  throw UserError("compiling for CUDA needs ptxas, which was not found\n  {}", kHowToInstall);
}

std::string contentsOf(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(text).str();
}

}  // namespace

Assembler::Assembler(std::vector<int> architectures)
    : program_(findProgram()), architectures_(std::move(architectures)) {}

std::string Assembler::identity() const {
  return fmt::format("{} {} {}", fs::canonical(program_).string(), fs::file_size(program_),
                     fs::last_write_time(program_).time_since_epoch().count());
}

Assembler::Output Assembler::assemble(const std::string& ptx, int architecture) const {
  const support::ScratchDirectory directory;
  const std::string source = directory.file("kernels.ptx");
  const std::string cubin = directory.file("kernels.cubin");
  const std::string log = directory.file("log");
  if (!(std::ofstream(source) << ptx << std::flush)) throw UserError("cannot write {}", source);
  const std::string program = program_;
  const std::string target = fmt::format("-arch=sm_{}", architecture);
  const support::Descriptor report(open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (!report.valid()) support::throwErrno("create " + log);
  support::Process ptxas({program, target, "-v", source, "-o", cubin},
                         {.output = report.get(),
                          .errors = report.get(),
                          .help = fmt::format("\n  {}", kHowToInstall)});
  const int status = ptxas.wait();
  Output output{contentsOf(cubin), contentsOf(log)};
  if (status == 0 && !output.cubin.empty()) return output;
  // Only a fault in the PTX is reported with a line of it.
  if (output.report.find("kernels.ptx, line") != std::string::npos &&
      output.report.find("Unsupported .version") == std::string::npos) {
    throw InternalError("ptxas refused the code:\n{}", output.report);
  }
  throw UserError("{} failed for sm_{}: {}\n  it may be too old for that target\n  {}", program,
                  architecture, output.report, kHowToInstall);
}

}  // namespace aotc::kernels::cuda
