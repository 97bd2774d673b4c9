#include "loader/cuda/vendors.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "loader/cuda/wheels.h"
#include "loader/format/artifact.pb-c.h"

namespace aotc::loader::cuda {
namespace {

std::optional<size_t> versionOf(const lt::Api& api) { return api.cublasLtGetVersion(); }
std::optional<size_t> versionOf(const dnn::Api& api) { return api.cudnnGetVersion(); }
std::optional<size_t> versionOf(const fft::Api& /*api*/) { return {}; }

}  // namespace

const void* scalarOf(bool one, int64_t dtype) {
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  if (dtype == AOTC__FORMAT__DTYPE__FLOAT64) return &kDoubles[one ? 1 : 0];
  return &kFloats[one ? 1 : 0];
}

std::string nameOf(std::span<const std::byte> words) {
  std::string name;
  for (uint64_t word = 0; words.size() >= sizeof(word); words = words.subspan(sizeof(word))) {
    std::memcpy(&word, words.data(), sizeof(word));
    char digits[2 * sizeof(word)];
    if (!name.empty()) name += '.';
    name.append(digits, std::to_chars(digits, std::end(digits), word, 16).ptr);
  }
  return name;
}

Vendors::Vendors(std::shared_ptr<const Device> device, std::span<char* const> wanted,
                 Settings settings, const Log& log)
    : device_(std::move(device)), settings_(std::move(settings)), log_(log) {
  if (settings_.policy == AOTC_VENDOR_OFF) return;
  std::ranges::move(findWheelFolders(), std::back_inserter(settings_.folders));
  const auto openIfWanted = [&](auto& library, std::string_view name, auto open) {
    if (std::ranges::count(wanted, name) == 0 || ifPresent(library, open).api) return;
    library.absence = doWithout(library, Error(Code::Device, library.absence));
  };
  openIfWanted(cublasLt_, "cublasLt", lt::open);
  openIfWanted(cudnn_, "cudnn", dnn::open);
  openIfWanted(cufft_, "cufft", fft::open);
}

template <typename Api, typename Open>
void Vendors::openLibrary(Library<Api>& library, Open open) const {
  const std::optional<size_t> version =
      versionOf(library.api.emplace(open(*device_, settings_.folders)));
  if (!version) return;
  library.platform = concat(library.name, " ", *version, " on ", device_->model());
  const std::optional<std::string> other = choices().findPlatform(concat(library.name, " "));
  if (other && !choices().findPlatform(library.platform)) {
    log_.warn(concat("the artifact's algorithms were chosen for ", *other, ", and are passed over ",
                     "for ", library.platform, "; warm it up or tune it here to choose again"));
  }
}

template <typename Api, typename Open>
const Vendors::Library<Api>& Vendors::ifPresent(Library<Api>& library, Open open) const {
  if (settings_.policy == AOTC_VENDOR_OFF) return library;
  std::call_once(library.isTried, [&] {
    try {
      openLibrary(library, open);
    } catch (const Error& error) {
      library.absence = error.what();
    }
  });
  return library;
}

const Vendors::Library<lt::Api>& Vendors::cublasLtIfPresent() const {
  return ifPresent(cublasLt_, lt::open);
}

const Vendors::Library<dnn::Api>& Vendors::cudnnIfPresent() const {
  return ifPresent(cudnn_, dnn::open);
}

std::string Vendors::doWithout(const char* name, const char* work, std::atomic_flag& hasFailed,
                               const Error& why) const {
  if (settings_.policy == AOTC_VENDOR_REQUIRED) {
    throw Error(Code::Device, name, " is required, and cannot be used: ", why.what());
  }
  std::string reason = concat(name, " cannot be used (", why.what(), ")");
  if (!hasFailed.test_and_set()) {
    log_.warn(concat(reason, ", so ", work, " runs on aotc's own kernels, which are slower"));
  }
  return reason;
}

}  // namespace aotc::loader::cuda
