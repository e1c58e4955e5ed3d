// Files for tests. Failures throw, which fails the test.
#pragma once

#include <string>
#include <string_view>

namespace relight::test {

// A new empty folder, removed with all that it holds.
class ScratchDir {
 public:
  ScratchDir();
  ScratchDir(const ScratchDir&) = delete;
  ScratchDir& operator=(const ScratchDir&) = delete;
  ~ScratchDir();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

bool Exists(const std::string& path);
std::string ReadFile(const std::string& path);
// Makes the folders above it too.
void WriteFile(const std::string& path, std::string_view bytes);

// The absolute path of a built file, such as "bin/relight": in the test's runfiles under Bazel, and
// in bazel-bin when the test is run by hand.
std::string Built(const std::string& path);

}  // namespace relight::test
