#include "tools/sim/driver/Image.h"

#include "tools/sim/Fault.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <elf.h>
#include <string_view>

namespace gradfuse::sim {
namespace {

template <class T>
T readAt(std::string_view bytes, std::size_t offset) {
  if (offset > bytes.size() || sizeof(T) > bytes.size() - offset)
    fail(CUDA_ERROR_INVALID_IMAGE, "a section of the cubin is cut short");
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

std::string nameAt(std::string_view names, std::size_t offset) {
  names = names.substr(std::min(offset, names.size()));
  return std::string(names.substr(0, names.find('\0')));
}

using Sections = std::map<std::string, std::string_view>;

Sections readSections(const char *file, const Elf64_Ehdr &header) {
  std::string_view table(file + header.e_shoff,
                         header.e_shnum * sizeof(Elf64_Shdr));
  auto entry = [&](unsigned index) {
    return readAt<Elf64_Shdr>(table, index * sizeof(Elf64_Shdr));
  };
  auto contents = [&](unsigned index) {
    return std::string_view(file + entry(index).sh_offset,
                            entry(index).sh_size);
  };
  Sections sections;
  for (unsigned index = 0; index < header.e_shnum; ++index)
    if (entry(index).sh_type != SHT_NOBITS)
      sections[nameAt(contents(header.e_shstrndx), entry(index).sh_name)] =
          contents(index);
  return sections;
}

/// .nv.info is a list of attributes, of which one gives a kernel's registers.
std::map<std::string, unsigned> readRegisters(Sections &sections) {
  struct Attribute {
    std::uint8_t format, kind;
    std::uint16_t size;
  };
  struct RegisterCount {
    std::uint32_t symbol, count;
  };
  constexpr std::uint8_t kHasPayload = 4, kRegisterCount = 0x2f;
  std::map<std::string, unsigned> registers;
  std::string_view info = sections[".nv.info"];
  for (std::size_t offset = 0; offset < info.size();) {
    auto attribute = readAt<Attribute>(info, offset);
    offset += sizeof attribute;
    if (attribute.kind == kRegisterCount) {
      auto entry = readAt<RegisterCount>(info, offset);
      auto symbol = readAt<Elf64_Sym>(sections[".symtab"],
                                      entry.symbol * sizeof(Elf64_Sym));
      registers[nameAt(sections[".strtab"], symbol.st_name)] = entry.count;
    }
    offset += attribute.format == kHasPayload ? attribute.size : 0;
  }
  return registers;
}

} // namespace

Image readImage(const void *image) {
  const char *file = static_cast<const char *>(image);
  if (std::strncmp(file, ELFMAG, SELFMAG) != 0) {
    if (!std::strstr(file, ".target"))
      fail(CUDA_ERROR_INVALID_IMAGE, "the image is neither a cubin nor PTX");
    return {file};
  }
  auto header = readAt<Elf64_Ehdr>({file, sizeof(Elf64_Ehdr)}, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA)
    fail(CUDA_ERROR_INVALID_IMAGE, "the image is an ELF file but not a cubin");
  Sections sections = readSections(file, header);
  std::string ptx(sections[".nv_debug_ptx_txt"]);
  if (ptx.empty())
    fail(CUDA_ERROR_INVALID_IMAGE,
         "the cubin holds no PTX: compile it with -lineinfo");
  std::ranges::replace(ptx, '\0', '\n');
  // The architecture moved up a byte in version 8 of the format.
  unsigned shift = header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0;
  return {ptx, int(header.e_flags >> shift & 0xff), readRegisters(sections)};
}

} // namespace gradfuse::sim
