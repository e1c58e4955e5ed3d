#include "recovery/launch/code_files.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <set>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "re2/re2.h"

namespace relight {
namespace {

namespace fs = std::filesystem;

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool IsRunnable(const fs::path& path) { return IsFile(path) && access(path.c_str(), X_OK) == 0; }

bool BeginsWith(const std::string& path, std::string_view magic) {
  std::string head(magic.size(), '\0');
  std::ifstream(path).read(head.data(), head.size());
  return head == magic;
}

// Of an argument with the one before it. Other files that a command names may be its outputs.
bool NamesSettings(const std::string& words) {
  static const LazyRE2 kSettings = {
      R"((?i)(\.(ya?ml|toml|ini|cfg|conf|gin)|(config|cfg)(\.json)?|-(config|cfg|deepspeed)[\w-]*[ =]\S+)$)"};
  return RE2::PartialMatch(words, *kSettings);
}

void AddScript(const fs::path& script, const fs::path& root, std::set<std::string>& found);

// `name` is dotted, and each package on the way to it runs too.
void AddModule(std::string_view name, fs::path dir, const fs::path& root,
               std::set<std::string>& found) {
  for (std::string_view part : absl::StrSplit(name, '.', absl::SkipEmpty())) {
    dir /= part;
    AddScript(dir / "__init__.py", root, found);
    AddScript(dir.string() + ".py", root, found);
  }
}

// `root` is where Python first looks for a module.
void AddScript(const fs::path& script, const fs::path& root, std::set<std::string>& found) {
  if (!IsFile(script) || !found.insert(script.lexically_normal()).second) return;
  if (script.extension() != ".py" || absl::StrContains(script.string(), "-packages/")) return;
  static const LazyRE2 kImport = {R"(\s*(?:from\s+(\.*)([\w.]*)\s+)?import\s+([\w., ]*).*)"};
  std::ifstream text(script);
  for (std::string line, dots, package, names; std::getline(text, line);) {
    if (!RE2::FullMatch(line, *kImport, &dots, &package, &names)) continue;
    fs::path dir = dots.empty() ? root : script;
    for (size_t up = 0; up < dots.size(); ++up) dir = dir.parent_path();
    for (std::string_view name : absl::StrSplit(names.empty() ? "." : names, ',')) {
      name = absl::StripLeadingAsciiWhitespace(name);
      AddModule(absl::StrCat(package, ".", name.substr(0, name.find(' '))), dir, root, found);
    }
  }
}

}  // namespace

std::string FindProgram(const std::string& name) {
  if (absl::StrContains(name, '/')) return IsRunnable(name) ? name : "";
  const char* path = std::getenv("PATH");
  for (std::string_view dir : absl::StrSplit(path != nullptr ? path : "/bin:/usr/bin", ':')) {
    const fs::path candidate = fs::path(dir.empty() ? "." : dir) / name;
    if (IsRunnable(candidate)) return candidate;
  }
  return "";
}

bool IsBinary(const std::string& path) { return BeginsWith(path, "\177ELF"); }

bool BelongsToSystem(std::string_view path) {
  static const LazyRE2 kSystem = {R"(^(/usr)?/(lib|lib64|libexec|bin|sbin)/)"};
  return RE2::PartialMatch(std::string(path), *kSystem);
}

std::vector<std::string> CodeNamedBy(const std::vector<std::string>& words,
                                     const fs::path& working_dir) {
  std::set<std::string> found;
  for (size_t i = 0; i < words.size(); ++i) {
    const fs::path path = working_dir / words[i];
    if (i > 0 && words[i - 1] == "-m") {
      AddModule(words[i] + ".__main__", working_dir, working_dir, found);
    }
    if (path.extension() == ".py" || path.extension() == ".sh" ||
        (IsRunnable(path) && (IsBinary(path) || BeginsWith(path, "#!")))) {
      AddScript(path, path.parent_path(), found);
    }
    const std::string_view value = std::string_view(words[i]).substr(words[i].rfind('=') + 1);
    if (NamesSettings(i > 0 ? words[i - 1] + " " + words[i] : "")) {
      AddScript(working_dir / value, working_dir, found);
    }
    // As after `sh -c`.
    for (std::string_view part : absl::StrSplit(words[i], absl::ByAnyChar(" \t\n;"))) {
      const fs::path inner = working_dir / part;
      if (inner.extension() == ".py") AddScript(inner, inner.parent_path(), found);
    }
  }
  return {found.begin(), found.end()};
}

std::vector<std::string> CodeMappedBy(const Descendant& process) {
  std::vector<std::string> files;
  const std::string maps = process.Read("maps");
  for (std::string_view line : absl::StrSplit(maps, '\n')) {
    const size_t path = line.find('/');
    if (path != std::string_view::npos && absl::StrContains(line.substr(0, path), " r-xp ") &&
        !absl::EndsWith(line, " (deleted)")) {
      files.emplace_back(line.substr(path));
    }
  }
  return files;
}

}  // namespace relight
