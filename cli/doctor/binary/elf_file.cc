#include "cli/doctor/binary/elf_file.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace relight::doctor {
namespace {

constexpr uint64_t kMaxNameBytes = 16 << 20;

}  // namespace

absl::StatusOr<ElfFile> ElfFile::Open(const std::string& path) {
  ElfFile elf;
  elf.file_.reset(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // It may be a FIFO.
  struct stat status{};
  if (!elf.file_.valid() || fstat(elf.file_.get(), &status) != 0) {
    return absl::ErrnoToStatus(errno, "cannot open it");
  }
  elf.size_ = S_ISREG(status.st_mode) ? status.st_size : 0;
  if (elf.Read({0, SELFMAG + 2}).value_or("") != ELFMAG "\2\1") {
    return absl::InvalidArgumentError("it is not a 64-bit little-endian ELF file");
  }
  return elf;
}

absl::StatusOr<Extent> ElfFile::FindSection(std::string_view name) const {
  ASSIGN_OR_RETURN(const auto header, ReadAs<Elf64_Ehdr>(0));
  if (header.e_shnum == 0) return Extent{};
  if (header.e_shentsize != sizeof(Elf64_Shdr) || header.e_shstrndx >= header.e_shnum) {
    return absl::DataLossError("its table of sections is damaged");
  }
  ASSIGN_OR_RETURN(const std::string table,
                   Read({header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)}));
  const auto section = [&](size_t index) {
    Elf64_Shdr entry;
    std::memcpy(&entry, table.data() + index * sizeof(entry), sizeof(entry));
    return entry;
  };

  const Elf64_Shdr of_names = section(header.e_shstrndx);
  if (of_names.sh_size > kMaxNameBytes) return absl::DataLossError("its section names are damaged");
  ASSIGN_OR_RETURN(const std::string names, Read({of_names.sh_offset, of_names.sh_size}));
  for (size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr entry = section(index);
    if (entry.sh_type == SHT_NOBITS || entry.sh_name >= names.size()) continue;
    if (names.c_str() + entry.sh_name != name) continue;
    const Extent extent = {entry.sh_offset, entry.sh_size};
    RETURN_IF_ERROR(CheckInside(extent));
    return extent;
  }
  return Extent{};
}

absl::StatusOr<std::string> ElfFile::Read(Extent extent) const {
  RETURN_IF_ERROR(CheckInside(extent));
  std::string bytes(extent.size, '\0');
  const ssize_t got = pread(file_.get(), bytes.data(), bytes.size(), extent.offset);
  if (got < 0) return absl::ErrnoToStatus(errno, "cannot read it");
  if (static_cast<size_t>(got) < bytes.size()) return absl::DataLossError("it shrank while read");
  return bytes;
}

absl::Status ElfFile::CheckInside(Extent extent) const {
  if (extent.offset <= size_ && extent.size <= size_ - extent.offset) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("it is cut short: it has ", size_, " bytes, but lists ",
                                          extent.size, " at offset ", extent.offset));
}

}  // namespace relight::doctor
