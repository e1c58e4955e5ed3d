#include "cli/doctor/binary/library_name.h"

#include "re2/re2.h"

namespace relight::doctor {

std::optional<LibraryName> ParseLibraryName(std::string_view path) {
  // A wheel that bundles a library puts a hash in its name.
  static const LazyRE2 kName = {
      R"(lib(cublas(?:Lt)?|cudnn(?:_[a-z_]+)?)(?:-[0-9a-f]+)?\.so\.(\d+)(?:\.\d+)*)"};
  std::string stem;
  LibraryName name;
  if (!RE2::FullMatch(path.substr(path.rfind('/') + 1), *kName, &stem, &name.major)) {
    return std::nullopt;
  }
  name.family = stem.rfind("cublas", 0) == 0 ? kCublas : kCudnn;
  name.main = stem == "cublas" || stem == "cudnn";
  return name;
}

}  // namespace relight::doctor
