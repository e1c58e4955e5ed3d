#include "recovery/scripts/resume.h"

#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "re2/re2.h"

namespace relight {
namespace {

constexpr std::string_view kLatest = "{latest}";

// Splits as a shell would, with quotes and backslashes, but expands nothing.
absl::StatusOr<std::vector<std::string>> SplitArguments(const std::string_view text) {
  static const LazyRE2 kGap = {R"((?:\s|\\\n)*)", RE2::Latin1};
  static const LazyRE2 kPiece = {R"re((?s)\\\n|\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)"|([^\s'"]))re",
                                 RE2::Latin1};
  static const LazyRE2 kEscape = {R"(\\\n|\\(["\\$`]))", RE2::Latin1};  // Within double quotes.
  std::vector<std::string> words;
  for (std::string_view rest = text; RE2::Consume(&rest, *kGap) && !rest.empty();) {
    std::string& word = words.emplace_back();
    std::string escaped, in_single, in_double, plain;
    while (RE2::Consume(&rest, *kPiece, &escaped, &in_single, &in_double, &plain)) {
      RE2::GlobalReplace(&in_double, *kEscape, R"(\1)");
      absl::StrAppend(&word, escaped, in_single, in_double, plain);
    }
    if (rest.find_first_of("'\"") != 0) continue;
    return MisuseError(absl::StrCat("--resume-args: the ", rest[0] == '"' ? "double" : "single",
                                    " quote in `", text,
                                    "` is never closed. Close it, or put a backslash before it."));
  }
  return words;
}

}  // namespace

absl::StatusOr<ScriptResumer> ScriptResumer::Create(std::string_view glob,
                                                    std::string_view resume_args) {
  ScriptResumer resumer;
  resumer.glob_ = glob;
  ASSIGN_OR_RETURN(resumer.arguments_, SplitArguments(resume_args));
  resumer.names_latest_ = absl::StrContains(resume_args, kLatest);
  if (resumer.names_latest_ && glob.empty()) {
    return MisuseError(
        "--resume-args uses {latest}, but nothing says where the checkpoints are. "
        "Add --checkpoints, as in --checkpoints 'out/*.pt'.");
  }
  return resumer;
}

ScriptResumer::Launch ScriptResumer::Prepare(std::vector<std::string> command, int attempt) {
  Launch launch{std::move(command), ""};
  launched_with_.reset();
  if (const auto found = Find(); !found.empty()) {
    const ScriptCheckpoint* chosen = Choose(found);
    launched_with_ = chosen != nullptr ? *chosen : found.front();
    launch.checkpoint = launched_with_->path;
  }
  if (glob_.empty() ? attempt > 1 : launched_with_.has_value()) {
    for (const std::string& argument : arguments_) {
      launch.command.push_back(absl::StrReplaceAll(argument, {{kLatest, launch.checkpoint}}));
    }
  }
  return launch;
}

std::optional<std::string> ScriptResumer::FallBack() {
  if (!names_latest_ || !launched_with_) return std::nullopt;
  passed_over_.push_back(*std::exchange(launched_with_, std::nullopt));
  const std::vector<ScriptCheckpoint> found = Find();
  if (const ScriptCheckpoint* older = Choose(found)) return older->path;
  passed_over_.pop_back();
  return std::nullopt;
}

const ScriptCheckpoint* ScriptResumer::Choose(const std::vector<ScriptCheckpoint>& found) const {
  for (const ScriptCheckpoint& checkpoint : found) {
    const auto is_it = [&](const ScriptCheckpoint& other) { return other.IsSameFile(checkpoint); };
    if (absl::c_none_of(passed_over_, is_it)) return &checkpoint;
  }
  return earlier_ && !absl::c_linear_search(passed_over_, *earlier_) ? &*earlier_ : nullptr;
}

std::vector<ScriptCheckpoint> ScriptResumer::Find() const {
  const std::vector<ScriptCheckpoint> found = FindScriptCheckpoints(glob_, disowned_);
  std::map<std::string_view, size_t> places;
  for (size_t i = 0; i < written_.size(); ++i) places[written_[i].path] = i;
  std::multimap<size_t, const ScriptCheckpoint*> by_age;
  for (const ScriptCheckpoint& one : found) {
    const auto place = places.find(one.path);
    by_age.emplace(place != places.end() && written_[place->second] == one ? place->second + 1 : 0,
                   &one);
  }
  std::vector<ScriptCheckpoint> ordered;
  for (const auto& [age, one] : by_age) ordered.push_back(*one);
  return ordered;
}

}  // namespace relight
