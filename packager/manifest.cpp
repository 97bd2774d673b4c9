#include "packager/manifest.h"

#include <fmt/format.h>
#include <llvm/ADT/ArrayRef.h>
#include <llvm/Support/ConvertUTF.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

#include "kernels/target.h"
#include "support/compiler_error.h"
#include "support/spelling.h"

namespace aotc::packager {
namespace {

namespace fs = std::filesystem;

constexpr const char* kBackslashHelp =
    "\n  help: a backslash in double quotes starts an escape; use / or single quotes";

/// A key and its value. Its functions throw UserError if that is not what they read.
class Field {
 public:
  using Reader = std::function<void(const Field&)>;

  Field(const fs::path& manifest, std::string_view key, const toml::node& node)
      : manifest_(&manifest), key_(key), node_(&node) {}

  const std::string& key() const { return key_; }
  const toml::node& node() const { return *node_; }
  std::string origin() const {
    return fmt::format("{}:{}", manifest_->string(), node_->source().begin.line);
  }

  template <typename... Arguments>
  [[noreturn]] void refuse(fmt::format_string<Arguments...> text, Arguments&&... arguments) const {
    throw UserError("{}: {}", origin(), fmt::format(text, std::forward<Arguments>(arguments)...));
  }

  bool flag() const { return as<bool>("true or false"); }
  int64_t integer() const { return as<int64_t>("an integer"); }
  std::string text() const { return as<std::string>("a string"); }

  double positiveNumber() const {
    const std::optional<double> value = node_->is_number() ? node_->value<double>() : std::nullopt;
    if (value && *value > 0 && std::isfinite(*value)) return *value;
    refuse("'{}' must be a positive number, such as 0.02", key_);
  }

  std::string choice(const std::vector<std::string_view>& allowed) const {
    if (std::ranges::count(allowed, text()) > 0) return text();
    refuse("'{}' cannot be '{}'; expected {}{}", key_, text(), fmt::join(allowed, " or "),
           support::didYouMean(text(), allowed));
  }

  /// With forward slashes.
  std::string pathText() const {
    std::string written = text();
    if (written.empty()) refuse("'{}' is an empty path", key_);
    if (std::ranges::any_of(written, [](unsigned char c) { return c < ' '; })) {
      refuse("the path of '{}' has a control character{}", key_, kBackslashHelp);
    }
    std::ranges::replace(written, '\\', '/');
    return written;
  }

  fs::path path() const { return manifest_->parent_path() / pathText(); }

  fs::path file() const {
    std::error_code ignored;
    if (fs::is_regular_file(path(), ignored)) return path();
    refuse("there is no file {}", path().string());
  }

  fs::path fileOrFolder() const {
    std::error_code ignored;
    if (fs::exists(path(), ignored)) return path();
    refuse("there is no file or folder {}", path().string());
  }

  /// An array's items, or else the one value.
  std::vector<Field> items() const {
    if (!node_->is_array()) return {*this};
    std::vector<Field> all;
    for (const toml::node& item : *node_->as_array()) all.emplace_back(*manifest_, key_, item);
    return all;
  }

  /// A table's, in the order of the file.
  std::vector<Field> members() const {
    if (!node_->is_table()) refuse("'{}' must be a table", key_);
    std::vector<Field> all;
    for (const auto& [key, node] : *node_->as_table())
      all.emplace_back(*manifest_, key.str(), node);
    std::ranges::sort(all, {}, [](const Field& field) {
      return std::pair(field.node_->source().begin.line, field.node_->source().begin.column);
    });
    return all;
  }

  void read(const std::map<std::string_view, Reader>& readers) const {
    for (const Field& member : members()) {
      if (const auto found = readers.find(member.key_); found != readers.end()) {
        found->second(member);
        continue;
      }
      std::vector<std::string_view> keys;
      for (const auto& [key, reader] : readers) keys.push_back(key);
      member.refuse("there is no key '{}'{}; the keys are {}{}", member.key_,
                    key_.empty() ? "" : " in the table '" + key_ + "'", fmt::join(keys, ", "),
                    support::didYouMean(member.key_, keys));
    }
  }

 private:
  template <typename T>
  T as(const char* expected) const {
    if (const std::optional<T> value = node_->value_exact<T>()) return *value;
    refuse("'{}' must be {}", key_, expected);
  }

  const fs::path* manifest_;
  std::string key_;
  const toml::node* node_;
};

/// Windows PowerShell writes this by default.
std::string fromUtf16(const std::string& bytes, const fs::path& path) {
  std::string text;
  if (llvm::convertUTF16ToUTF8String(llvm::ArrayRef(bytes.data(), bytes.size()), text)) return text;
  throw UserError("{}: cannot read it as UTF-16; save it as UTF-8", path.string());
}

toml::table parse(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path)) {
    throw UserError("{}: {}", path.string(), std::strerror(file ? EISDIR : errno));
  }
  if (path.extension() == ".pt2") {
    throw UserError(
        "{}: expected a manifest\n  help: list the archive in one, or use `aotc export`",
        path.string());
  }
  std::string text(std::istreambuf_iterator<char>(file), {});
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) text = fromUtf16(text, path);
  // TOML ends no line with a carriage return alone.
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const std::string_view cause = error.description();
    const bool isEscape = cause.find("escape sequence") != std::string_view::npos ||
                          cause.find("unicode scalar") != std::string_view::npos;
    throw UserError("{}:{}: {}{}", path.string(), error.source().begin.line, cause,
                    isEscape ? kBackslashHelp : "");
  }
}

/// Calls `visit` with each value within a table, and its keys joined by dots: a name such as
/// tokenizer.json is a table of its own unless it is quoted.
void forEachValue(const Field& table, const std::string& prefix,
                  const std::function<void(const std::string&, const Field&)>& visit) {
  for (const Field& member : table.members()) {
    const std::string name = prefix + member.key();
    member.node().is_table() ? forEachValue(member, name + ".", visit) : visit(name, member);
  }
}

Bundle::Sizes readSizes(const Field& table) {
  constexpr int64_t kLargest = int64_t{1} << 40;
  Bundle::Sizes sizes{.origin = table.origin()};
  forEachValue(table, "", [&](const std::string& name, const Field& input) {
    if (!input.node().is_array()) input.refuse("'{}' must be a shape, such as [1, 128]", name);
    std::vector<int64_t>& shape = sizes.shapes[name];
    for (const Field& size : input.items()) {
      const int64_t value = shape.emplace_back(size.integer());
      if (value < -1 || value > kLargest) size.refuse("a size cannot be {}", value);
    }
  });
  if (sizes.shapes.empty()) table.refuse("'{}' names no input", table.key());
  return sizes;
}

/// A reader that appends `convert` of each item.
template <typename Item, typename Convert>
Field::Reader listInto(std::vector<Item>& list, Convert convert) {
  return [&list, convert](const Field& field) {
    for (const Field& item : field.items()) list.push_back(std::invoke(convert, item));
  };
}

Bundle::SharedState readPattern(const Field& field) { return {field.text(), field.origin()}; }

Bundle::Entry readEntry(const Field& table) {
  Bundle::Entry entry{.name = table.key(), .origin = table.origin()};
  const auto isLetter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (entry.name.empty() || !std::ranges::all_of(entry.name, isLetter) || entry.name[0] <= '9') {
    table.refuse("'{}' cannot name an entry point; expected an identifier", entry.name);
  }
  table.read({{"archive", listInto(entry.archives, &Field::file)},
              {"own-weights", [&](const Field& field) { entry.ownsWeights = field.flag(); }},
              {"shared-state", listInto(entry.sharedState, readPattern)},
              {"sizes", [&](const Field& field) { entry.sizes = readSizes(field); }},
              {"variants", listInto(entry.variants, readSizes)}});
  if (entry.archives.empty()) table.refuse("the entry point '{}' has no 'archive'", entry.name);
  return entry;
}

void addFile(const Field& field, const fs::path& name, Bundle& bundle) {
  const auto add = [&](const fs::path& key, const fs::path& file) {
    if (!std::ifstream(file))
      field.refuse("cannot read {}: {}", file.string(), std::strerror(errno));
    const std::string normal = key.lexically_normal();
    if (key.is_absolute() || normal.empty() || normal == "." || (normal + "/").starts_with("../")) {
      field.refuse("'{}' cannot name a file", key.string());
    }
    if (!bundle.files.emplace(normal, file).second)
      field.refuse("two files are named '{}'", normal);
  };
  if (!fs::is_directory(field.path())) return add(name, field.file());
  for (const fs::path& path : fs::recursive_directory_iterator(
           field.path(), fs::directory_options::follow_directory_symlink)) {
    if (fs::is_directory(path)) continue;
    if (!fs::is_regular_file(path)) field.refuse("{} is not a file", path.string());
    add(name / path.lexically_relative(field.path()), path);
  }
}

void readFiles(const Field& files, Bundle& bundle) {
  if (files.node().is_table()) {
    return forEachValue(files, "", [&](const std::string& name, const Field& file) {
      addFile(file, name, bundle);
    });
  }
  for (const Field& file : files.items()) {
    addFile(file, fs::absolute(file.path() / "").lexically_normal().parent_path().filename(),
            bundle);
  }
}

Manifest::Decoder readDecoder(const Field& table) {
  toml::table values;
  const auto keep = [&values](auto convert) {
    return [&values, convert](const Field& field) {
      values.insert(field.key(), std::invoke(convert, field));
    };
  };
  const auto count = [](const Field& field) {
    if (field.integer() < 1) field.refuse("'{}' must be positive", field.key());
    return field.integer();
  };
  const auto folder = [](const Field& field) {
    if (!fs::is_directory(field.path()))
      field.refuse("there is no folder {}", field.path().string());
    return fs::absolute(field.path()).string();
  };
  const auto dtype = [](const Field& field) {
    return field.choice({"float32", "bfloat16", "float16"});
  };
  const auto cacheDtype = [](const Field& field) {
    return field.choice({"float32", "bfloat16", "float16", "int8"});
  };
  const auto model = [](const Field& field) {
    // transformers would take it for a folder, if there were one in the working directory.
    if (fs::is_directory(field.path()) || fs::is_directory(field.text())) {
      field.refuse("'model' is a name on the hub, but '{}' is a folder\n  help: use 'folder'",
                   field.text());
    }
    return field.text();
  };
  table.read({{"all-logits", keep(&Field::flag)},
              {"block-size", keep(count)},
              {"blocks", keep(count)},
              {"cache-dtype", keep(cacheDtype)},
              {"capacity", keep(count)},
              {"dtype", keep(dtype)},
              {"folder", keep(folder)},
              {"model", keep(model)},
              {"revision", keep(&Field::text)},
              {"rewind", keep(count)},
              {"tensor-parallel", keep(count)}});
  if (values.contains("model") == values.contains("folder")) {
    table.refuse("a decoder needs either 'model' or 'folder'");
  }
  std::ostringstream json;
  json << toml::json_formatter(values);
  return {json.str(), table.origin()};
}

std::string readTarget(const Field& field) {
  std::string name = field.text();
  if (name != "native" && !loader::namesGpu(name)) {
    withErrorContext(field.origin(), [&] { kernels::findTarget(name); });
  }
  return name;
}

std::map<std::string_view, Field::Reader> optionReaders(CompileOptions& o) {
  const auto flag = [](bool& setting) {
    return [&setting](const Field& f) { setting = f.flag(); };
  };
  const auto device = [&o](const Field& field) {
    std::vector<std::string> names;
    for (const Field& item : field.items()) names.push_back(item.choice({"cpu", "cuda"}));
    if (names.empty()) field.refuse("'device' names none");
    o.device = fmt::format("{}", fmt::join(names, ","));
  };
  const auto labels = [&o](const Field& table) {
    forEachValue(table, "",
                 [&o](const std::string& key, const Field& f) { o.labels[key] = f.text(); });
  };
  return {{"allow-fallback", flag(o.allowFallback)},
          {"cache", flag(o.useCache)},
          {"compress", flag(o.compress)},
          {"device", device},
          {"dump", [&o](const Field& f) { o.dumpDirectory = f.path(); }},
          {"format",
           [&o](const Field& f) { o.unpacked = f.choice({"binary", "unpacked"}) == "unpacked"; }},
          {"keep-float32", listInto(o.keepFloat32, &Field::text)},
          {"labels", labels},
          {"op-library", listInto(o.opLibraries, &Field::file)},
          {"op-schema", listInto(o.opSchemas, &Field::file)},
          {"precision",
           [&o](const Field& f) { o.precision = f.choice({"tf32", "bfloat16", "float16"}); }},
          {"quantize",
           [&o](const Field& f) { o.quantize = f.choice({kSchemes.begin(), kSchemes.end()}); }},
          {"source-info", flag(o.sourceInfo)},
          {"spill-weights", flag(o.spillsWeights)},
          {"sync", flag(o.sync)},
          {"target", listInto(o.targets, readTarget)},
          {"weights", [&o](const Field& f) {
             o.externalWeights = f.choice({"embed", "external"}) == "external";
           }}};
}

}  // namespace

Manifest readManifest(const fs::path& path) {
  Manifest manifest{.path = path};
  Bundle& bundle = manifest.bundle;
  std::vector<Bundle::SharedState> shared;
  const auto entries = [&](const Field& table) {
    for (const Field& entry : table.members()) bundle.entries.push_back(readEntry(entry));
  };
  std::map<std::string_view, Field::Reader> readers = optionReaders(manifest.options);
  CalibrationRequest& calibration = manifest.calibration;
  const auto samples = [&](const Field& field) {
    listInto(calibration.samples, &Field::fileOrFolder)(field);
    if (calibration.samples.empty()) field.refuse("'calibration' names no samples");
  };
  readers.insert({{"calibration", samples},
                  {"decoder", [&](const Field& field) { manifest.decoder = readDecoder(field); }},
                  {"embed-test", [&](const Field& field) { manifest.embedsTest = field.flag(); }},
                  {"entries", entries},
                  {"files", [&](const Field& field) { readFiles(field, bundle); }},
                  {"max-error", [&](const Field& f) { calibration.maxError = f.positiveNumber(); }},
                  {"output", [&](const Field& field) { manifest.output = field.path(); }},
                  {"shared-state", listInto(shared, readPattern)}});
  const toml::table root = parse(path);
  Field(path, "", root).read(readers);
  if (bundle.entries.empty() && !manifest.decoder) {
    throw UserError("{}: it has no entry point\n  help: add [entries.NAME] or [decoder]",
                    path.string());
  }
  for (Bundle::Entry& entry : bundle.entries)
    entry.sharedState.insert(entry.sharedState.end(), shared.begin(), shared.end());
  return manifest;
}

}  // namespace aotc::packager
