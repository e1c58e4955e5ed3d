// What the name of a cuBLAS or cuDNN file says.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace relight::doctor {

inline constexpr std::string_view kCublas = "cuBLAS";
inline constexpr std::string_view kCudnn = "cuDNN";

struct LibraryName {
  std::string_view family;  // One of the two above.
  bool main = false;        // False for a part, such as libcublasLt or libcudnn_ops.
  int major = 0;
};

// Nullopt for any other file, and for a name without a version.
std::optional<LibraryName> ParseLibraryName(std::string_view path);

}  // namespace relight::doctor
