#include "recovery/scripts/find.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "checkpoint/directory/own_files.h"
#include "re2/re2.h"
#include "recovery/scripts/glob.h"

namespace relight {
namespace {

// Files that one command copied or unpacked get times this close, in no useful order.
constexpr int64_t kTooCloseNs = 20'000'000;

void AddIfFile(const std::string& path, std::vector<ScriptCheckpoint>& files) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return;
  files.push_back({path, absl::ToUnixNanos(absl::TimeFromTimespec(info.st_mtim)),
                   static_cast<uint64_t>(info.st_size), info.st_mode & ACCESSPERMS});
}

// Among names that differ only in their numbers, puts the higher first.
void OrderByNumber(absl::Span<ScriptCheckpoint> checkpoints) {
  std::map<std::string, std::vector<ScriptCheckpoint>> series;
  for (const ScriptCheckpoint& one : checkpoints)
    series[NumberedName(one.path).series].push_back(one);
  for (auto& [words, members] : series) {
    absl::c_stable_sort(members, [](const ScriptCheckpoint& a, const ScriptCheckpoint& b) {
      return NumberedName(a.path).numbers < NumberedName(b.path).numbers;
    });
  }
  for (ScriptCheckpoint& place : checkpoints) {
    std::vector<ScriptCheckpoint>& members = series[NumberedName(place.path).series];
    place = std::move(members.back());
    members.pop_back();
  }
}

}  // namespace

NumberedName::NumberedName(std::string_view path) : series(path) {
  static const LazyRE2 kNumber = {R"(\d+\.\d+|0*(\d+))", RE2::Latin1};
  RE2::GlobalReplace(&series, *kNumber, "#");
  for (std::string digits; RE2::FindAndConsume(&path, *kNumber, &digits);) {
    if (!digits.empty()) numbers.emplace_back(digits.size(), digits);
  }
}

std::vector<ScriptCheckpoint> FilesOfScriptCheckpoint(const std::string& path) {
  std::vector<ScriptCheckpoint> files;
  AddIfFile(path, files);
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(path, error), end;
       !error && entry != end; entry.increment(error)) {
    AddIfFile(entry->path(), files);
  }
  const auto is_ours = [](const ScriptCheckpoint& file) { return IsRelightsFile(file.path); };
  files.erase(std::remove_if(files.begin(), files.end(), is_ours), files.end());
  absl::c_sort(files, [](const auto& a, const auto& b) { return a.path < b.path; });
  return files;
}

ScriptCheckpoint DescribeScriptCheckpoint(const std::string& path) {
  ScriptCheckpoint whole{path};
  if (struct stat info{}; stat(path.c_str(), &info) == 0) whole.inode = {info.st_dev, info.st_ino};
  for (const ScriptCheckpoint& file : FilesOfScriptCheckpoint(path)) {
    whole.modified_ns = std::max(whole.modified_ns, file.modified_ns);
    whole.bytes += file.bytes;
  }
  return whole;
}

std::vector<ScriptCheckpoint> FindScriptCheckpoints(std::string_view glob,
                                                    const std::vector<ScriptCheckpoint>& disowned) {
  std::vector<ScriptCheckpoint> found;
  for (const std::string& path : ExpandGlob(glob)) {
    ScriptCheckpoint checkpoint = DescribeScriptCheckpoint(path);
    if (checkpoint.bytes > 0 && !absl::c_linear_search(disowned, checkpoint)) {
      found.push_back(std::move(checkpoint));
    }
  }
  absl::c_stable_sort(found,
                      [](const auto& a, const auto& b) { return a.modified_ns > b.modified_ns; });
  for (size_t begin = 0, end = 0; begin < found.size(); begin = end) {
    while (end < found.size() && found[begin].modified_ns - found[end].modified_ns < kTooCloseNs)
      ++end;
    OrderByNumber(absl::MakeSpan(found).subspan(begin, end - begin));
  }
  return found;
}

const ScriptCheckpoint& HighestLike(const ScriptCheckpoint& checkpoint,
                                    const std::vector<ScriptCheckpoint>& all, bool in_any_series) {
  const ScriptCheckpoint* highest = &checkpoint;
  NumberedName name(checkpoint.path);
  for (const ScriptCheckpoint& other : all) {
    NumberedName others(other.path);
    const bool alike = others.series == name.series ||
                       (in_any_series && others.numbers.size() == name.numbers.size());
    if (!alike || others.numbers <= name.numbers) continue;
    highest = &other;
    name = std::move(others);
  }
  return *highest;
}

uint64_t ScriptCheckpointSignature(std::string_view glob) {
  const std::vector<ScriptCheckpoint> found = FindScriptCheckpoints(glob);
  if (found.empty()) return 0;
  int64_t latest_ns = 0;
  for (const ScriptCheckpoint& one : found) latest_ns = std::max(latest_ns, one.modified_ns);
  return std::hash<std::string>()(
             absl::StrCat(found[0].path, "/", found[0].bytes, "/", latest_ns)) |
         1;
}

}  // namespace relight
