#include <elf.h>

#include <cstring>

#include "tests/cuda/emulator/driver/module.h"

namespace emulator {
namespace {

template <class T>
T readAt(const void* image, size_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(image) + offset, sizeof value);
  return value;
}

}  // namespace

std::vector<std::string> kernelsInCubin(const void* image) {
  const auto header = readAt<Elf64_Ehdr>(image, 0);
  require(header.e_machine == EM_CUDA, CUDA_ERROR_INVALID_IMAGE, "this ELF file is not a cubin");
  // Version 8 of the format moved the architecture up a byte.
  const int64_t architecture =
      header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
  if (architecture / 10 != settings.capability / 10 || architecture > settings.capability) {
    fail(CUDA_ERROR_NO_BINARY_FOR_GPU);
  }
  const auto section = [&](size_t index) {
    return readAt<Elf64_Shdr>(image, header.e_shoff + index * header.e_shentsize);
  };
  std::vector<std::string> names;
  for (size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr table = section(index);
    if (table.sh_type != SHT_SYMTAB) continue;
    const char* strings = static_cast<const char*>(image) + section(table.sh_link).sh_offset;
    for (size_t offset = 0; offset < table.sh_size; offset += sizeof(Elf64_Sym)) {
      const auto symbol = readAt<Elf64_Sym>(image, table.sh_offset + offset);
      if (symbol.st_info == ELF64_ST_INFO(STB_GLOBAL, STT_FUNC)) {
        names.emplace_back(strings + symbol.st_name);
      }
    }
  }
  return names;
}

}  // namespace emulator
