// NVIDIA does not document this layout. The tests hold it against what nvcc 12 and 13 write.
#include "cli/doctor/binary/device_code.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/unique_fd.h"
#include "re2/re2.h"

namespace relight::doctor {
namespace {

// One for each source file, followed by its entries.
struct FatHeader {
  static constexpr uint32_t kMagic = 0xba55ed50;

  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t size;
};

// One for each target, followed by its code.
struct Entry {
  static constexpr uint16_t kPtx = 1;
  static constexpr uint16_t kCubin = 2;
  static constexpr uint64_t kOneArchitecture = 1 << 20;  // sm_90a
  static constexpr uint64_t kOneFamily = 1 << 21;        // sm_100f

  uint16_t kind;
  uint16_t version;
  uint32_t header_size;
  uint64_t size;
  uint32_t unused[2];
  uint16_t code_minor;
  uint16_t code_major;
  uint32_t architecture;
  uint32_t more_unused[2];
  uint64_t flags;
};

constexpr uint64_t kCubinSample = 16 << 10;
constexpr size_t kMaxTargets = 64;
constexpr size_t kMaxUnits = 64;

using Targets = std::set<std::pair<uint32_t, std::string>>;  // Sorted by architecture.

absl::StatusOr<std::string_view> Slice(std::string_view file, uint64_t offset, uint64_t size) {
  if (offset <= file.size() && size <= file.size() - offset) return file.substr(offset, size);
  return absl::DataLossError(absl::StrCat("it is cut short: it has ", file.size(),
                                          " bytes, but lists ", size, " at offset ", offset));
}

template <typename T>
absl::StatusOr<T> ReadAs(std::string_view file, uint64_t offset) {
  ASSIGN_OR_RETURN(const std::string_view bytes, Slice(file, offset, sizeof(T)));
  T value;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

// Empty if there is no such section.
absl::StatusOr<std::string_view> FindSection(std::string_view file, std::string_view name) {
  ASSIGN_OR_RETURN(const auto header, ReadAs<Elf64_Ehdr>(file, 0));
  if (header.e_shnum == 0) return file.substr(0, 0);
  if (header.e_shentsize != sizeof(Elf64_Shdr) || header.e_shstrndx >= header.e_shnum) {
    return absl::DataLossError("its table of sections is damaged");
  }
  ASSIGN_OR_RETURN(const auto table,
                   Slice(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)));
  std::vector<Elf64_Shdr> sections(header.e_shnum);
  std::memcpy(sections.data(), table.data(), table.size());
  const Elf64_Shdr& of_names = sections[header.e_shstrndx];
  ASSIGN_OR_RETURN(const auto names, Slice(file, of_names.sh_offset, of_names.sh_size));
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_NOBITS && section.sh_name < names.size() &&
        absl::StartsWith(names.substr(section.sh_name), std::string(name) + '\0')) {
      return Slice(file, section.sh_offset, section.sh_size);
    }
  }
  return file.substr(0, 0);
}

absl::Status Damaged(uint64_t offset) {
  return absl::DataLossError(absl::StrCat("its GPU code is damaged at offset ", offset));
}

std::string TargetName(const Entry& entry) {
  const char* suffix = (entry.flags & Entry::kOneArchitecture) != 0 ? "a"
                       : (entry.flags & Entry::kOneFamily) != 0     ? "f"
                                                                    : "";
  return absl::StrCat(entry.kind == Entry::kPtx ? "compute_" : "sm_", entry.architecture, suffix);
}

// PTX 7.x came with CUDA 11.x, and so on. CUDA 12.6 kept PTX 8.5, so later minors are one apart.
int CudaVersionOfPtx(int major, int minor) {
  if (major < 7 || major > 99 || minor > 99) return 0;
  return (major + 4) * 1000 + (major == 8 && minor > 5 ? minor + 1 : minor) * 10;
}

int CudaVersionOfCubin(std::string_view cubin) {
  Elf64_Ehdr header;
  std::memcpy(&header, cubin.data(), sizeof(header));
  if (header.e_version >= 100 && header.e_version < 130) {
    return header.e_version / 10 * 1000 + header.e_version % 10 * 10;
  }
  static const LazyRE2 kRelease = {R"(release (\d\d)\.(\d\d?),)", RE2::Latin1};
  int major = 0;
  int minor = 0;
  return RE2::PartialMatch(cubin, *kRelease, &major, &minor) ? major * 1000 + minor * 10 : 0;
}

class Reader {
 public:
  explicit Reader(std::string_view file) : file_(file) {}

  absl::StatusOr<DeviceCode> ReadSection(std::string_view section) && {
    uint64_t at = section.data() - file_.data();
    for (const uint64_t end = at + section.size(); at + sizeof(FatHeader) <= end;) {
      ASSIGN_OR_RETURN(const auto header, ReadAs<FatHeader>(file_, at));
      if (header.magic == 0) {  // The linker's padding.
        at += sizeof(header.magic);
        continue;
      }
      if (header.magic != FatHeader::kMagic || header.header_size < sizeof(header) ||
          header.header_size > end - at || header.size > end - at - header.header_size) {
        return Damaged(at);
      }
      at += header.header_size;
      RETURN_IF_ERROR(ReadUnit(at, at + header.size));
      at += header.size;
    }
    for (const Targets& targets : units_) {
      DeviceCode::Unit& unit = *code_.add_units();
      for (const auto& [architecture, name] : targets) unit.add_targets(name);
    }
    return std::move(code_);
  }

 private:
  absl::Status ReadUnit(uint64_t at, uint64_t end) {
    Targets targets;
    bool has_kernels = true;
    bool sampled = false;
    while (at < end) {
      ASSIGN_OR_RETURN(const auto entry, ReadAs<Entry>(file_, at));
      if (entry.header_size < sizeof(entry) || entry.header_size > end - at ||
          entry.size > end - at - entry.header_size || targets.size() > kMaxTargets) {
        return Damaged(at);
      }
      at += entry.header_size;
      if (entry.kind == Entry::kPtx) {
        NoteVersion(CudaVersionOfPtx(entry.code_major, entry.code_minor));
      } else if (entry.kind == Entry::kCubin && !std::exchange(sampled, true)) {
        has_kernels = SampleCubin(file_.substr(at, entry.size));
      }
      if (entry.kind == Entry::kPtx || entry.kind == Entry::kCubin) {
        targets.emplace(entry.architecture, TargetName(entry));
      }
      at += entry.size;
    }
    if (has_kernels && !targets.empty() && units_.size() < kMaxUnits) units_.insert(targets);
    return absl::OkStatus();
  }

  // False for an empty one, such as nvcc adds when it links, for a target that nobody asked for.
  bool SampleCubin(std::string_view cubin) {
    const std::string_view sample = cubin.substr(0, kCubinSample);
    const bool compressed = sample.size() < sizeof(Elf64_Ehdr) || !absl::StartsWith(sample, ELFMAG);
    if (compressed) return true;
    NoteVersion(CudaVersionOfCubin(sample));
    return cubin.size() > kCubinSample || absl::StrContains(sample, ".text.");
  }

  void NoteVersion(int version) { code_.set_cuda_version(std::max(code_.cuda_version(), version)); }

  std::string_view file_;
  std::set<Targets> units_;
  DeviceCode code_;
};

}  // namespace

absl::StatusOr<DeviceCode> ReadDeviceCode(const std::string& path) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // It may be a FIFO.
  struct stat info{};
  if (!fd.valid() || fstat(fd.get(), &info) != 0)
    return absl::ErrnoToStatus(errno, "cannot open it");
  void* mapped = mmap(nullptr, info.st_size, PROT_READ, MAP_PRIVATE, fd.get(), 0);
  if (mapped == MAP_FAILED) return absl::InvalidArgumentError("it is empty, or no regular file");
  const absl::Cleanup unmap = [&] { munmap(mapped, info.st_size); };
  const std::string_view file(static_cast<const char*>(mapped), info.st_size);
  if (!absl::StartsWith(file, ELFMAG "\2\1")) {
    return absl::InvalidArgumentError("it is not a 64-bit little-endian ELF file");
  }
  ASSIGN_OR_RETURN(const std::string_view section, FindSection(file, ".nv_fatbin"));
  ASSIGN_OR_RETURN(DeviceCode code, Reader(file).ReadSection(section));
  code.set_path(path);
  return code;
}

}  // namespace relight::doctor
