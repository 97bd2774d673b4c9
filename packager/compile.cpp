#include "packager/compile.h"

#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include <algorithm>

#include "exporter/pt2/reader.h"
#include "ir/text.h"
#include "kernels/generate.h"
#include "loader/container_writer.h"
#include "loader/cpu.h"
#include "loader/error.h"
#include "packager/dump.h"
#include "packager/link.h"
#include "packager/metadata.h"
#include "packager/weights.h"

namespace aotc::packager {
namespace {

/// Best first, since the loader takes the first that runs.
std::vector<std::string> chooseTargets(const CompileOptions& options) {
  if (options.device != "cpu") {
    throw UserError("this release cannot compile for the device '{}'; expected cpu",
                    options.device);
  }
  std::vector<std::string> targets = options.targets;
  if (targets.empty()) targets = {"x86-64-v3", "x86-64-v4"};
  std::ranges::replace(targets, "native", std::string(loader::hostTarget()));
  std::ranges::sort(targets, std::greater(), [](const std::string& name) {
    return std::pair(kernels::findTarget(name).vectorBytes, name);
  });
  targets.erase(std::ranges::unique(targets).begin(), targets.end());
  return targets;
}

/// Reports each stage as it starts, and logs how long it took.
class Stages {
 public:
  explicit Stages(const CompileOptions& options) : options_(options) {}

  template <typename Body>
  auto run(std::string_view name, const Body& body) {
    name_ = name;
    advance(0, 1);
    const spdlog::stopwatch watch;
    auto result = body();
    spdlog::debug("{}: {:.3f} s", name, watch.elapsed().count());
    return result;
  }

  void advance(size_t done, size_t total) const {
    if (options_.progress) options_.progress(name_, done, total);
  }

 private:
  const CompileOptions& options_;
  std::string_view name_;
};

}  // namespace

void compile(const std::filesystem::path& archive, const std::filesystem::path& output,
             const CompileOptions& options) {
  const std::vector<std::string> targets = chooseTargets(options);
  std::vector<kernels::Function> functions;
  functions.reserve(targets.size());
  for (const std::string& name : targets)
    functions.push_back({kEntryName, nullptr, kernels::findTarget(name)});
  Stages stages(options);
  Dump dump(options.dumpDirectory);

  exporter::Program program = stages.run("reading", [&] { return exporter::readArchive(archive); });
  dump.stage("import", "ir", [&] { return print(program.graph); });

  const lowering::Lowered lowered = stages.run("lowering", [&] {
    try {
      return lowering::lower(std::move(program.graph),
                             [&](auto... stage) { dump.stage(stage...); });
    } catch (const UserError& error) {
      throw UserError("{}: {}", archive.string(), error.what());
    }
  });

  const std::string code = stages.run("generating code", [&] {
    for (kernels::Function& function : functions) function.schedule = &lowered.run;
    kernels::Observer observer{[&](size_t done, size_t total) { stages.advance(done, total); }};
    if (dump.isWanted()) {
      observer.text = [&](const std::string& text) {
        dump.stage("cpu", "ll", [&] { return text; });
      };
    }
    return link(kernels::generate(functions, observer));
  });

  const Weights weights =
      stages.run("preparing weights", [&] { return prepareWeights(program, lowered); });

  stages.run("writing", [&] {
    const format::Metadata metadata = describe(program, lowered, targets, options);
    container::write(output, {loader::bytesOf(code), &metadata, weights.pieces},
                     options.unpacked ? container::Format::Unpacked : container::Format::Binary);
    return true;
  });
}

}  // namespace aotc::packager
