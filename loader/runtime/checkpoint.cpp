#include "loader/runtime/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "loader/format/dtypes.h"
#include "loader/names.h"
#include "loader/runtime/tensor.h"

namespace aotc::loader {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

/// The format's own limit.
constexpr size_t kMaxJsonBytes = 100'000'000;
constexpr std::string_view kFileEnding = ".safetensors";
constexpr std::string_view kIndexEnding = ".safetensors.index.json";

/// Gives a JSON object to `read`, and reports JSON's own errors as ours.
template <typename Read>
void readJson(Bytes text, const char* what, const Read& read) {
  if (text.size() > kMaxJsonBytes) {
    throw Error(Code::Corrupt, "the ", what, " is over the limit of ", kMaxJsonBytes, " bytes");
  }
  try {
    const Json json = Json::parse(textOf(text));
    if (!json.is_object()) throw Error(Code::Corrupt, "the ", what, " is not a JSON object");
    read(json);
  } catch (const Json::exception& error) {
    throw Error(Code::Corrupt, "the ", what, " is malformed: ", error.what());
  }
}

std::vector<int64_t> sizesOf(const Json& list, const std::string& tensor) {
  std::vector<int64_t> sizes;
  for (const Json& size : list.get_ref<const Json::array_t&>()) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > INT64_MAX) {
      throw Error(Code::Corrupt, "'", tensor, "' has a malformed size or offset");
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

SavedTensor readTensor(const std::string& name, const Json& entry, Bytes data) {
  const auto& dtype = entry.at("dtype").get_ref<const std::string&>();
  const DTypeInfo* known = findDType(&DTypeInfo::safetensors, dtype);
  if (known == nullptr) {
    throw Error(Code::BadInput, "'", name, "' has the dtype ", dtype, ", which is not supported");
  }
  const std::vector<int64_t> range = sizesOf(entry.at("data_offsets"), name);
  if (range.size() != 2 || range[0] > range[1] || range[1] > std::ssize(data)) {
    throw Error(Code::Corrupt, "'", name, "' lies outside the file, which may be truncated");
  }
  SavedTensor saved{name, known->as<aotc_dtype>(), sizesOf(entry.at("shape"), name),
                    data.data() + range[0]};
  const aotc_tensor tensor = saved.argument().tensor;
  if (const char* fault = faultOf(tensor)) throw Error(Code::Corrupt, "'", name, "': ", fault);
  if (std::cmp_not_equal(denseBytes(tensor), range[1] - range[0])) {
    throw Error(Code::Corrupt, "'", name, "' is ", describe(tensor), " and needs ",
                denseBytes(tensor), " bytes, but has ", range[1] - range[0]);
  }
  return saved;
}

void addFile(Checkpoint& checkpoint, const fs::path& path) {
  checkpoint.files.push_back(contentsOf(openToRead(path)));
  std::ranges::move(parseSafetensors(checkpoint.files.back().bytes()),
                    std::back_inserter(checkpoint.tensors));
}

std::set<std::string> shardsOf(const fs::path& index) {
  std::set<std::string> shards;
  readJson(contentsOf(openToRead(index)).bytes(), "index", [&](const Json& json) {
    for (const Json& shard : json.at("weight_map")) shards.insert(shard.get<std::string>());
  });
  return shards;
}

void addShards(Checkpoint& checkpoint, const fs::path& index) {
  for (const std::string& shard : shardsOf(index)) {
    if (shard.find('/') != std::string::npos) {
      throw Error(Code::BadInput, "the shard '", shard, "' does not lie beside its index");
    }
    try {
      addFile(checkpoint, index.parent_path() / shard);
    } catch (const Error& error) {
      throw Error(error.code(), shard, ": ", error.what());
    }
  }
}

/// The directory's one file with that ending, if it has any.
std::optional<fs::path> findOnly(const fs::path& directory, std::string_view ending) {
  std::optional<fs::path> found;
  std::error_code unreadable;
  for (const fs::path& file : fs::directory_iterator(directory, unreadable)) {
    if (!file.native().ends_with(ending)) continue;
    if (found)
      throw Error(Code::BadInput, "this directory has several *", ending, " files; name one");
    found = file;
  }
  return found;
}

fs::path findIn(const fs::path& directory) {
  const std::optional<fs::path> index = findOnly(directory, kIndexEnding);
  if (!index) {
    if (const std::optional<fs::path> file = findOnly(directory, kFileEnding)) return *file;
    throw Error(Code::BadInput, "this directory has no *", kFileEnding, " file");
  }
  // Saving a model whole leaves an earlier save's index, and the reverse. No time tells which is
  // the later, since copying changes those.
  fs::path whole = directory / index->stem().stem();
  const std::set<std::string> shards = shardsOf(*index);
  const auto exists = [&](const fs::path& name) {
    std::error_code unreadable;
    return fs::exists(directory / name, unreadable);
  };
  if (!exists(whole.filename()) || shards.contains(whole.filename())) return *index;
  if (std::ranges::none_of(shards, exists)) return whole;
  throw Error(Code::BadInput, "this directory has two checkpoints, ", whole.filename().string(),
              " and ", index->filename().string(), "; name one, or remove the stale one");
}

}  // namespace

aotc_argument SavedTensor::argument() const {
  return {name.c_str(),
          {.data = const_cast<std::byte*>(data),
           .device = {AOTC_CPU, 0},
           .ndim = static_cast<int32_t>(shape.size()),
           .dtype = dtype,
           .shape = shape.data()}};
}

std::vector<SavedTensor> parseSafetensors(Bytes file) {
  uint64_t headerBytes = 0;
  if (file.size() <= sizeof(headerBytes) || textOf(file)[sizeof(headerBytes)] != '{') {
    const char* advice = "";
    if (textOf(file).starts_with("PK\3\4"))
      advice = "; convert it with safetensors.torch.save_file";
    if (textOf(file).starts_with("version https://git-lfs")) advice = "; run `git lfs pull`";
    throw Error(Code::Incompatible, "this is not a safetensors file", advice);
  }
  std::memcpy(&headerBytes, file.data(), sizeof(headerBytes));
  const Bytes rest = file.subspan(sizeof(headerBytes));
  if (headerBytes > rest.size()) throw Error(Code::Corrupt, "the file is truncated");
  std::vector<SavedTensor> tensors;
  readJson(rest.first(headerBytes), "header", [&](const Json& header) {
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      tensors.push_back(readTensor(name, entry, rest.subspan(headerBytes)));
    }
  });
  return tensors;
}

std::string_view safetensorsName(aotc_dtype dtype) {
  const DTypeInfo* known = findDType(dtype);
  return known != nullptr ? known->safetensors : "";
}

Checkpoint readCheckpoint(const fs::path& path) {
  const fs::path file = isDirectory(openToRead(path)) ? findIn(path) : path;
  Checkpoint checkpoint;
  if (file.extension() == ".json") {
    addShards(checkpoint, file);
  } else {
    addFile(checkpoint, file);
  }
  return checkpoint;
}

}  // namespace aotc::loader
