// Reads what an artifact says about itself.
//
// The compiler writes artifact.proto through protobuf's C++ classes. The loader reads it through
// protobuf-c, which is small, has no global state, and links statically into a shared library:
// Debian's libprotobuf-lite.a cannot, since it is not position-independent.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "loader/format/artifact.pb-c.h"
#include "loader/names.h"

namespace aotc::loader {

namespace schema {
using Entry = Aotc__Format__Entry;
using Metadata = Aotc__Format__Metadata;
using Preparation = Aotc__Format__Preparation;
using Port = Aotc__Format__Port;
using Site = Aotc__Format__Site;
using State = Aotc__Format__State;
using Variant = Aotc__Format__Variant;
using Parameter = Aotc__Format__Parameter;
using SavedPart = Aotc__Format__SavedPart;
using Weights = Aotc__Format__Weights;
using DType = Aotc__Format__DType;
}  // namespace schema

/// The names in `required_features` that this release understands.
constexpr std::string_view kExternalWeightsFeature = "external-weights";
constexpr std::string_view kCudaFeature = "cuda";
constexpr std::string_view kThreadScratchFeature = "thread-scratch";
constexpr std::string_view kCpuFeaturesFeature = "cpu-features";
constexpr std::string_view kBlocksFeature = "blocks";
constexpr std::string_view kCudaFourierFeature = "cuda-fourier";
constexpr std::string_view kCudaAttentionFeature = "cuda-attention";
constexpr std::string_view kCudaExtendedMatmulFeature = "cuda-extended-matmul";
constexpr std::string_view kCudaWorkspaceFeature = "cuda-workspace";
constexpr std::array kKnownFeatures = {
    kExternalWeightsFeature,    kCudaFeature,          kThreadScratchFeature,
    kCpuFeaturesFeature,        kBlocksFeature,        kCudaFourierFeature,
    kCudaExtendedMatmulFeature, kCudaAttentionFeature, kCudaWorkspaceFeature};

/// Copies share the message.
class Metadata {
 public:
  static constexpr size_t kMaxBytes = size_t{256} << 20;

  /// Parses a zstd-compressed message. Throws Error. What it says may still be inconsistent.
  explicit Metadata(Bytes compressed);

  const schema::Metadata* operator->() const { return message_.get(); }

  /// This one, and then its other builds.
  std::vector<Metadata> builds() const;

  /// Every field that this release knows, under its name in the schema, with enums by name.
  std::string toJson() const;

 private:
  std::shared_ptr<const schema::Metadata> message_;
};

}  // namespace aotc::loader
