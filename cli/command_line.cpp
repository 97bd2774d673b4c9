// The one definition of the commands and their options.
#include "cli/command_line.h"

#include <aotc/tensor.h>
#include <spdlog/spdlog.h>

#include <charconv>

#include "cli/commands.h"
#include "cli/parser.h"
#include "loader/format/targets.h"

namespace aotc::cli {
namespace {

struct Example {
  /// What follows "aotc ".
  std::string_view words;
  std::string_view effect;
};

std::string textOf(std::initializer_list<Example> examples) {
  std::string text;
  for (const auto& [words, effect] : examples)
    text += fmt::format("\n  # {}\n  aotc {}", effect, words);
  return text;
}

/// The arguments live as long as the command, and are executed if that is chosen.
template <typename Arguments>
std::pair<CLI::App&, Arguments&> addCommand(CLI::App& app, const char* name, const char* summary,
                                            std::initializer_list<Example> examples) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.footer(textOf(examples));
  auto arguments = std::make_shared<Arguments>();
  command.callback([arguments] { execute(*arguments); });
  return {command, *arguments};
}

void addOperatorLibraries(CLI::App& command, std::vector<std::filesystem::path>& libraries) {
  command.add_option("--op-library", libraries, "A library that registers operators with libtorch")
      ->type_name("LIB")
      ->allow_extra_args(false);
}

std::vector<std::string> targetNames() {
  std::vector<std::string> names = {"native"};
  for (const loader::CpuTarget& target : loader::kCpuTargets) names.emplace_back(target.name);
  std::ranges::transform(loader::kCudaArchitectures, std::back_inserter(names),
                         loader::cudaTargetName);
  return names;
}

void addCalibration(CLI::App& command, packager::CalibrationRequest& request) {
  command
      .add_option("--calibration", request.samples,
                  "Typical inputs for --quantize: a tensor file, or a folder of them")
      ->type_name("PATH")
      ->allow_extra_args(false);
  const auto setBound = [&request](double bound) { request.maxError = bound; };
  command
      .add_option_function<double>("--max-error", setBound,
                                   "Keep layers in float until the relative error on those is "
                                   "at most this")
      ->type_name("E")
      ->check(positiveNumber());
}

void addCompileOptions(CLI::App& command, packager::CompileOptions& options,
                       packager::CalibrationRequest& calibration) {
  command.add_option("--device", options.device, "Where the model will run")
      ->type_name("DEVICE")
      ->check(suchAs({"cpu", "cuda", "cpu,cuda"}))
      ->capture_default_str();
  command.add_option("--target", options.targets, "Instruction sets or GPUs, separated by commas")
      ->type_name("LIST")
      ->check(suchAs(targetNames()))
      ->allow_extra_args(false)
      ->delimiter(',');
  command
      .add_option("--precision", options.precision,
                  "Narrow a float32 model's matmul, convolution and attention")
      ->type_name("DTYPE")
      ->check(oneOf({"tf32", "bfloat16", "float16"}));
  command.add_option("--quantize", options.quantize, "Compute with numbers of fewer bits")
      ->type_name("KIND")
      ->check(oneOf(packager::kSchemes));
  addCalibration(command, calibration);
  command
      .add_option("--keep-float32", options.keepFloat32,
                  "Modules that --precision and --quantize leave alone")
      ->type_name("MODULE_GLOB")
      ->allow_extra_args(false);
  const auto setFormat = [&options](const std::string& format) {
    options.unpacked = format == "unpacked";
  };
  command.add_option_function<std::string>("--format", setFormat, "One file, or a directory")
      ->type_name("FORMAT")
      ->check(oneOf({"binary", "unpacked"}));
  const auto setWeights = [&options](const std::string& weights) {
    options.externalWeights = weights == "external";
  };
  command
      .add_option_function<std::string>("--weights", setWeights,
                                        "Keep them in the artifact, or load them later")
      ->type_name("WHERE")
      ->check(oneOf({"embed", "external"}));
  command.add_flag("--compress", options.compress, "Apply zstd to the weights, for transport");
  const auto addOff = [&command](const char* name, bool& setting, const char* help) {
    command.add_flag_callback(name, [&setting] { setting = false; }, help);
  };
  addOff("--no-source-info", options.sourceInfo, "Leave out source paths and text");
  addOff("--no-cache", options.useCache, "Neither read nor write the compile cache");
  addOff("--no-sync", options.sync, "Do not wait for the disk, for a temporary output");
  const auto addLabel = [&options](const std::string& label) {
    const size_t equals = label.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw CLI::ValidationError("expected KEY=VALUE, got '" + label + "'");
    }
    options.labels[label.substr(0, equals)] = label.substr(equals + 1);
  };
  command.add_option("--label", "Record a label in the metadata")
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

CLI::Option* addEmbedTest(CLI::App& command, bool& embeds) {
  return command.add_flag_callback(
      "--embed-test", [&embeds] { embeds = true; },
      "Store the sample inputs and eager's results, for `aotc verify`");
}

void addExport(CLI::App& app) {
  auto [command, arguments] = addCommand<ExportCommand>(
      app, "export", "Compile a .pt2 archive to an artifact",
      {{"export model.pt2", "Write model.so, for this family of CPUs"},
       {"export model.pt2 --device cuda --target sm_90 -o h100.so", "Compile for one kind of GPU"},
       {"export model.pt2 --quantize int8-weights --keep-float32 'lm_head'",
        "Shrink all linear layers but one"},
       {"export model.pt2 --quantize int8 --calibration samples --max-error 0.02",
        "Compute in 8 bits, as far as an error of 2% allows"}});
  command.add_option("archive", arguments.archive, "Written by torch.export.save")
      ->type_name("MODEL.pt2")
      ->required();
  command
      .add_option("-o,--output", arguments.output, "By default MODEL.so, or MODEL.aotc unpacked")
      ->type_name("PATH");
  command.add_option("--inputs", arguments.inputs, "Tensors to trace a TorchScript model on")
      ->type_name("FILE")
      ->allow_extra_args(false);
  addCompileOptions(command, arguments.options, arguments.calibration);
  addEmbedTest(command, arguments.embedsTest)->excludes("--inputs");
}

void addBundle(CLI::App& app) {
  auto [command, arguments] = addCommand<BundleCommand>(
      app, "bundle", "Compile what a manifest lists to one artifact",
      {{"bundle service.toml", "Write service.so"},
       {"bundle service.toml --device cuda -o gpu.so", "Override the manifest's options"}});
  packager::Manifest& manifest = arguments.manifest;
  // Options take effect in the order in which they are added, so the others override this one.
  const auto read = [&manifest, &parsed = command](const std::string& path) {
    // After a mistyped option, this may be its value.
    if (parsed.remaining_size() == 0 && parsed.count("--help") == 0)
      manifest = packager::readManifest(path);
  };
  command.add_option_function<std::string>("manifest", read, "Options given here override its own")
      ->type_name("MANIFEST.toml")
      ->required();
  command
      .add_option("-o,--output", manifest.output,
                  "By default MANIFEST.so, or MANIFEST.aotc unpacked")
      ->type_name("PATH");
  addCompileOptions(command, manifest.options, manifest.calibration);
  addEmbedTest(command, manifest.embedsTest);
}

void addModelOptions(CLI::App& command, diagnostics::ModelOptions& arguments) {
  command.add_option("artifact", arguments.artifact, "Written by export or bundle")
      ->type_name("ARTIFACT")
      ->required();
  command.add_option("--inputs", arguments.inputs, "Tensors in .npz, .npy or .safetensors")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command
      .add_option("--weights-file", arguments.weights,
                  "Weights to load: safetensors, or an index of shards")
      ->type_name("PATH");
  command.add_option("--entry", arguments.entry, "The entry point; by default the first")
      ->type_name("NAME");
  command.add_option("--device", arguments.device, "Such as cuda:1; by default the artifact's")
      ->type_name("DEVICE");
  command
      .add_option("--vendor-libraries", arguments.vendorLibraries,
                  "Whether to use cuBLASLt, cuDNN and cuFFT")
      ->type_name("USE")
      ->check(oneOf({"preferred", "required", "off"}))
      ->capture_default_str();
  command.add_option("--graphs", arguments.graphs, "For how many shapes to keep CUDA graphs")
      ->type_name("N")
      ->check(integerWithin(0, 1 << 20))
      ->capture_default_str();
  command.add_option("--rank", arguments.rank, "Which shard of a bundle; by default 0")
      ->type_name("N");
  command.add_option("--blocks", arguments.blocks, "Of a paged cache; by default the artifact's")
      ->type_name("N")
      ->check(integerWithin(1, INT32_MAX));
  command.add_option("--threads", arguments.threads, "For each call; by default the usable cores")
      ->type_name("N")
      ->check(integerWithin(1, 1024));
  addOperatorLibraries(command, arguments.opLibraries);
}

void addRun(CLI::App& app) {
  auto [command, arguments] = addCommand<RunCommand>(
      app, "run", "Run an artifact on tensors from files",
      {{"run model.so --inputs x.npy", "Print the start of each output"},
       {"run model.so --inputs in.npz --outputs out.npz", "Keep the outputs"}});
  addModelOptions(command, arguments);
  command
      .add_option("--outputs", arguments.outputs, "Write the outputs here, and print no summary")
      ->type_name("FILE");
  command.add_option("--seed", arguments.seed, "Keys the random numbers; by default fresh")
      ->type_name("N");
}

void addServe(CLI::App& app) {
  auto [command, arguments] = addCommand<ServeCommand>(
      app, "serve", "Serve a language model's bundle through vLLM",
      {{"serve chat.so", "Answer OpenAI's API on http://127.0.0.1:8000"},
       {"serve chat.so --host 0.0.0.0 --port 80", "Answer other machines too"}});
  command
      .add_option("bundle", arguments.bundle,
                  "A paged decoder. Any option of `vllm serve` may follow it")
      ->type_name("ARTIFACT")
      ->required();
  command.add_option("--host", arguments.host, "Where to listen; by default 127.0.0.1")
      ->type_name("ADDRESS");
  command.add_option("--port", arguments.port, "By default 8000")
      ->type_name("N")
      ->check(integerWithin(0, 65535));
  command.add_option("--device", arguments.device, "Such as cuda:1; by default the artifact's")
      ->type_name("DEVICE");
  command.add_option("--threads", arguments.threads, "For all ranks; by default the usable cores")
      ->type_name("N")
      ->check(integerWithin(1, 1024));
  command.allow_extras()->parse_complete_callback(
      [&flags = arguments.flags, &parsed = command] { flags = parsed.remaining(); });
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
  throw CLI::ValidationError("expected such as input_ids=8x128, got '" + text + "'");
}

void addCallOptions(CLI::App& command, diagnostics::CallOptions& arguments) {
  addModelOptions(command, arguments);
  command.add_option("--sizes", "The shape of an input to make up, such as ids=8x128")
      ->type_name("NAME=SIZES")
      ->take_all()
      ->each(
          [&arguments](const std::string& text) { arguments.sizes.push_back(parseSizes(text)); });
}

void addReportOptions(CLI::App& command, diagnostics::CallOptions& arguments, bool& json) {
  addCallOptions(command, arguments);
  command.add_flag("--json", json, "Print the report as JSON");
}

void addVerify(CLI::App& app) {
  auto [command, arguments] = addCommand<VerifyCommand>(
      app, "verify", "Check an artifact, and find the node at fault",
      {{"verify model.so", "Check the checksums, and replay any embedded test"},
       {"verify model.so --against model.pt2", "Compare with eager PyTorch"},
       {"verify model.so --against model.pt2 --samples samples --max-error 0.02",
        "Fail if the error on your own data is above 2%"},
       {"verify model.so --check-finite --inputs in.npz", "Find where a NaN comes from"}});
  command.add_option("--against", arguments.against, "Run this archive in eager, and compare")
      ->type_name("MODEL.pt2");
  command.add_flag("--check-finite", arguments.checksFinite, "Find the first NaN; needs no torch");
  command
      .add_option("--samples", arguments.samples,
                  "Inputs to check on: a tensor file, or a folder of them")
      ->type_name("PATH")
      ->allow_extra_args(false);
  const auto setBound = [&limit = arguments.maxError](double bound) { limit = bound; };
  command
      .add_option_function<double>("--max-error", setBound,
                                   "Fail if an output's relative error is above this")
      ->type_name("E")
      ->check(positiveNumber());
  command.add_flag("--layers", arguments.ranksLayers,
                   "Rank the layers by what they add to the error");
  addReportOptions(command, arguments, arguments.json);
}

void addBenchmarkOptions(CLI::App& command, diagnostics::BenchmarkOptions& arguments, bool& json) {
  addReportOptions(command, arguments, json);
  CLI::Option* seconds = command.add_option("--seconds", arguments.seconds, "How long to measure")
                             ->type_name("S")
                             ->check(numberWithin(0, 1'000'000))
                             ->capture_default_str();
  command.add_option("--calls", arguments.calls, "How many calls to measure, in place of a time")
      ->type_name("N")
      ->check(integerWithin(1, 1'000'000'000))
      ->excludes(seconds);
}

void addBench(CLI::App& app) {
  auto [command, arguments] = addCommand<BenchCommand>(
      app, "bench", "Measure latency, throughput and memory",
      {{"bench model.so", "Make up inputs of the example's sizes"},
       {"bench model.so --sizes input_ids=8x128 --concurrency 4", "Four callers at once"}});
  addBenchmarkOptions(command, arguments, arguments.json);
  command.add_option("--concurrency", arguments.concurrency, "Callers at once")
      ->type_name("N")
      ->check(integerWithin(1, 128))
      ->capture_default_str();
}

void addProfile(CLI::App& app) {
  auto [command, arguments] = addCommand<ProfileCommand>(
      app, "profile", "Measure each kernel, and show its source",
      {{"profile model.so", "Find the slowest kernels"},
       {"profile model.so --inputs in.npz --trace trace.json", "Also write a timeline"}});
  addBenchmarkOptions(command, arguments, arguments.json);
  command.add_option("--trace", arguments.trace, "Write the first calls for Perfetto, as JSON")
      ->type_name("FILE");
}

void addTune(CLI::App& app) {
  auto [command, arguments] = addCommand<TuneCommand>(
      app, "tune", "Time the GPU libraries' algorithms, and keep the fastest",
      {{"tune model.so -o tuned.so", "For the example's sizes"},
       {"tune tuned.so --sizes input_ids=32x128 -o tuned.so", "Add those for another size"}});
  command
      .add_option("-o,--output", arguments.output, "Where to save the artifact with its choices")
      ->type_name("PATH")
      ->required();
  addCallOptions(command, arguments);
}

void addInspect(CLI::App& app) {
  auto [command, arguments] = addCommand<InspectCommand>(
      app, "inspect", "Describe an artifact or a .pt2, running none of its code",
      {{"inspect model.so", "Show the signature, targets, weights, kernels and copies"},
       {"inspect model.pt2", "Say whether it will compile natively"},
       {"inspect model.so --html model.html", "Link source lines to kernels, and draw the arena"},
       {"inspect new.so --compatible-with old.so", "Fail if it cannot replace the old one"}});
  command.add_option("path", arguments.path, "An artifact or a .pt2 archive")
      ->type_name("PATH")
      ->required();
  command.add_flag("--json", arguments.json, "Print everything, as JSON");
  command.add_option("--html", arguments.html, "Write one page that works offline")
      ->type_name("FILE");
  command
      .add_option("--compatible-with", arguments.old,
                  "Fail if the signature is narrower, or the requirements higher")
      ->type_name("OLD");
}

void addConfig(CLI::App& app) {
  auto [command, arguments] = addCommand<ConfigCommand>(
      app, "config", "Print flags to build against the loader",
      {{"config --cflags --libs", "For a program that is compiled and linked in one step"},
       {"config --cmake-dir", "For CMake, as the value of aotc_DIR"},
       {"config --triton-backends", "For tritonserver, as its --backend-directory"}});
  CLI::Option* cflags = command.add_flag("--cflags", arguments.cflags, "For compiling");
  CLI::Option* libs = command.add_flag("--libs", arguments.libs, "For linking, rpath included");
  CLI::Option* cmakeDir =
      command.add_flag("--cmake-dir", arguments.cmakeDir, "The folder of the CMake package")
          ->excludes(cflags, libs);
  command
      .add_flag("--triton-backends", arguments.tritonBackends,
                "The folder of the backend for Triton Inference Server")
      ->excludes(cflags, libs, cmakeDir);
}

void addOps(CLI::App& app) {
  addCommand<OpsCommand>(app, "ops", "List the operators that are compiled natively",
                         {{"ops | grep conv", "Look for an operator"}});
}

void addCompletion(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("completion", "Print a script that completes commands in a shell");
  command.footer(
      textOf({{"completion bash > ~/.local/share/bash-completion/completions/aotc", "For bash"},
              {"completion zsh > \"$fpath[1]/_aotc\"", "For zsh"},
              {"completion fish > ~/.config/fish/completions/aotc.fish", "For fish"}}));
  const CLI::Option* shell = command.add_option("shell", "Which shell")
                                 ->type_name("SHELL")
                                 ->check(oneOf({"bash", "zsh", "fish"}))
                                 ->required();
  command.callback(
      [&app, shell] { fmt::print("{}", completionScript(shell->results().at(0), usageOf(app))); });
}

void addLogLevels(CLI::App& command) {
  const auto level = [](auto value) { return [value] { spdlog::set_level(value); }; };
  CLI::Option* quiet =
      command.add_flag_callback("-q,--quiet", level(spdlog::level::warn), "Log only problems");
  command.add_flag_callback("-v,--verbose", level(spdlog::level::debug), "Log details")
      ->excludes(quiet);
}

}  // namespace

void runCommandLine(int argc, char** argv) {
  CLI::App app("Compile PyTorch models ahead of time, to run without Python or libtorch", "aotc");
  app.footer(textOf({{"export model.pt2", "Compile what torch.export.save wrote, to model.so"},
                     {"run model.so --inputs x.npy", "Call it"},
                     {"export --help", "Show a command's options"}}));
  app.set_help_flag("-h,--help", "Print this help");
  app.set_version_flag("--version", fmt::format("aotc {}", aotc_version()), "Print the version");
  app.require_subcommand(0, 1);
  addExport(app);
  addBundle(app);
  addRun(app);
  addServe(app);
  addVerify(app);
  addBench(app);
  addProfile(app);
  addTune(app);
  addInspect(app);
  addConfig(app);
  addOps(app);
  addCompletion(app);
  addLogLevels(app);
  for (CLI::App* command : app.get_subcommands({})) addLogLevels(*command);
  parse(app, argc, argv);
}

}  // namespace aotc::cli
