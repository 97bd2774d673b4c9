#include "loader/format/metadata.h"

#include <zstd.h>

#include <vector>

#include "loader/names.h"

namespace aotc::loader {
namespace {

/// Prints a message by its descriptor, so that a new field needs no code here.
class JsonWriter {
 public:
  std::string finish() && { return std::move(text_) + "\n"; }

  void writeMessage(const ProtobufCMessage& message) {
    const auto* base = reinterpret_cast<const std::byte*>(&message);
    text_ += '{';
    ++depth_;
    for (const auto& field : std::span(message.descriptor->fields, message.descriptor->n_fields)) {
      const std::byte* quantifier = base + field.quantifier_offset;
      const bool inOneof = (field.flags & PROTOBUF_C_FIELD_FLAG_ONEOF) != 0;
      if (inOneof && as<uint32_t>(quantifier) != field.id) continue;
      if (field.type == PROTOBUF_C_TYPE_BYTES) continue;
      startItem();
      writeString(field.name);
      text_ += ": ";
      if (field.label == PROTOBUF_C_LABEL_REPEATED) {
        writeList(field, as<const std::byte*>(base + field.offset), as<size_t>(quantifier));
      } else {
        writeValue(field, base + field.offset);
      }
    }
    close('}');
  }

 private:
  template <typename T>
  static T as(const std::byte* address) {
    return *reinterpret_cast<const T*>(address);
  }

  void writeList(const ProtobufCFieldDescriptor& field, const std::byte* items, size_t count) {
    text_ += '[';
    ++depth_;
    for (size_t i = 0; i < count; ++i) {
      startItem();
      items += writeValue(field, items);
    }
    close(']');
  }

  /// Returns the size of the value in memory.
  size_t writeValue(const ProtobufCFieldDescriptor& field, const std::byte* value) {
    switch (field.type) {
      case PROTOBUF_C_TYPE_INT32: return writeNumber<int32_t>(value);
      case PROTOBUF_C_TYPE_UINT32: return writeNumber<uint32_t>(value);
      case PROTOBUF_C_TYPE_INT64: return writeNumber<int64_t>(value);
      case PROTOBUF_C_TYPE_UINT64: return writeNumber<uint64_t>(value);
      case PROTOBUF_C_TYPE_BOOL:
        text_ += as<protobuf_c_boolean>(value) != 0 ? "true" : "false";
        return sizeof(protobuf_c_boolean);
      case PROTOBUF_C_TYPE_ENUM: {
        const ProtobufCEnumValue* known = protobuf_c_enum_descriptor_get_value(
            static_cast<const ProtobufCEnumDescriptor*>(field.descriptor), as<int>(value));
        writeString(known != nullptr ? known->name : std::to_string(as<int>(value)));
        return sizeof(int);
      }
      case PROTOBUF_C_TYPE_STRING: writeString(as<const char*>(value)); return sizeof(void*);
      case PROTOBUF_C_TYPE_MESSAGE:
        if (const auto* message = as<const ProtobufCMessage*>(value)) {
          writeMessage(*message);
        } else {
          text_ += "null";
        }
        return sizeof(void*);
      default: throw Error(Code::Internal, "the field ", field.name, " has no form in JSON");
    }
  }

  template <typename T>
  size_t writeNumber(const std::byte* value) {
    text_ += std::to_string(as<T>(value));
    return sizeof(T);
  }

  void writeString(std::string_view string) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    text_ += '"';
    for (const char c : string) {
      if (static_cast<unsigned char>(c) < ' ') {
        text_ += {'\\', 'u', '0', '0', kDigits[c >> 4], kDigits[c & 15]};
        continue;
      }
      if (c == '"' || c == '\\') text_ += '\\';
      text_ += c;
    }
    text_ += '"';
  }

  bool justOpened() const { return text_.back() == '{' || text_.back() == '['; }
  void newLine() { text_.append("\n").append(2 * depth_, ' '); }
  void startItem() {
    if (!justOpened()) text_ += ',';
    newLine();
  }
  void close(char bracket) {
    --depth_;
    if (!justOpened()) newLine();
    text_ += bracket;
  }

  std::string text_;
  size_t depth_ = 0;
};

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

std::string Metadata::toJson() const {
  JsonWriter writer;
  writer.writeMessage(message_->base);
  return std::move(writer).finish();
}

}  // namespace aotc::loader
