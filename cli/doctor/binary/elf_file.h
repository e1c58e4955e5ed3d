// Reads pieces of a 64-bit ELF file, which may be damaged and may be gigabytes long.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "base/unique_fd.h"

namespace relight::doctor {

struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

class ElfFile {
 public:
  // InvalidArgument for a file of another kind.
  static absl::StatusOr<ElfFile> Open(const std::string& path);

  // Empty if there is no such section. It lies within the file.
  absl::StatusOr<Extent> FindSection(std::string_view name) const;

  // DataLoss, before anything is allocated, if it reaches past the end of the file.
  absl::StatusOr<std::string> Read(Extent extent) const;

  template <typename T>
  absl::StatusOr<T> ReadAs(uint64_t offset) const {
    ASSIGN_OR_RETURN(const std::string bytes, Read({offset, sizeof(T)}));
    T value{};
    bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

 private:
  absl::Status CheckInside(Extent extent) const;

  UniqueFd file_;
  uint64_t size_ = 0;
};

}  // namespace relight::doctor
