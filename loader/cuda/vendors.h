// The copies of cuBLASLt, cuDNN and cuFFT that a model has opened.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "loader/cuda/choices.h"
#include "loader/cuda/log.h"
#include "loader/cuda/plan.h"

namespace aotc::loader::cuda {

/// Any thread may use it.
class Vendors {
 public:
  struct Settings {
    aotc_vendor_libraries policy;
    /// Where to look first.
    std::vector<std::filesystem::path> folders;
    std::shared_ptr<Choices> choices;
  };

  template <typename Api>
  struct Library {
    const char* name;
    const char* work;
    std::optional<Api> api;
    /// Why there is no `api`.
    std::string absence = "vendor libraries are off";
    /// As in `Choices::Key`. Empty if the library offers no choice.
    std::string platform;
    mutable std::atomic_flag hasFailed;
    /// Guards `api`, `absence` and `platform`.
    std::once_flag isTried;
  };

  /// `wanted` names libraries as the metadata does. Throws Error if one is required and missing.
  Vendors(std::shared_ptr<const Device> device, std::span<char* const> wanted, Settings settings,
          const Log& log);

  const Library<lt::Api>& cublasLt() const { return cublasLt_; }
  const Library<dnn::Api>& cudnn() const { return cudnn_; }
  const Library<fft::Api>& cufft() const { return cufft_; }
  /// Likewise, but they open it if the model did not want it. Its absence is then no news.
  const Library<lt::Api>& cublasLtIfPresent() const;
  const Library<dnn::Api>& cudnnIfPresent() const;
  Choices& choices() const { return *settings_.choices; }

  /// Warns the first time, or throws if the library is required. Returns the reason.
  template <typename Api>
  std::string doWithout(const Library<Api>& library, const Error& why) const {
    return doWithout(library.name, library.work, library.hasFailed, why);
  }

 private:
  std::string doWithout(const char* name, const char* work, std::atomic_flag& hasFailed,
                        const Error& why) const;
  template <typename Api, typename Open>
  void openLibrary(Library<Api>& library, Open open) const;
  template <typename Api, typename Open>
  const Library<Api>& ifPresent(Library<Api>& library, Open open) const;

  std::shared_ptr<const Device> device_;
  Settings settings_;
  Log log_;
  mutable Library<lt::Api> cublasLt_{"cuBLASLt", "matmul"};
  mutable Library<dnn::Api> cudnn_{"cuDNN", "convolution"};
  Library<fft::Api> cufft_{"cuFFT", "a Fourier transform"};
};

}  // namespace aotc::loader::cuda
