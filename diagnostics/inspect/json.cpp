// The metadata as the loader prints it, with each entry's provenance merged in.
#include <nlohmann/json.hpp>

#include "diagnostics/inspect/views.h"
#include "loader/format/container_writer.h"
#include "loader/format/metadata.h"

namespace aotc::diagnostics::inspect {
namespace {

using Json = nlohmann::ordered_json;

template <typename Items, typename Describe>
Json listOf(const Items& items, const Describe& describe) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(describe(item));
  return list;
}

template <typename Items>
Json listOf(const Items& items) {
  return listOf(items, [](const auto& item) { return Json(item); });
}

void addProvenance(const Routine& routine, Json& entry) {
  const format::Provenance& provenance = routine.provenance;
  for (int i = 0; i < provenance.launches_size(); ++i) {
    const format::Work& work = provenance.launches(i);
    Json& launch = entry.at("launches").at(i);
    launch["nodes"] = listOf(work.nodes());
    launch["copy"] = format::Work::Copy_IsValid(work.copy()) ? format::Work::Copy_Name(work.copy())
                                                             : std::to_string(work.copy());
    launch["copied_bytes"] = work.copied_bytes();
  }
  if (routine.general == nullptr) {
    entry["nodes"] = listOf(provenance.nodes(), [&](const format::Node& node) {
      return Json{{"name", node.name()},
                  {"op", routine.text(node.op())},
                  {"module", routine.text(node.module())},
                  {"source", routine.text(node.source())}};
    });
  }
  entry["foreign_calls"] = listOf(provenance.foreign_calls(), [](const format::ForeignWork& work) {
    return Json{{"call", work.call()},
                {"nodes", listOf(work.nodes())},
                {"launches_before", work.launches_before()}};
  });
  entry["layers"] = listOf(provenance.layers(), [](const format::Layer& layer) {
    const bool isKnown = format::Layer::Kind_IsValid(layer.kind());
    return Json{
        {"kind", isKnown ? format::Layer::Kind_Name(layer.kind()) : std::to_string(layer.kind())},
        {"module", layer.module()},
        {"weight", layer.weight()},
        {"weight_format", layer.weight_format()},
        {"activation_format", layer.activation_format()},
        {"weight_count", layer.weight_count()},
        {"operations", layer.operations()}};
  });
  entry["buffers"] = listOf(provenance.buffers(), [](const format::Buffer& buffer) {
    return Json{{"offset", buffer.offset()},
                {"bytes", buffer.bytes()},
                {"first_launch", buffer.first_launch()},
                {"last_launch", buffer.last_launch()}};
  });
  entry["symbols"] = listOf(provenance.symbols(), [](const format::Symbol& symbol) {
    return Json{{"name", symbol.name()},
                {"min", symbol.min()},
                {"max", symbol.max()},
                {"example", symbol.example()}};
  });
  entry["guards"] = listOf(provenance.guards(), [](const format::Guard& guard) {
    return Json{{"condition", guard.condition()}, {"message", guard.message()}};
  });
}

Json metadataOf(const Subject& subject) {
  const std::string stored = container::serialize(subject.metadata());
  Json first = Json::parse(loader::Metadata(support::bytesOf(stored)).toJson());
  for (size_t i = 0; i < subject.builds.size(); ++i) {
    Json& build = i == 0 ? first : first.at("other_builds").at(i - 1);
    auto routine = subject.builds[i].routines.begin();
    for (Json& entry : build.at("entries")) {
      addProvenance(*routine++, entry);
      for (Json& special : entry.at("specializations")) addProvenance(*routine++, special);
    }
  }
  return first;
}

Json reportOn(const Artifact& artifact, const Json& metadata) {
  Json report = {{"kind", "artifact"},
                 {"format", artifact.form},
                 {"format_version", container::kFormatVersion},
                 {"content_id", artifact.contentId},
                 {"compressed", artifact.isCompressed},
                 {"code_bytes", artifact.codeBytes},
                 {"weight_bytes", artifact.weightBytes}};
  report.update(metadata);
  return report;
}

Json reportOn(const packager::DryRun& archive, const Json& metadata) {
  const auto describe = [](const lowering::Refusal& refusal) {
    return Json{{"op", refusal.op}, {"reason", refusal.reason}, {"sources", refusal.sources}};
  };
  Json report = {{"kind", "archive"},
                 {"native", archive.isNative()},
                 {"problem", archive.problem},
                 {"refusals", listOf(archive.refusals, describe)},
                 {"weight_bytes", archive.weightBytes},
                 {"operators", archive.operators}};
  for (const char* key :
       {"torch_version", "entries", "state", "foreign_operators", "foreign_calls"})
    report[key] = metadata.at(key);
  return report;
}

}  // namespace

std::string jsonOf(const Subject& subject,
                   const std::optional<std::vector<std::string>>& incompatibilities) {
  const Json metadata = metadataOf(subject);
  Json report = subject.artifact ? reportOn(*subject.artifact, metadata)
                                 : reportOn(*subject.archive, metadata);
  if (incompatibilities) report["incompatibilities"] = *incompatibilities;
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace aotc::diagnostics::inspect
