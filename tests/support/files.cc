#include "tests/support/files.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace relight::test {

namespace fs = std::filesystem;

ScratchDir::ScratchDir() {
  const char* root = std::getenv("TEST_TMPDIR");
  path_ = fs::canonical(root != nullptr ? root : fs::temp_directory_path()) / "relight-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
}

ScratchDir::~ScratchDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

bool Exists(const std::string& path) { return fs::exists(path); }

std::string ReadFile(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

void WriteFile(const std::string& path, std::string_view bytes) {
  fs::create_directories(fs::absolute(path).parent_path());
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes).flush()) throw std::runtime_error("cannot write " + path);
}

std::string Built(const std::string& path) {
  if (std::getenv("TEST_SRCDIR") != nullptr) return fs::absolute(path);
  // The test binary itself lies somewhere below the folder of built files.
  for (fs::path folder = fs::read_symlink("/proc/self/exe"); folder.has_relative_path();) {
    folder = folder.parent_path();
    if (folder.filename() == "tests") return folder.parent_path() / path;
  }
  return fs::absolute("bazel-bin/" + path);
}

}  // namespace relight::test
