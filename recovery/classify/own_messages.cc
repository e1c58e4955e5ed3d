#include "recovery/classify/own_messages.h"

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace relight::classify {
namespace {

constexpr std::string_view kRefusalAdvice =
    "Relight refused to resume. Its message says what to do; `relight verify` "
    "checks the checkpoints.";

struct Wordings {
  // The supervisor's verdict on an attempt.
  const RE2 report{R"(([a-z_]+)(?: at step \d+)?(?: in '.*')?: )", PatternOptions()};
  const RE2 stopped{"stopped by ", PatternOptions()};
  const RE2 going_on{
      "restarting|.*; restarting|resum(?:ed at step|ing from)|started again|skipping step|"
      ".*run (?:has|is) already finished",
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

}  // namespace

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

}  // namespace relight::classify
