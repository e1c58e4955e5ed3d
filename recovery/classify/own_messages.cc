#include "recovery/classify/own_messages.h"

#include <deque>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace relight::classify {
namespace {

constexpr std::string_view kRefusalAdvice =
    "Relight refused to resume. Its message says what to do; `relight verify` "
    "checks the checkpoints.";
constexpr std::string_view kOwnAdvice = "Relight could not go on. Its message says what to do.";

// The ends of a run that are no fault of an attempt.
constexpr Signature kEndings[] = {
    {pb::KILLED, Rank::kReported,
     "^(?:another machine ended the run: )?stopped by |^lost the supervisor",
     "The run was told to stop. The same command continues it."},
    {pb::USER_ERROR, Rank::kReported,
     "has checkpoints, but none that verifies|has no checkpoint of step|belongs to run |"
     "load what matches with |has format version|could not be read again|"
     "has already ended, at step|but the loop is asked for only|belongs to the run in |"
     "the load function of .* refused|the saved state stands in inner loop|"
     "It said which (?:checkpoints were abandoned|of the script's)|no copy in .* is whole|"
     "has changed since this command began|cannot be rewound for a restart|"
     "That is the result of a run with |has the later time, but |neither is known to continue|"
     R"(was saved by \d+ ranks?, but |has another shard of |lack elements that rank|)"
     "began with the seed |Use the original model",
     kRefusalAdvice},
    {pb::USER_ERROR, Rank::kReported,
     "^cannot run '|^the trainer exited [1-9]|^the command exited 0, but | is in use by (?:another "
     "run|process)|"
     "^another run has taken ",
     kOwnAdvice},
    {pb::ENVIRONMENT, Rank::kReported,
     "speaks protocol|cannot (?:reach|start) the supervisor|which may have one, is out of reach|"
     "and the mirror may have one|^Relight needs |has come back on the CPU|sees another run in ",
     kOwnAdvice},
    {pb::STORAGE, Rank::kReported,
     "^could not save the newest state|^cannot open the run in |^the mirror lacks |"
     "^a file system has not answered|^cannot read the checkpoint of step|^not restarting: "},
};

struct Wordings {
  Wordings() {
    for (const Signature& ending : kEndings) endings.emplace_back(ending.pattern, PatternOptions());
  }

  // The verdict on an attempt: its kind, then its rank, step and place.
  const RE2 report{"([a-z_]+)(?: (?:on|at|in) .*?)?:(?: |$)", PatternOptions()};
  std::deque<RE2> endings;
  // The closing summary, which also follows an end whose wording is not known here.
  const RE2 failed{R"((?:failed|gave up)(?: (?:at|with) step \d+.*)? after \d)", PatternOptions()};
  const RE2 going_on{
      "restarting|.*; (?:restarting|starting|trying a new)|resum(?:ed at step|ing from)|"
      "going on from|"
      "started again|skipping step|.*(?:run|training) (?:in .* )?(?:has|is) already finished",
      PatternOptions()};
  const RE2 note{R"((?:no|cannot|could not|the|a|running|doctor:|warning:) )", PatternOptions()};
  // An uncaught CudaError.
  const RE2 failed_call{R"((?-i)^(?:CUDA|cuBLAS|cuDNN|NCCL) error \d|cudaError|CUDA_ERROR_)",
                        PatternOptions()};
};

bool Begins(std::string_view text, const RE2& wording) { return RE2::Consume(&text, wording); }

}  // namespace

void ReadOwnMessage(const LineMatch& match, Findings& findings) {
  static const Wordings* const kWordings = new Wordings;
  const std::string_view message = absl::StripPrefix(match.body(), "relight: ");
  if (absl::StartsWith(message, "passed over ")) return;
  std::string_view rest = message;
  std::string name;
  pb::FailureKind kind = pb::NO_FAILURE;
  if (RE2::Consume(&rest, kWordings->report, &name) &&
      pb::FailureKind_Parse(absl::AsciiStrToUpper(name), &kind)) {
    // The kind's own advice is not for an error that may pass.
    const std::optional<Clue> quoted = match.FindClue();
    const bool passing = quoted && quoted->kind == kind && quoted->passing;
    return findings.AddReport({kind, Rank::kReported, match.Excerpt(0),
                               passing ? quoted->advice : std::string_view(), true});
  }
  for (size_t i = 0; i < std::size(kEndings); ++i) {
    if (!RE2::PartialMatch(message, kWordings->endings[i])) continue;
    const Signature& ending = kEndings[i];
    return findings.AddReport({ending.kind, ending.rank, match.Excerpt(0), ending.advice, true});
  }
  if (Begins(message, kWordings->going_on)) return findings.NoteRestart();
  if (Begins(message, kWordings->failed)) {
    return findings.Add({pb::USER_ERROR, Rank::kExit, match.Excerpt(0), kOwnAdvice, true});
  }
  if (!Begins(message, kWordings->note) && RE2::PartialMatch(message, kWordings->failed_call)) {
    Clue clue =
        match.FindClue().value_or(Clue{pb::USER_ERROR, Rank::kFailure, match.Excerpt(0), {}});
    clue.uncaught = true;
    findings.Add(clue);
  }
}

}  // namespace relight::classify
