#include "recovery/classify/line_reader.h"

#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "recovery/classify/own_messages.h"

namespace relight::classify {
namespace {

bool IsJson(std::string_view line) { return absl::StartsWith(line, "{\""); }

// The original lines in one that is JSON or has the cue kMangled.
std::vector<std::string> Unmangled(std::string_view line) {
  static const RE2* const kColour =
      new RE2(R"((?:\\u001b|\\x1b|\\033|#033|\^\[|\xe2\x90\x9b|\xef\xbf\xbd)?\[\d[\d;]*m)",
              PatternOptions());
  std::string text = absl::StrReplaceAll(line, {{"\\_", "_"}});
  RE2::GlobalReplace(&text, *kColour, "");
  if (IsJson(line)) {
    absl::StrReplaceAll({{R"(\\)", "\\"},
                         {R"(\")", "\""},
                         {R"(\n)", "\n"},
                         {R"(\r)", "\n"},
                         {R"(\u00a0)", " "},
                         {R"(":")", "\n"},
                         {R"(": ")", "\n"}},
                        &text);
  }
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

// Web pages and word processors put no-break spaces for plain ones. Nothing if `line` has none.
std::optional<std::string> WithPlainSpaces(std::string_view line) {
  if (!absl::StrContains(line, '\xa0') && !absl::StrContains(line, "\xe2\x80")) return std::nullopt;
  std::string text = absl::StrReplaceAll(
      line, {{"\u00a0", " "}, {"\u2007", " "}, {"\u202f", " "}, {"\u200b", ""}});
  for (size_t i = 0; i < text.size(); ++i) {  // In Latin-1 it is one byte.
    if (text[i] == '\xa0' && (i == 0 || absl::ascii_isascii(text[i - 1]))) text[i] = ' ';
  }
  return text;
}

}  // namespace

void LineReader::Read(std::string_view line, Findings& findings) {
  ++number_;
  findings.CountLine();
  const std::optional<std::string> respaced = WithPlainSpaces(line);
  const LineMatch match(respaced ? *respaced : line);
  if (match.IsPlain() || (!match.Has(kMangled) && !IsJson(line))) return ReadMatch(match, findings);
  for (const std::string& piece : Unmangled(match.line())) ReadMatch(LineMatch(piece), findings);
}

void LineReader::ReadMatch(const LineMatch& match, Findings& findings) {
  using Role = WrappedLines::Role;
  const bool is_own = match.Has(kOwnMessage);
  if (is_own) ReadOwnMessage(match, findings);
  if (is_own || (!match.IsPlain() && traceback_.Shows(match, number_))) {
    return wrapped_.Keep(match, Role::kSource);
  }

  const WrappedLines::Joined joined = wrapped_.Join(match);
  if (match.IsPlain() && !joined.clue) {
    wrapped_.Keep(match, Role::kOther);
    return ReadProgress(match.line(), findings);
  }
  if (joined.clue) findings.TakeBack(joined.lines, *joined.clue);
  bool is_error = false;
  const std::optional<Clue> own = joined.ends_a_warning ? std::nullopt : match.FindClue();
  for (const std::optional<Clue>& found : {joined.clue, own}) {
    if (!found) continue;
    is_error |= found->kind == pb::USER_ERROR || match.Has(kException);
    if (auto clue = traceback_.Weigh(*found, match, number_)) findings.Add(*std::move(clue));
  }
  wrapped_.Keep(match, is_error ? Role::kError : Role::kOther);
  if (match.GoesOn()) findings.NoteRetry();
  if (!own) ReadProgress(match.line(), findings);
}

void LineReader::ReadProgress(std::string_view line, Findings& findings) {
  if (!findings.WatchesProgress()) return last_step_.clear();
  if (SaysFinished(line)) return findings.NoteFinished();
  const Progress progress = ProgressIn(line);
  if (progress.step.empty() || progress.step == last_step_) return;
  if (!progress.is_bar || !last_step_.empty()) findings.CountStep();
  last_step_ = progress.step;
}

}  // namespace relight::classify
