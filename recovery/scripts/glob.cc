#include "recovery/scripts/glob.h"

#include <fnmatch.h>

#include <cstdlib>
#include <filesystem>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "re2/re2.h"

namespace relight {
namespace {

namespace fs = std::filesystem;
using Parts = absl::Span<const std::string>;

void ExpandBraces(const std::string& glob, std::vector<std::string>& globs) {
  static const LazyRE2 kInnermost = {R"((?s)(.*?)\{([^{}]*,[^{}]*)\}(.*))", RE2::Latin1};
  std::string_view before, choices, after;
  if (!RE2::FullMatch(glob, *kInnermost, &before, &choices, &after)) return globs.push_back(glob);
  for (const std::string_view choice : absl::StrSplit(choices, ',')) {
    ExpandBraces(absl::StrCat(before, choice, after), globs);
  }
}

// An absolute path's first part is "/".
std::vector<std::string> SplitPath(std::string_view path) {
  std::vector<std::string> parts = absl::StrSplit(path, '/', absl::SkipEmpty());
  if (absl::StartsWith(path, "/")) parts.insert(parts.begin(), "/");
  return parts;
}

std::vector<std::vector<std::string>> Parse(std::string_view glob) {
  std::string text(glob);
  const char* home = std::getenv("HOME");
  if (home != nullptr && absl::StartsWith(text, "~/")) text.replace(0, 1, home);
  std::vector<std::string> globs;
  ExpandBraces(text, globs);
  std::vector<std::vector<std::string>> parsed;
  for (const std::string& one : globs) {
    std::vector<std::string> parts = SplitPath(one);
    if (parts.empty()) continue;
    if (parts.back() == "**") parts.back() = "*";  // A folder is taken whole.
    parsed.push_back(std::move(parts));
  }
  return parsed;
}

bool IsTemporary(std::string_view name) {
  static const LazyRE2 kName = {
      R"((^|[._-])tmp($|[._-])|([._]temp|\.(part|partial|incomplete|lock)|~)$)", RE2::Latin1};
  return RE2::PartialMatch(name, *kName);
}

bool PartMatches(const std::string& pattern, const std::string& name) {
  if (pattern == name) return true;  // Also a folder that is really called "run[1]".
  if (name == "/" || name == "." || name == "..") return false;
  return fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0 &&
         (!IsTemporary(name) || IsTemporary(absl::StrReplaceAll(pattern, {{"*", "."}})));
}

// Not glob(3), which has no `**` and would not take "run[1]" for its own name.
void Expand(const fs::path& at, Parts parts, std::set<std::string>& found) {
  std::error_code error;
  if (parts.empty()) {
    if (fs::exists(at, error)) found.insert(at.string());
    return;
  }
  const std::string& part = parts.front();
  if (part.find_first_of("*?[\\") == std::string::npos) {
    return Expand(at / part, parts.subspan(1), found);
  }
  if (part == "**") Expand(at, parts.subspan(1), found);
  for (fs::directory_iterator entry(at.empty() ? "." : at, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!PartMatches(part, name)) continue;
    std::error_code ignored;
    if (part != "**") {
      Expand(at / name, parts.subspan(1), found);
    } else if (!entry->is_symlink(ignored) && entry->is_directory(ignored)) {
      Expand(at / name, parts, found);
    }
  }
}

bool Matches(Parts patterns, Parts names) {
  if (patterns.empty() || names.empty()) return patterns.empty() && names.empty();
  const bool any_depth = patterns.front() == "**";
  if (any_depth && Matches(patterns.subspan(1), names)) return true;
  return PartMatches(patterns.front(), names.front()) &&
         Matches(patterns.subspan(any_depth ? 0 : 1), names.subspan(1));
}

}  // namespace

std::vector<std::string> ExpandGlob(std::string_view glob) {
  std::set<std::string> found;
  for (const std::vector<std::string>& parts : Parse(glob)) Expand({}, parts, found);
  return {found.begin(), found.end()};
}

bool GlobMatches(std::string_view glob, std::string_view path) {
  const std::vector<std::string> names = SplitPath(path);
  return !absl::StrContains(path, '\0') &&
         absl::c_any_of(Parse(glob), [&](Parts parts) { return Matches(parts, names); });
}

}  // namespace relight
