#include "recovery/classify/line_reader.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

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

constexpr std::string_view kRefusalAdvice =
    "Relight refused to resume. Its message says what to do; `relight verify` "
    "checks the checkpoints.";

struct Wordings {
  // The supervisor's verdict on an attempt.
  const RE2 report{R"(([a-z_]+)(?: at step \d+)?(?: in '.*')?: )", PatternOptions()};
  const RE2 stopped{"stopped by ", PatternOptions()};
  const RE2 going_on{
      "restarting|.*; restarting|resum(?:ed at step|ing from)|started again|skipping step|"
      ".*(?:run|training) (?:in .* )?(?:has|is) already finished",
      PatternOptions()};
  const RE2 note{R"((?:no|cannot|could not|the|a|passed over|running|doctor:|warning:) )",
                 PatternOptions()};
  // Relight would not resume.
  const RE2 bad_state{
      "has checkpoints, but none that verifies|has no checkpoint of step|belongs to run |"
      "load what matches with |has format version|could not be read again|"
      "has already ended, at step|but the loop is asked for only|belongs to the run in |"
      "the load function of .* refused|the saved state stands in inner loop|"
      "It said which checkpoints were abandoned|no copy in .* is whole",
      PatternOptions()};
  const RE2 bad_setup{
      "speaks protocol|cannot reach the supervisor|which may have one, is out of reach",
      PatternOptions()};
  // An uncaught CudaError, or a fault in a program that has no supervisor.
  const RE2 failed_call{R"((?-i)^(?:CUDA|cuBLAS|cuDNN|NCCL) error \d|cudaError|CUDA_ERROR_)",
                        PatternOptions()};
};

bool Begins(std::string_view text, const RE2& wording) { return RE2::Consume(&text, wording); }

// A saved log of a supervised run holds Relight's own lines. Most of them quote an error that
// Relight dealt with, or give advice, and count for nothing.
void ReadOwnMessage(const LineMatch& match, Findings& findings) {
  static const Wordings* const kWordings = new Wordings;
  const std::string_view message = absl::StripPrefix(match.body(), "relight: ");
  std::string_view rest = message;
  std::string name;
  pb::FailureKind kind = pb::NO_FAILURE;
  if (RE2::Consume(&rest, kWordings->report, &name) &&
      pb::FailureKind_Parse(absl::AsciiStrToUpper(name), &kind)) {
    findings.AddReport({kind, Rank::kReported, match.Excerpt(0), {}, true});
  } else if (Begins(message, kWordings->stopped)) {
    findings.AddReport({pb::KILLED, Rank::kReported, match.Excerpt(0),
                        "The run was told to stop. The same command continues it.", true});
  } else if (!absl::StartsWith(message, "passed over ") &&
             RE2::PartialMatch(message, kWordings->bad_state)) {
    findings.AddReport({pb::USER_ERROR, Rank::kReported, match.Excerpt(0), kRefusalAdvice, true});
  } else if (RE2::PartialMatch(message, kWordings->bad_setup)) {
    findings.AddReport({pb::ENVIRONMENT, Rank::kReported, match.Excerpt(0), kRefusalAdvice, true});
  } else if (Begins(message, kWordings->going_on)) {
    findings.NoteRestart();
  } else if (!Begins(message, kWordings->note) &&
             RE2::PartialMatch(message, kWordings->failed_call)) {
    Clue clue =
        match.FindClue().value_or(Clue{pb::USER_ERROR, Rank::kFailure, match.Excerpt(0), {}});
    clue.uncaught = true;
    findings.Add(clue);
  }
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
