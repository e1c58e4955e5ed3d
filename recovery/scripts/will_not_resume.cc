#include "recovery/scripts/will_not_resume.h"

#include <deque>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "checkpoint/fs/files.h"
#include "re2/re2.h"
#include "recovery/scripts/find.h"
#include "recovery/scripts/glob.h"

namespace relight {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLargestShellScript = 1 << 20;
constexpr int kMostEntries = 20'000;

const LazyRE2 kShell = {R"((?:.*/)?(?:ba|da|z|k|a)?sh)", RE2::Latin1};

bool ReadsArguments(const std::string& text) {
  static const LazyRE2 kUse = {
      R"(\$\{?!?[@*#1-9]|\$\{!|getopts|BASH_ARGV|\$argv|\bfor +\w+\s*;?\s*do\b)", RE2::Latin1};
  return RE2::PartialMatch(text, *kUse);
}

std::string WhyFileLosesThem(const std::string& path, bool needs_shebang) {
  static const LazyRE2 kShebang = {R"(^#!.*\b(?:ba|da|z|k|a)?sh\b)", RE2::Latin1};
  const auto text = ReadWholeFile(RealFileSystem(), AsLocalPath(path), kLargestShellScript);
  if (!text.ok() || (needs_shebang && !RE2::PartialMatch(*text, *kShebang)) ||
      ReadsArguments(*text)) {
    return "";
  }
  return absl::StrCat(path, " never reads its arguments, so --resume-args cannot reach the ",
                      "trainer. Write \"$@\" after the trainer's command in it.");
}

}  // namespace

std::string WhyArgumentsAreLost(const std::vector<std::string>& command) {
  size_t i = 0;
  while (i < command.size() && !RE2::FullMatch(command[i], *kShell)) ++i;
  if (i == command.size()) return WhyFileLosesThem(command[0], /*needs_shebang=*/true);
  bool inline_text = false;
  for (++i; i < command.size() && absl::StartsWith(command[i], "-"); ++i) {
    if (absl::StartsWith(command[i], "--")) continue;
    inline_text |= absl::StrContains(command[i], 'c');
    if (absl::EndsWithIgnoreCase(command[i], "o")) ++i;  // As in -euo pipefail.
  }
  if (i >= command.size()) return "";
  if (!inline_text) return WhyFileLosesThem(command[i], /*needs_shebang=*/false);
  // The first word after the text becomes $0.
  const bool has_name = i + 1 < command.size();
  if (has_name ? ReadsArguments(command[i]) : absl::StrContains(command[i], "$0")) return "";
  return "behind `sh -c`, --resume-args cannot reach the trainer. Write the command as "
         "sh -c 'python train.py \"$@\"' sh";
}

std::string FindUnmatchedCheckpoint(std::string_view glob, absl::Time since) {
  static const LazyRE2 kLikely = {
      R"((?i)\.(?:pth?|ckpt|safetensors|npz|pkl|pickle|h5|keras|msgpack|distcp|pdparams)(?:\.tar)?$|)"
      R"((?:model|weights|state)[^/]*\.(?:bin|npy|dat)$|(?:^|/)(?:checkpoint|ckpt))",
      RE2::Latin1};
  const std::string_view fixed = glob.substr(0, glob.find_first_of("*?[{"));
  std::deque<fs::path> folders = {""};
  for (const std::string& folder : ExpandGlob(fixed.substr(0, fixed.rfind('/') + 1))) {
    folders.emplace_front(folder);
  }
  for (int entries = 0; !folders.empty() && entries < kMostEntries; folders.pop_front()) {
    std::error_code error;
    const fs::path at = folders.front();
    for (fs::directory_iterator entry(at.empty() ? "." : at, error), end;
         !error && entry != end && ++entries < kMostEntries; entry.increment(error)) {
      const std::string path = at / entry->path().filename();
      std::error_code ignored;
      // A save that the failure cut short may still have its temporary name.
      if (!GlobMatches("*", NameOf(path)) || entry->is_symlink(ignored)) continue;
      if (entry->is_directory(ignored)) {
        folders.emplace_back(path);
      } else if (RE2::PartialMatch(path, *kLikely)) {
        const ScriptCheckpoint file = DescribeScriptCheckpoint(path);
        if (file.bytes > 0 && absl::FromUnixNanos(file.modified_ns) >= since) return path;
      }
    }
  }
  return "";
}

}  // namespace relight
