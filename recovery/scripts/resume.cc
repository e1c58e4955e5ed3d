#include "recovery/scripts/resume.h"

#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/error.h"

namespace relight {
namespace {

constexpr std::string_view kLatest = "{latest}";

bool Escapes(char quote, char next) {
  return quote == 0 || (quote == '"' && absl::StrContains("\"\\$`\n", next));
}

}  // namespace

absl::StatusOr<std::vector<std::string>> SplitArguments(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const bool escape = c == '\\' && i + 1 < text.size() && Escapes(quote, text[i + 1]);
    if (escape && text[i + 1] == '\n') {
      ++i;
      continue;
    }
    if (quote == 0 && absl::ascii_isspace(c)) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (escape) {
      words.back() += text[++i];
    } else if (quote == 0 && (c == '\'' || c == '"')) {
      quote = c;
    } else if (quote != 0 && c == quote) {
      quote = 0;
    } else {
      words.back() += c;
    }
  }
  if (quote == 0) return words;
  return absl::InvalidArgumentError(
      absl::StrCat("the ", quote == '"' ? "double" : "single", " quote in `", text,
                   "` is never closed. Close it, or put a backslash before it."));
}

absl::StatusOr<ScriptResumer> ScriptResumer::Create(std::string_view glob,
                                                    std::string_view resume_args) {
  absl::StatusOr<std::vector<std::string>> arguments = SplitArguments(resume_args);
  if (!arguments.ok()) {
    return MisuseError(absl::StrCat("--resume-args: ", arguments.status().message()));
  }
  ScriptResumer resumer;
  resumer.glob_ = glob;
  resumer.arguments_ = *std::move(arguments);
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
