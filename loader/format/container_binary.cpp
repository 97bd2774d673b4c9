// The binary form: the linked library, the other parts as sections, a new section table, and last
// an index, so that a reader needs to know nothing of ELF.
#include <elf.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "loader/format/container_forms.h"
#include "loader/names.h"

namespace aotc::container {
namespace {

using loader::Digest;
using support::Bytes;
using support::Code;
using support::Error;
using support::Pieces;

static_assert(std::endian::native == std::endian::little);

constexpr size_t kWeightsAlignment = size_t{64} << 10;
constexpr size_t kPartAlignment = 64;
constexpr std::array<char, 8> kMagic = {'A', 'O', 'T', 'C', 'I', 'N', 'D', 'X'};

struct IndexEntry {
  std::array<char, kMaxPartNameBytes + 1> name;
  uint64_t offset;
  uint64_t size;
  Digest digest;
};

/// Ends the file. The version and the magic keep their distance from the end in every version.
struct Trailer {
  /// The first bytes of the code, whose place the file's own header has taken.
  Elf64_Ehdr linkedHeader;
  uint64_t fileBytes;
  /// Covers every byte before it that no part covers.
  Digest envelope;
  uint32_t partCount;
  uint32_t formatVersion;
  std::array<char, 8> magic;
};

static_assert(sizeof(IndexEntry) == 96 && sizeof(Trailer) == 104);

template <typename T>
Bytes bytesOfObject(const T& object) {
  return std::as_bytes(std::span(&object, 1));
}

Bytes slice(Bytes bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    throwDamaged("an offset lies outside the file");
  }
  return bytes.subspan(offset, size);
}

template <typename T>
T objectAt(Bytes bytes, uint64_t offset) {
  T object;
  std::memcpy(&object, slice(bytes, offset, sizeof(T)).data(), sizeof(T));
  return object;
}

/// Says what a file with no index is.
[[noreturn]] void throwNoIndex(Bytes image) {
  const std::string_view start = support::textOf(image).substr(0, size_t{1} << 20);
  if (start.empty()) throw Error(Code::Corrupt, "the file is empty");
  if (start.starts_with("PK\3\4")) {
    throw Error(Code::Incompatible, "this is a zip archive, not an artifact; ",
                "if it is a .pt2, compile it with `aotc export` first");
  }
  if (start.starts_with("version https://git-lfs")) {
    throw Error(Code::Incompatible, "this is a Git LFS pointer; run `git lfs pull`");
  }
  if (!start.starts_with(ELFMAG)) throw Error(Code::Incompatible, "this is not an aotc artifact");
  if (image.size() < sizeof(Elf64_Ehdr)) throwDamaged("it is truncated");

  const auto header = objectAt<Elf64_Ehdr>(image, 0);
  const uint64_t tableEnd = header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);
  if (tableEnd > image.size()) throwDamaged("it is truncated");
  if (start.find("aotc_query_v") == std::string_view::npos) {
    throw Error(Code::Incompatible, "this is an ELF file, but not an aotc artifact");
  }
  // Tools that rewrite ELF files put the section table last, or drop it.
  if (tableEnd == image.size() || header.e_shnum == 0) {
    throw Error(Code::Corrupt, "the artifact has been rewritten by strip, objcopy or the like; ",
                "export it again, and exclude it from stripping when packaging");
  }
  throwDamaged("its end is truncated or altered");
}

/// A file as a list of pieces, which notes those that the envelope's checksum covers.
struct Layout {
  Pieces file;
  Pieces envelope;
  uint64_t size = 0;

  void addContent(Bytes bytes) {
    file.push_back(bytes);
    size += bytes.size();
  }
  void addEnvelope(Bytes bytes) {
    addContent(bytes);
    envelope.push_back(bytes);
  }
  void align(size_t alignment) {
    // Not const, so that it takes no room in the library.
    static std::array<std::byte, kWeightsAlignment> zeros;
    addEnvelope(Bytes(zeros).first(support::roundUp(size, alignment) - size));
  }
};

/// The linked library's section table, and what is added to it.
class SectionTable {
 public:
  SectionTable(Bytes code, const Elf64_Ehdr& header) : namesIndex_(header.e_shstrndx) {
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_ident[EI_CLASS] != ELFCLASS64 || namesIndex_ >= header.e_shnum) {
      throw Error(Code::Internal, "the code is not a 64-bit ELF library with a section table");
    }
    for (size_t i = 0; i < header.e_shnum; ++i) {
      sections_.push_back(objectAt<Elf64_Shdr>(code, header.e_shoff + i * sizeof(Elf64_Shdr)));
    }
    const Elf64_Shdr& names = sections_[namesIndex_];
    names_ = support::textOf(slice(code, names.sh_offset, names.sh_size));
  }

  void add(std::string_view part, uint64_t offset, uint64_t size, uint64_t alignment) {
    sections_.push_back({.sh_name = static_cast<uint32_t>(names_.size()),
                         .sh_type = SHT_PROGBITS,
                         .sh_offset = offset,
                         .sh_size = size,
                         .sh_addralign = alignment});
    names_ += support::concat(".aotc.", part.substr(0, part.find('.')));
    names_ += '\0';
  }

  /// Places the table, with a last section for the index that is to follow it.
  void place(Layout& layout, Elf64_Ehdr& header, uint64_t indexBytes) {
    add("index", 0, indexBytes, alignof(IndexEntry));
    sections_[namesIndex_].sh_offset = layout.size;
    sections_[namesIndex_].sh_size = names_.size();
    layout.addEnvelope(support::bytesOf(names_));
    layout.align(alignof(Elf64_Shdr));
    header.e_shoff = layout.size;
    header.e_shnum = static_cast<uint16_t>(sections_.size());
    layout.addEnvelope(std::as_bytes(std::span(sections_)));
    sections_.back().sh_offset = layout.size;
  }

 private:
  size_t namesIndex_;
  std::vector<Elf64_Shdr> sections_;
  std::string names_;
};

IndexEntry entryOf(const Part& part, uint64_t offset) {
  IndexEntry entry{.offset = offset, .size = support::sizeOf(part.pieces), .digest = part.digest};
  part.name.copy(entry.name.data(), kMaxPartNameBytes);
  return entry;
}

}  // namespace

Container readBinary(support::Mapping image) {
  const Bytes bytes = image.bytes();
  if (bytes.size() < sizeof(Trailer)) throwNoIndex(bytes);
  const size_t trailerOffset = bytes.size() - sizeof(Trailer);
  const auto trailer = objectAt<Trailer>(bytes, trailerOffset);
  if (trailer.magic != kMagic) throwNoIndex(bytes);
  checkFormatVersion(trailer.formatVersion);
  if (trailer.fileBytes != bytes.size()) {
    throwDamaged(support::concat("it has ", bytes.size(), " bytes, not ", trailer.fileBytes));
  }

  const uint64_t indexOffset = trailerOffset - uint64_t{trailer.partCount} * sizeof(IndexEntry);
  Container container{.format = Format::Binary};
  Pieces envelope;
  uint64_t covered = 0;
  const auto takeUpTo = [&](uint64_t end) {
    const Bytes taken = slice(bytes, covered, end - covered);
    covered = end;
    return taken;
  };
  for (size_t i = 0; i < trailer.partCount; ++i) {
    const auto entry = objectAt<IndexEntry>(bytes, indexOffset + i * sizeof(IndexEntry));
    Part part{.name = {entry.name.begin(), std::ranges::find(entry.name, '\0')},
              .digest = entry.digest};
    if (!isPartName(part.name) || (i == 0) != (part.name == kCodePart) ||
        entry.offset % kPartAlignment != 0) {
      throwDamaged("its index is malformed");
    }
    if (i == 0) part.pieces.push_back(bytes.subspan(trailerOffset, sizeof(Elf64_Ehdr)));
    envelope.push_back(takeUpTo(i == 0 ? sizeof(Elf64_Ehdr) : entry.offset));
    part.pieces.push_back(takeUpTo(entry.offset + entry.size));
    container.parts.push_back(std::move(part));
  }
  envelope.push_back(takeUpTo(trailerOffset + offsetof(Trailer, envelope)));
  if (serialDigest(envelope) != trailer.envelope) {
    throwDamaged("the checksum of its headers does not match");
  }
  container.storage.push_back(std::move(image));
  return container;
}

void saveBinary(const Container& container, const std::filesystem::path& path) {
  const Part& codePart = container.part(kCodePart);
  const std::vector<std::byte> code = support::join(codePart.pieces);
  auto header = objectAt<Elf64_Ehdr>(code, 0);
  Trailer trailer{.linkedHeader = header,
                  .partCount = static_cast<uint32_t>(container.parts.size()),
                  .formatVersion = kFormatVersion,
                  .magic = kMagic};
  SectionTable sections(code, header);

  Layout layout;
  layout.addEnvelope(bytesOfObject(header));
  layout.addContent(Bytes(code).subspan(sizeof(header)));
  std::vector<IndexEntry> index = {entryOf(codePart, 0)};
  for (const Part& part : container.parts) {
    if (&part == &codePart) continue;
    const size_t size = support::sizeOf(part.pieces);
    const size_t alignment =
        part.name == kWeightsPart && size != 0 ? kWeightsAlignment : kPartAlignment;
    layout.align(alignment);
    index.push_back(entryOf(part, layout.size));
    sections.add(part.name, layout.size, size, alignment);
    for (const Bytes piece : part.pieces) layout.addContent(piece);
  }
  sections.place(layout, header, index.size() * sizeof(IndexEntry) + sizeof(Trailer));
  layout.addEnvelope(std::as_bytes(std::span(index)));

  trailer.fileBytes = layout.size + sizeof(Trailer);
  layout.addEnvelope(bytesOfObject(trailer).first(offsetof(Trailer, envelope)));
  trailer.envelope = serialDigest(layout.envelope);
  layout.addContent(bytesOfObject(trailer).subspan(offsetof(Trailer, envelope)));
  support::replaceWithFile(path, layout.file, /*executable=*/true, container.hints);
}

}  // namespace aotc::container
