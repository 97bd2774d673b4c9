// Artifacts around the code in model.c, run on the emulated driver.
#pragma once

#include <cuda.h>

#include "tests/cuda/emulator/control.h"
#include "tests/loader/fixture.h"

namespace aotc::test {

using Ints = std::vector<int64_t>;

/// The same entry points for a GPU. A stateless recipe gains "prefix", "flatten", "matmul",
/// "convolve" and "launch".
Recipe forCuda(Recipe recipe = Recipe::stateless());

/// Fails if a test breaks a rule of the driver's, or leaves anything behind.
class CudaTest : public ArtifactTest {
 protected:
  CudaTest();
  ~CudaTest() override;

  /// It logs to `ptxWarnings` that the driver compiles its code, and the rest to `warnings`.
  CompiledArtifact load(const Recipe& recipe = forCuda(), LoadOptions options = {});

  std::vector<std::string> warnings, ptxWarnings;
};

void expectNothingAlive();

/// How much one of the emulator's counters grows.
int64_t growthOf(const char* counter, const std::function<void()>& action);

/// Memory with nothing after its end, which starts `offset` bytes after an aligned address.
std::shared_ptr<std::byte> deviceCopyOf(const void* data, size_t bytes, size_t offset = 0,
                                        int device = 0);

template <typename T>
Tensor onGpu(const std::vector<T>& values, Shape shape, Shape strides = {}, size_t offset = 0,
             int device = 0) {
  return Tensor::share(deviceCopyOf(values.data(), values.size() * sizeof(T), offset, device),
                       detail::dtypeOf<T>(), std::move(shape), std::move(strides))
      .on(Device::cuda(device));
}

/// What lies at the tensor's address now. The emulator does no work until something waits for it.
template <typename T = float>
std::vector<T> contentsOf(const Tensor& tensor, int64_t count = -1) {
  EXPECT_EQ(tensor.device().type, AOTC_CUDA);
  std::vector<T> values(count < 0 ? tensor.numel() : count);
  const auto address = reinterpret_cast<uint64_t>(tensor.bytes());
  EXPECT_EQ(emulated_cuda_read(values.data(), address, values.size() * sizeof(T)), 0);
  return values;
}

template <typename T>
void overwrite(const Tensor& tensor, const std::vector<T>& values) {
  const auto address = reinterpret_cast<uint64_t>(tensor.bytes());
  EXPECT_EQ(emulated_cuda_write(address, values.data(), values.size() * sizeof(T)), 0);
}

/// Inputs of the first entry point: rows that are all `value`, and no bias.
std::vector<Tensor> rowsOf(float value, int64_t rows = 1);
/// Makes the first four weights 1, `value`, `value` and `value`.
void loadTable(const CompiledArtifact& model, float value);

/// One of the caller's. Its context is current only within its own functions.
class Stream {
 public:
  Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  void* get() const { return stream_; }
  void wait() const;

  /// Captures `work` as PyTorch does, in the mode that forbids most.
  std::shared_ptr<CUgraphExec_st> capture(const std::function<void()>& work) const;
  /// And waits.
  void replay(const std::shared_ptr<CUgraphExec_st>& graph) const;

 private:
  void inContext(const std::function<void()>& work) const;

  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
};

}  // namespace aotc::test
