// Parses the command line, and turns failures into messages and exit statuses.
#include <aotc/tensor.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstdio>

#include "cli/commands.h"
#include "ir/error.h"
#include "loader/error.h"

namespace aotc::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

/// The result lives as long as `command`, and is executed if that is chosen.
template <typename Command>
Command& bind(CLI::App& command) {
  auto arguments = std::make_shared<Command>();
  command.callback([arguments] { execute(*arguments); });
  return *arguments;
}

void addOperatorLibraries(CLI::App& command, std::vector<std::filesystem::path>& libraries) {
  command
      .add_option("--op-library", libraries, "Registers operators with libtorch; may be repeated")
      ->type_name("LIB")
      ->allow_extra_args(false);
}

void addCompileOptions(CLI::App& command, packager::CompileOptions& options) {
  command.add_option("--device", options.device, "Where the model will run: cpu, cuda or cpu,cuda")
      ->type_name("DEVICE")
      ->capture_default_str();
  command.add_option("--target", options.targets, "Instruction sets or GPUs, separated by commas")
      ->type_name("LIST")
      ->allow_extra_args(false)
      ->delimiter(',');
  command
      .add_option("--precision", options.precision,
                  "Of a float32 model's matmul, convolution and attention")
      ->type_name("DTYPE")
      ->check(CLI::IsMember({"tf32", "bfloat16", "float16"}));
  command.add_option("--quantize", options.quantize, "Store linear layers' weights in fewer bits")
      ->type_name("KIND")
      ->check(CLI::IsMember({"int8-weights", "int4-weights"}));
  command
      .add_option("--keep-float32", options.keepFloat32,
                  "Modules that those two leave alone; may be repeated")
      ->type_name("MODULE_GLOB")
      ->allow_extra_args(false);
  const auto setFormat = [&options](const std::string& format) {
    options.unpacked = format == "unpacked";
  };
  command.add_option_function<std::string>("--format", setFormat, "One file, or a directory")
      ->type_name("FORMAT")
      ->check(CLI::IsMember({"binary", "unpacked"}));
  const auto setWeights = [&options](const std::string& weights) {
    options.externalWeights = weights == "external";
  };
  command
      .add_option_function<std::string>("--weights", setWeights, "In the artifact, or loaded later")
      ->type_name("WHERE")
      ->check(CLI::IsMember({"embed", "external"}));
  command.add_flag("--compress", options.compress, "Apply zstd to the weights, for transport");
  const auto addOff = [&command](const char* name, bool& setting, const char* help) {
    command.add_flag_callback(name, [&setting] { setting = false; }, help);
  };
  addOff("--no-source-info", options.sourceInfo, "Leave out source paths and text");
  addOff("--no-cache", options.useCache, "Neither read nor write the compile cache");
  const auto addLabel = [&options](const std::string& label) {
    const size_t equals = label.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw CLI::ValidationError("--label", "expected KEY=VALUE, got '" + label + "'");
    }
    options.labels[label.substr(0, equals)] = label.substr(equals + 1);
  };
  command.add_option("--label", "Record a label in the metadata; may be repeated")
      ->type_name("KEY=VALUE")
      ->take_all()
      ->each(addLabel);
  command.add_flag("--allow-fallback", options.allowFallback,
                   "Call what cannot be compiled through libtorch");
  addOperatorLibraries(command, options.opLibraries);
  command.add_option("--op-schema", options.opSchemas, "Declares operators that the host supplies")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command.add_option("--dump", options.dumpDirectory, "Write every stage of the compiler here")
      ->type_name("DIR");
}

void addExport(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("export", "Compile a .pt2 archive to an artifact");
  auto& arguments = bind<ExportCommand>(command);
  command.add_option("archive", arguments.archive, "Written by torch.export.save")
      ->type_name("MODEL.pt2")
      ->required();
  command
      .add_option("-o,--output", arguments.output, "By default MODEL.so, or MODEL.aotc unpacked")
      ->type_name("PATH");
  command.add_option("--inputs", arguments.inputs, "Tensors to trace a TorchScript model on")
      ->type_name("FILE")
      ->allow_extra_args(false);
  addCompileOptions(command, arguments.options);
}

void addBundle(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("bundle", "Compile what a manifest lists to one artifact");
  Manifest& manifest = bind<BundleCommand>(command).manifest;
  // Options take effect in the order in which they are added, so the others override this one.
  const auto read = [&manifest](const std::string& path) { manifest = readManifest(path); };
  command.add_option_function<std::string>("manifest", read, "Options given here override its own")
      ->type_name("MANIFEST.toml")
      ->required();
  command
      .add_option("-o,--output", manifest.output,
                  "By default MANIFEST.so, or MANIFEST.aotc unpacked")
      ->type_name("PATH");
  addCompileOptions(command, manifest.options);
}

void addModelOptions(CLI::App& command, ModelOptions& arguments) {
  command.add_option("artifact", arguments.artifact)->type_name("PATH")->required();
  command.add_option("--inputs", arguments.inputs, ".npz, .npy or .safetensors; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command.add_option("--weights-file", arguments.weights, "Safetensors, or an index of shards")
      ->type_name("PATH");
  command.add_option("--entry", arguments.entry, "By default the first")->type_name("NAME");
  command.add_option("--device", arguments.device, "Such as cuda:1; by default the artifact's")
      ->type_name("DEVICE");
  command.add_option("--vendor-libraries", arguments.vendorLibraries, "Of cuBLASLt and cuDNN")
      ->type_name("USE")
      ->check(CLI::IsMember({"preferred", "required", "off"}))
      ->capture_default_str();
  command.add_option("--graphs", arguments.graphs, "For how many shapes to keep CUDA graphs")
      ->check(CLI::Range(0, 1 << 20))
      ->capture_default_str();
  command.add_option("--rank", arguments.rank, "Which shard of a bundle; by default 0");
  command.add_option("--threads", arguments.threads, "By default the usable cores")
      ->check(CLI::Range(1, 1024));
  addOperatorLibraries(command, arguments.opLibraries);
}

void addRun(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("run", "Run an artifact on tensors from files");
  auto& arguments = bind<RunCommand>(command);
  addModelOptions(command, arguments);
  command
      .add_option("--outputs", arguments.outputs,
                  "As for --inputs; without it a summary is printed")
      ->type_name("FILE");
  command.add_option("--seed", arguments.seed, "Keys the random numbers; by default fresh");
}

/// From such as "input_ids=8x128".
std::pair<std::string, std::vector<int64_t>> parseSizes(const std::string& text) {
  const size_t equals = text.rfind('=');
  bool isValid = equals != 0 && equals != std::string::npos && !text.ends_with('x');
  std::vector<int64_t> shape;
  for (const std::string& part : CLI::detail::split(text.substr(equals + 1), 'x')) {
    const char* end = part.data() + part.size();
    const auto [stop, error] = std::from_chars(part.data(), end, shape.emplace_back());
    isValid = isValid && error == std::errc() && stop == end && shape.back() >= 0;
  }
  if (isValid) return {text.substr(0, equals), shape};
  throw CLI::ValidationError("--sizes", "expected such as input_ids=8x128, got '" + text + "'");
}

void addTrialOptions(CLI::App& command, TrialOptions& arguments) {
  addModelOptions(command, arguments);
  command.add_option("--sizes", "Of an input to make up, such as ids=8x128; may be repeated")
      ->type_name("NAME=SIZES")
      ->take_all()
      ->each(
          [&arguments](const std::string& text) { arguments.sizes.push_back(parseSizes(text)); });
  const auto refuseNan = [](const std::string& text) {  // It passes the check of the range.
    if (std::isnan(std::strtod(text.c_str(), nullptr))) throw CLI::ValidationError("not a number");
  };
  CLI::Option* seconds = command.add_option("--seconds", arguments.seconds, "How long to measure")
                             ->check(CLI::Range(0.0, 1e6))
                             ->each(refuseNan)
                             ->capture_default_str();
  command.add_option("--calls", arguments.calls, "How many calls to measure, in place of a time")
      ->check(CLI::Range(1, 1'000'000'000))
      ->excludes(seconds);
  command.add_flag("--json", arguments.json, "Print the report as JSON");
}

void addBench(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("bench", "Measure latency, throughput and memory");
  auto& arguments = bind<BenchCommand>(command);
  addTrialOptions(command, arguments);
  command.add_option("--concurrency", arguments.concurrency, "Callers at once")
      ->check(CLI::Range(1, 128))
      ->capture_default_str();
}

void addProfile(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("profile", "Measure each kernel, and show its source");
  auto& arguments = bind<ProfileCommand>(command);
  addTrialOptions(command, arguments);
  command.add_option("--trace", arguments.trace, "Write the first calls for Perfetto, as JSON")
      ->type_name("FILE");
}

void addInspect(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("inspect", "Describe an artifact or a .pt2, running none of its code");
  auto& arguments = bind<InspectCommand>(command);
  command.add_option("path", arguments.path)->type_name("PATH")->required();
  command.add_flag("--json", arguments.json, "Print everything, as JSON");
}

void addConfig(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("config", "Print flags to build against the loader");
  auto& arguments = bind<ConfigCommand>(command);
  command.add_flag("--cflags", arguments.cflags, "For compiling");
  command.add_flag("--libs", arguments.libs, "For linking, rpath included");
  command.require_option(1, 0);
}

int run(int argc, char** argv) {
  CLI::App app("Compiles PyTorch models ahead of time, to run without Python or libtorch.", "aotc");
  app.set_version_flag("--version", fmt::format("aotc {}", aotc_version()));
  app.require_subcommand(0, 1);
  addExport(app);
  addBundle(app);
  addRun(app);
  addBench(app);
  addProfile(app);
  addInspect(app);
  addConfig(app);
  bind<OpsCommand>(*app.add_subcommand("ops", "List the operators that are compiled natively"));
  for (const char* name : {"export", "bundle", "run"}) {
    CLI::App* command = app.get_subcommand(name);
    const auto level = [](auto value) { return [value] { spdlog::set_level(value); }; };
    command->add_flag_callback("-q,--quiet", level(spdlog::level::warn), "Log only problems");
    command->add_flag_callback("-v,--verbose", level(spdlog::level::debug), "Log details");
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    spdlog::error("{}\n  help: run with --help", error.what());
    return kWrongUsage;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kWrongUsage;
  }
  if (std::fflush(stdout) != 0) throw UserError("cannot write to standard output");
  return 0;
}

int fail(const char* message, bool isOurs) {
  const char* note = "\n  this is a bug in aotc, not in your model; please report it";
  spdlog::error("{}{}", message, isOurs ? note : "");
  return kFailed;
}

}  // namespace
}  // namespace aotc::cli

int main(int argc, char** argv) {
  using aotc::cli::fail;
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes then gives an error that can be reported.
  spdlog::set_default_logger(spdlog::stderr_logger_mt("aotc"));
  spdlog::set_pattern("%l: %v");
  try {
    return aotc::cli::run(argc, argv);
  } catch (const aotc::UserError& error) {
    return fail(error.what(), false);
  } catch (const aotc::Error& error) {
    return fail(error.what(), error.code() == AOTC_INTERNAL);
  } catch (const aotc::loader::Error& error) {
    return fail(error.what(), error.code() == aotc::loader::Code::Internal);
  } catch (const std::system_error& error) {
    return fail(error.what(), false);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", false);
  } catch (const std::exception& error) {
    return fail(error.what(), true);
  }
}
