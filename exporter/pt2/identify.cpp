#include "exporter/pt2/identify.h"

#include <algorithm>

#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExport =
    "save the model with torch.export.save(torch.export.export(model, args), \"model.pt2\")";
constexpr std::string_view kFetchAgain = "copy, download or save it again";
constexpr std::string_view kRunIt = "run it with `aotc run`, or give the .pt2 that it came from";

[[noreturn]] void refuse(std::string_view what, std::string_view help) {
  throw UserError("{}\n  help: {}", what, help);
}

[[noreturn]] void refuseWeightsOnly(std::string_view what) {
  refuse(fmt::format("this is {}, not an exported program", what),
         fmt::format("load it into its module in Python, then {}", kExport));
}

/// ONNX has no magic number, but starts with a small `ir_version` and then another known field.
bool looksLikeOnnx(std::string_view text) {
  return text.size() > 3 && text[0] == '\x08' && text[1] > 0 && text[1] < 32 &&
         "\x12\x1a\x22\x28\x32\x3a\x42"sv.find(text[2]) != std::string_view::npos;
}

[[noreturn]] void refuseFile(std::string_view text) {
  if (text.empty()) refuse("the file is empty", kFetchAgain);
  if (text.starts_with("version https://git-lfs")) {
    refuse("this is a Git LFS pointer, not the file that it stands for", "run `git lfs pull`");
  }
  if (text.starts_with("\177ELF")) {
    refuse("this is compiled code, such as an aotc artifact, not an exported program", kRunIt);
  }
  if (text.size() > 9 && text.substr(5, 4) == "\0\0\0{"sv) refuseWeightsOnly("a safetensors file");
  if (text.starts_with('\x80') &&
      text.substr(0, 32).find("\x8a\x0a\x6c\xfc") != std::string_view::npos) {
    refuseWeightsOnly("a torch.save checkpoint in the legacy format");
  }
  if (looksLikeOnnx(text)) {
    refuse("this is an ONNX model, not a PyTorch exported program",
           fmt::format("go back to the PyTorch module, and {}", kExport));
  }
  refuse("this is not a .pt2 archive", kExport);
}

}  // namespace

Zip openZip(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    refuse("this is a directory, not a .pt2 archive", "give the file that torch.export.save wrote");
  }
  const Bytes file = mapFile(path);
  if (path.extension() == ".toml")
    refuse("this is a manifest, not a .pt2 archive", "compile it with `aotc bundle`");
  if (!file.text().starts_with("PK")) refuseFile(file.text());
  try {
    return Zip(file);
  } catch (const UserError& error) {
    refuse(error.what(), kFetchAgain);
  }
}

void refuseZip(const Zip& zip) {
  const auto has = [&](std::string_view part) {
    return std::ranges::any_of(zip.names(), [&](const std::string& name) {
      return ("/" + name).find(part) != std::string::npos;
    });
  };
  if (has("/data/aotinductor/")) {
    refuse("this is an AOTInductor package, which holds compiled code but no exported program",
           kExport);
  }
  if (has("/data.pkl") && has("/constants.pkl")) {
    refuse(
        "this is a TorchScript model, not an exported program",
        fmt::format(
            "compile it at fixed sizes with --inputs FILE, or go back to the Python module, and {}",
            kExport));
  }
  if (has("/data.pkl")) refuseWeightsOnly("a torch.save checkpoint");
  if (has("/archive_format")) {
    refuse("this .pt2 archive holds no program, as when torch.export.save fails midway",
           "save it again, and check that no exception is raised");
  }
  refuse("this is a zip archive, but it holds no exported program", kExport);
}

}  // namespace aotc::exporter
