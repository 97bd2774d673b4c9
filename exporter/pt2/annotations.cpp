#include "exporter/pt2/annotations.h"

#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

std::vector<int64_t> integersOf(const Json& list) {
  std::vector<int64_t> numbers;
  for (const Json& item : list.array()) numbers.push_back(item.integer());
  return numbers;
}

void readBlanks(const Json& record, Annotations& found) {
  const auto within = [](const Json& number, int64_t least) {
    if (number.integer() >= least && number.integer() <= INT32_MAX) return number.integer();
    throw UserError("its cache cannot have {} blocks, or rows in one", number.integer());
  };
  for (const auto& [name, rows] : record["rows_per_block"].object()) {
    found.blanks[name] = within(rows, 0);
    if (found.blanks[name] == 0) continue;
    found.blocks = within(record["blocks"], 1);
    found.exampleBlocks = within(record["example_blocks"], 1);
  }
}

}  // namespace

Annotations readAnnotations(const Archive& archive) {
  Annotations found;
  const std::optional<Json> file = archive.extraJson("aotc.json");
  if (!file) return found;
  const Json& json = *file;
  for (const Json& condition : json["conditions"].array()) {
    found.conditions.push_back({condition["holds"], condition["message"].string()});
  }
  for (const auto& [name, isDefault] : json["defaults"].object()) {
    found.defaults[name] = isDefault.boolean();
  }
  if (const Json* had = json.find("had_module")) found.hadModule = had->boolean();
  if (const Json* blanks = json.find("blanks")) readBlanks(*blanks, found);
  found.owners.emplace();
  for (const auto& [name, owner] : json["owners"].object()) (*found.owners)[name] = owner.string();
  for (const auto& [name, parts] : json["saved_parts"].object()) {
    for (const Json& part : parts.array()) {
      found.savedParts[name].push_back({part["name"].string(), integersOf(part["shape"]),
                                        integersOf(part["strides"]), part["offset"].integer()});
    }
  }
  return found;
}

}  // namespace aotc::exporter
