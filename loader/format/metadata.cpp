#include "loader/format/metadata.h"

#include <zstd.h>

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "loader/format/json_text.h"
#include "loader/names.h"

namespace aotc::loader {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
T as(const std::byte* address) {
  return *reinterpret_cast<const T*>(address);
}

/// Reads the value at `next`, and steps over it.
template <typename T>
T take(const std::byte*& next) {
  return as<T>(std::exchange(next, next + sizeof(T)));
}

Json jsonOf(const ProtobufCMessage& message);

Json takeValue(const ProtobufCFieldDescriptor& field, const std::byte*& next) {
  switch (field.type) {
    case PROTOBUF_C_TYPE_INT32: return take<int32_t>(next);
    case PROTOBUF_C_TYPE_UINT32: return take<uint32_t>(next);
    case PROTOBUF_C_TYPE_INT64: return take<int64_t>(next);
    case PROTOBUF_C_TYPE_UINT64: return take<uint64_t>(next);
    case PROTOBUF_C_TYPE_BOOL: return take<protobuf_c_boolean>(next) != 0;
    case PROTOBUF_C_TYPE_ENUM: {
      const int number = take<int>(next);
      const ProtobufCEnumValue* known = protobuf_c_enum_descriptor_get_value(
          static_cast<const ProtobufCEnumDescriptor*>(field.descriptor), number);
      return known != nullptr ? known->name : std::to_string(number);
    }
    case PROTOBUF_C_TYPE_STRING: return take<const char*>(next);
    case PROTOBUF_C_TYPE_MESSAGE: {
      const auto* message = static_cast<const ProtobufCMessage*>(take<const void*>(next));
      return message != nullptr ? jsonOf(*message) : Json();
    }
    default: throw Error(Code::Internal, "the field ", field.name, " has no form in JSON");
  }
}

/// It goes by the descriptor, so that a new field needs no code here.
Json jsonOf(const ProtobufCMessage& message) {
  const auto* base = reinterpret_cast<const std::byte*>(&message);
  Json object = Json::object();
  for (const auto& field : std::span(message.descriptor->fields, message.descriptor->n_fields)) {
    const std::byte* quantifier = base + field.quantifier_offset;
    const bool inOneof = (field.flags & PROTOBUF_C_FIELD_FLAG_ONEOF) != 0;
    if (inOneof && as<uint32_t>(quantifier) != field.id) continue;
    if (field.type == PROTOBUF_C_TYPE_BYTES) continue;
    const std::byte* next = base + field.offset;
    if (field.label != PROTOBUF_C_LABEL_REPEATED) {
      object[field.name] = takeValue(field, next);
      continue;
    }
    next = as<const std::byte*>(next);
    Json& list = object[field.name] = Json::array();
    for (size_t i = 0; i < as<size_t>(quantifier); ++i) list.push_back(takeValue(field, next));
  }
  return object;
}

}  // namespace

Metadata::Metadata(Bytes compressed) {
  // zstd's codes for an unknown size and for a bad header are both above the limit.
  const auto size = ZSTD_getFrameContentSize(compressed.data(), compressed.size());
  if (size <= kMaxBytes) {
    std::vector<uint8_t> bytes(size);
    if (ZSTD_decompress(bytes.data(), size, compressed.data(), compressed.size()) == size) {
      if (auto* message = aotc__format__metadata__unpack(nullptr, size, bytes.data())) {
        message_.reset(message, [](schema::Metadata* unused) {
          aotc__format__metadata__free_unpacked(unused, nullptr);
        });
      }
    }
  }
  if (!message_) {
    throw Error(Code::Corrupt, "the artifact's metadata is malformed, or over ", kMaxBytes >> 20,
                " MiB");
  }
}

std::vector<Metadata> Metadata::builds() const {
  std::vector<Metadata> all = {*this};
  for (const auto* other : std::span(message_->other_builds, message_->n_other_builds)) {
    all.emplace_back(*this).message_ = {message_, other};
  }
  return all;
}

std::string Metadata::toJson() const { return dumpJson(jsonOf(message_->base), 2) + '\n'; }

}  // namespace aotc::loader
