#include "exporter/pt2/archive.h"

#include <fmt/format.h>

#include <algorithm>

#include "exporter/pt2/identify.h"
#include "exporter/pt2/legacy.h"
#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

constexpr int64_t kSchemaMajor = 8;
constexpr uint64_t kMostJsonBytes = uint64_t{2} << 30;
/// A value takes far more memory than text, so compression must not multiply them without bound.
constexpr size_t kMostValuesPerByte = 8;

Json parseEntry(const Zip& zip, const std::string& name) {
  const Bytes bytes = zip.read(name, kMostJsonBytes);
  return withErrorContext(name, [&] {
    return Json::parse(bytes.text(),
                       Json::kMostValues + kMostValuesPerByte * zip.storedBytes(name));
  });
}

void checkSchema(const Json& version) {
  const int64_t major = version["major"].integer();
  if (major == kSchemaMajor) return;
  throw UserError("its schema version is {}.{}, and this aotc reads version {}\n  help: {}", major,
                  version["minor"].integer(), kSchemaMajor,
                  major > kSchemaMajor ? "upgrade aotc, or export with an older torch"
                                       : "export again with torch 2.9 or newer");
}

std::vector<int64_t> fixedIntegers(const Json& list) {
  std::vector<int64_t> numbers;
  for (const Json& item : list.array()) numbers.push_back(item["as_int"].integer());
  return numbers;
}

[[noreturn]] void refuseObject(std::string_view description) {
  throw UserError(
      "it is {}; only plain tensors, and subclasses that wrap them, are supported\n  help: "
      "replace it with a dense torch.Tensor, then export again",
      description);
}

Archive::Layout layoutOf(const Zip& zip) {
  if (std::optional<Archive::Layout> flat = legacy::flatLayoutOf(zip)) return *flat;
  const auto marker = std::ranges::find_if(zip.names(), [](const std::string& name) {
    return ("/" + name).ends_with("/archive_format");
  });
  if (marker == zip.names().end()) refuseZip(zip);
  const std::string root = marker->substr(0, marker->rfind('/') + 1);

  const std::string folder = root + "models/";
  std::vector<std::string> models;
  for (const std::filesystem::path name : zip.names()) {
    if (name.string().starts_with(folder) && name.extension() == ".json") {
      models.push_back(name.stem());
    }
  }
  if (models.empty()) refuseZip(zip);
  if (models.size() > 1) {
    throw UserError(
        "it holds several programs ({})\n  help: save the one to compile with torch.export.save",
        fmt::join(models, ", "));
  }
  const std::string& model = models[0];
  return {.root = root,
          .model = model,
          .program = folder + model + ".json",
          .sampleInputs = root + "data/sample_inputs/" + model + ".pt",
          .extraFolder = root + "extra/"};
}

std::string_view nameOf(Archive::Section section) {
  return section == Archive::Section::Weights ? "weights" : "constants";
}

}  // namespace

std::string Archive::Layout::folderOf(Section section) const {
  return fmt::format("{}data/{}/", root, nameOf(section));
}

std::string Archive::Layout::configOf(Section section) const {
  return fmt::format("{}{}_{}_config.json", folderOf(section), model, nameOf(section));
}

Archive::Archive(const std::filesystem::path& path)
    : zip_(openZip(path)), layout_(layoutOf(zip_)), program_(parseEntry(zip_, layout_.program)) {
  checkSchema(program_["schema_version"]);
  const std::string byteOrder = layout_.root + "byteorder";
  if (zip_.contains(byteOrder) && zip_.read(byteOrder).text() != "little") {
    throw UserError(
        "its tensors are big-endian, which is not supported\n  help: export on a little-endian "
        "machine");
  }
}

const Archive::Payloads& Archive::payloads(Section section) {
  if (const auto found = payloads_.find(section); found != payloads_.end()) return found->second;
  Payloads result;
  if (auto pickled = legacy::readPickled(zip_, layout_, section)) {
    result.pickled = std::move(*pickled);
  } else {
    result.config = parseEntry(zip_, layout_.configOf(section));
  }
  return payloads_.emplace(section, std::move(result)).first->second;
}

const SavedLeaf& Archive::unpickled(const std::string& entry) {
  if (const auto found = pickles_.find(entry); found != pickles_.end()) return found->second;
  const std::vector<SavedLeaf> leaves = readSaved(zip_.read(entry));
  if (leaves.size() != 1) refuseObject("a pickled container");
  return pickles_.emplace(entry, leaves[0]).first->second;
}

StoredTensor Archive::rawTensor(const std::string& entry, const Json& meta) {
  checkStrided(meta);
  auto storage = storages_.find(entry);
  if (storage == storages_.end())
    storage = storages_.emplace(entry, aligned(zip_.read(entry))).first;
  StoredTensor tensor{.dtype = dtypeOf(meta["dtype"]),
                      .shape = fixedIntegers(meta["sizes"]),
                      .strides = fixedIntegers(meta["strides"]),
                      .offset = meta["storage_offset"]["as_int"].integer(),
                      .storage = storage->second};
  checkBounds(tensor);
  return tensor;
}

SavedLeaf Archive::find(Section section, const std::string& name) {
  const Payloads& from = payloads(section);
  if (from.config) {
    if (const Json* record = (*from.config)["config"].find(name)) {
      const std::string entry = layout_.folderOf(section) + (*record)["path_name"].string();
      if ((*record)["use_pickle"].boolean()) return unpickled(entry);
      return {.tensor = rawTensor(entry, (*record)["tensor_meta"])};
    }
  } else if (const auto found = from.pickled.find(name); found != from.pickled.end()) {
    return found->second;
  }
  throw UserError("the archive does not hold it");
}

SavedLeaf Archive::weight(Section section, const std::string& name) {
  SavedLeaf leaf = find(section, name);
  if (!leaf.tensor && leaf.wrapped.empty()) refuseObject(leaf.description);
  return leaf;
}

std::optional<Json> Archive::extraJson(std::string_view name) const {
  const std::string entry = layout_.extraFolder + std::string(name);
  return zip_.contains(entry) ? std::optional(parseEntry(zip_, entry)) : std::nullopt;
}

std::vector<SavedLeaf> Archive::sampleInputs() const {
  const std::string& entry = layout_.sampleInputs;
  const Bytes file = zip_.contains(entry) ? zip_.read(entry) : Bytes{};
  return file.data.empty() ? std::vector<SavedLeaf>{} : readSaved(file);
}

}  // namespace aotc::exporter
