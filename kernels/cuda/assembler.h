// NVIDIA's ptxas, which is all that compiling for CUDA needs of the toolkit.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace aotc::kernels::cuda {

class Assembler {
 public:
  struct Output {
    std::string cubin;
    /// The registers, shared memory and spills of each kernel, as ptxas words them.
    std::string report;
  };

  /// Throws UserError, saying how to install it, if there is no ptxas.
  explicit Assembler(std::vector<int> architectures);

  const std::vector<int>& architectures() const { return architectures_; }
  /// Changes whenever the program does.
  std::string identity() const;
  /// Any thread may call it.
  Output assemble(const std::string& ptx, int architecture) const;

 private:
  std::filesystem::path program_;
  std::vector<int> architectures_;
};

}  // namespace aotc::kernels::cuda
