#include "packager/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "kernels/target.h"
#include "loader/cpu/host.h"
#include "packager/calibration.h"
#include "support/compiler_error.h"
#include "support/spelling.h"

namespace aotc::packager {
namespace {

using lowering::Precision;

using loader::namesGpu;

/// Best first, since the loader takes the first that runs.
std::vector<std::string> chooseProcessors(std::vector<std::string> targets) {
  if (targets.empty()) {
    for (const loader::CpuTarget& target : loader::kCpuTargets) {
      if (target.isDefault && target.family == loader::hostFamily())
        targets.emplace_back(target.name);
    }
  }
  std::ranges::replace(targets, "native", std::string(loader::hostTarget()));
  for (const std::string& name : targets) {
    if (namesGpu(name)) throw UserError("{} is a GPU\n  help: add --device cuda", name);
    if (kernels::findTarget(name).family == kernels::findTarget(targets[0]).family) continue;
    throw UserError("{} and {} cannot share an artifact\n  help: export once for each", targets[0],
                    name);
  }
  std::ranges::sort(targets, std::greater(), [](const std::string& name) {
    return std::pair(loader::findCpuTarget(name)->rank, name);
  });
  targets.erase(std::ranges::unique(targets).begin(), targets.end());
  return targets;
}

Precision choosePrecision(const CompileOptions& options) {
  if (options.precision.empty()) return Precision::Full;
  if (options.precision == "bfloat16") return Precision::BFloat16;
  if (options.precision == "float16") return Precision::Float16;
  if (options.precision != "tf32") {
    throw UserError("there is no precision '{}'; expected tf32, bfloat16 or float16",
                    options.precision);
  }
  if (options.device == "cuda") return Precision::Tf32;
  throw UserError("only a GPU has tf32\n  help: add --device cuda, or choose bfloat16 or float16");
}

lowering::Scheme chooseScheme(const std::string& quantize) {
  if (quantize.empty()) return lowering::Scheme::None;
  const auto found = std::ranges::find(kSchemes, quantize);
  if (found != kSchemes.end()) return static_cast<lowering::Scheme>(1 + (found - kSchemes.begin()));
  throw UserError("there is no quantization '{}'; expected one of {}", quantize,
                  fmt::join(kSchemes, ", "));
}

/// `named` are those that the user has asked for.
std::set<int> chooseArchitectures(std::set<int> named, lowering::Scheme scheme) {
  constexpr int kFirstWithFloat8 = 89;
  const auto& defaults = loader::kDefaultCudaArchitectures;
  const int least = scheme == lowering::Scheme::Float8 ? kFirstWithFloat8 : 0;
  if (named.empty()) {
    for (const int architecture : defaults) named.insert(std::max(architecture, least));
  }
  if (*named.begin() >= least) return named;
  throw UserError(
      "{} cannot multiply float8 numbers, which --quantize fp8 needs\n"
      "  help: choose --target sm_89 or later, or --quantize int8",
      loader::cudaTargetName(*named.begin()));
}

}  // namespace

Settings::Settings(const CompileOptions& options) : sourceInfo(options.sourceInfo) {
  lowering.scheme = chooseScheme(options.quantize);
  std::vector<std::string> names;
  if (options.device == "cuda") {
    std::set<int> architectures;
    std::vector<std::string> hosts;
    for (const std::string& name : options.targets) {
      const bool namesHost = name == "native" || loader::findCpuTarget(name) != nullptr;
      namesHost ? hosts.push_back(name) : void(architectures.insert(kernels::architectureOf(name)));
    }
    architectures = chooseArchitectures(architectures, lowering.scheme);
    // The host does nothing but launch kernels.
    targets = {
        std::string(kernels::lowestOf(kernels::findTarget(chooseProcessors(hosts)[0])).name)};
    lowering.device = lowering::Device::Cuda;
    device = {lowering.device, {architectures.begin(), architectures.end()}};
    toolchain = toolchainOf(device);
    for (const int architecture : architectures)
      names.push_back(loader::cudaTargetName(architecture));
  } else if (options.device == "cpu") {
    targets = chooseProcessors(options.targets);
  } else {
    throw UserError("there is no device '{}'; expected cpu or cuda{}", options.device,
                    support::didYouMean(options.device, {"cpu", "cuda"}));
  }
  lowering.precision = choosePrecision(options);
  lowering.calibration = options.calibration;
  lowering.keepFloat32 = options.keepFloat32;
  if (options.precision.empty() && options.quantize.empty() && !options.keepFloat32.empty()) {
    throw UserError("--keep-float32 has no effect without --precision or --quantize");
  }

  names.insert(names.end(), targets.rbegin(), targets.rend());
  recorded = {{"device", options.device},
              {"source-info", options.sourceInfo ? "yes" : "no"},
              {"target", fmt::format("{}", fmt::join(names, ","))}};
  if (!options.precision.empty()) recorded["precision"] = options.precision;
  if (!options.quantize.empty()) recorded["quantize"] = options.quantize;
  if (options.calibration) recorded["calibration"] = fingerprintOf(*options.calibration);
  if (!options.keepFloat32.empty())
    recorded["keep-float32"] = fmt::format("{}", fmt::join(options.keepFloat32, " "));
}

std::vector<Settings> settingsFor(const CompileOptions& options) {
  if (options.device != "cpu,cuda" && options.device != "cuda,cpu") return {Settings(options)};
  CompileOptions forGpu = options;
  forGpu.device = "cuda";
  // What only a GPU has is not asked of the CPU.
  CompileOptions forCpu = options;
  forCpu.device = "cpu";
  std::erase_if(forCpu.targets, namesGpu);
  if (forCpu.precision == "tf32") {
    forCpu.precision.clear();
    if (forCpu.quantize.empty()) forCpu.keepFloat32.clear();
  }
  if (options.device.starts_with("cuda")) return {Settings(forGpu), Settings(forCpu)};
  return {Settings(forCpu), Settings(forGpu)};
}

}  // namespace aotc::packager
