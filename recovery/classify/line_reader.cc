#include "recovery/classify/line_reader.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "recovery/classify/own_messages.h"

namespace relight::classify {
namespace {

constexpr size_t kJoinedBytes = 160;
constexpr uint64_t kLinesOfFrame = 4;
constexpr uint64_t kLinesOfTraceback = 400;

bool IsJson(std::string_view line) { return absl::StartsWith(line, "{\""); }

// The original lines in one that is JSON or has the cue kMangled.
std::vector<std::string> Unmangled(std::string_view line) {
  static const RE2* const kColour =
      new RE2(R"((?:\\u001b|\\x1b|\\033|#033|\^\[|\xe2\x90\x9b|\xef\xbf\xbd)?\[\d[\d;]*m)",
              PatternOptions());
  std::string text = absl::StrReplaceAll(line, {{"\xc2\xa0", " "}, {"\\_", "_"}});
  RE2::GlobalReplace(&text, *kColour, "");
  if (IsJson(line)) {
    absl::StrReplaceAll({{R"(\\)", "\\"},
                         {R"(\")", "\""},
                         {R"(\n)", "\n"},
                         {R"(\r)", "\n"},
                         {R"(":")", "\n"},
                         {R"(": ")", "\n"}},
                        &text);
  }
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

}  // namespace

void LineReader::Read(std::string_view line, Findings& findings) {
  ++number_;
  findings.CountLine();
  if (!unfinished_.empty()) ReadContinuation(line, findings);
  const LineMatch match(line);
  if (match.IsPlain()) return ReadProgress(line, findings);
  if (!match.Has(kMangled) && !IsJson(line)) return ReadMatch(match, findings);
  for (const std::string& piece : Unmangled(line)) ReadMatch(LineMatch(piece), findings);
}

void LineReader::ReadMatch(const LineMatch& match, Findings& findings) {
  const std::string_view line = match.line();
  if (match.Has(kOwnMessage)) return ReadOwnMessage(match, findings);
  // A frame need not have source, and another rank may print in between.
  const bool is_source = number_ == source_line_ && !match.Has(kException) &&
                         absl::StrContains(line, "  ") &&
                         match.body().find_first_of("\"'#") != std::string_view::npos;
  if (match.Has(kFrame)) source_line_ = number_ + 1;
  if (match.Has(kShared)) shared_memory_until_ = number_ + kLinesOfFrame;
  if (is_source || match.Has(kSource) || match.Has(kFrame)) return;

  if (match.Has(kChain) || match.Has(kIgnored)) {
    next_exception_ = match.Has(kChain) ? NextException::kChained : NextException::kIgnored;
    next_exception_until_ = number_ + kLinesOfTraceback;
  }
  std::optional<Clue> clue = match.FindClue();
  if (clue) clue = InContext(*std::move(clue), match.Has(kException));
  if (clue && clue->kind == pb::USER_ERROR) {
    unfinished_ = line.substr(line.size() - std::min(line.size(), kJoinedBytes));
  }
  if (clue) findings.Add(*clue);
  if (match.GoesOn()) findings.NoteRetry();
  if (!clue) ReadProgress(line, findings);
}

std::optional<Clue> LineReader::InContext(Clue clue, bool is_exception) {
  if (clue.kind == pb::STORAGE && number_ <= shared_memory_until_) {
    clue.kind = pb::HOST_OOM;
    clue.advice = kSharedMemoryAdvice;
  }
  if (number_ > next_exception_until_) return clue;
  if (is_exception) next_exception_until_ = 0;
  if (clue.kind != pb::USER_ERROR) return clue;
  if (next_exception_ == NextException::kIgnored) return std::nullopt;
  clue.rank = std::min(clue.rank, Rank::kAbort);
  return clue;
}

void LineReader::ReadContinuation(std::string_view line, Findings& findings) {
  const std::string before = std::exchange(unfinished_, "");
  const std::string_view after = WithoutPrefixes(line).substr(0, kJoinedBytes);
  for (const char* gap : {"", " "}) {
    const std::string joined = absl::StrCat(before, gap, after);
    std::optional<Clue> clue = LineMatch(joined).FindClue(before.size());
    if (clue && clue->rank > Rank::kSymptom) return findings.Add(*std::move(clue));
  }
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
