// `relight check`: finds out whether a trainer tracks all of its state, by interrupting it.
#include "cli/command.h"

#include <algorithm>
#include <iostream>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "base/error.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/directory/places.h"
#include "checkpoint/format/entries.h"
#include "cli/check/compare.h"
#include "cli/check/interruptions.h"
#include "cli/check/trials.h"
#include "cli/typed_values.h"
#include "recovery/overlay/scratch_folder.h"

namespace relight {
namespace {

struct CheckOptions {
  std::vector<std::string> command;
  int64_t steps = 30;
  std::set<std::string> ignore;  // Names of entries that may differ.
  int start_seconds = 120;
  bool keep = false;  // Leave the scratch run directories in place.
};

struct CheckResult {
  // The numbers are the exit codes.
  enum Result { kPassed = 0, kStateLost = 1, kNotDeterministic = 2 };

  Result result;
  std::string text;
};

constexpr char kHowToTrack[] =
    "Something that the steps read is not restored: often a random generator, the position in the\n"
    "data, a schedule or an optimizer's counter. Track it, or rebuild it in the restore hook.";
constexpr char kHowToRepeat[] =
    "A resume cannot be judged until they agree. Seed every generator and choose deterministic\n"
    "algorithms. Leave out an entry that may differ, such as a clock, with --ignore NAME.";

template <typename... Pieces>
absl::Status Unusable(const Pieces&... pieces) {
  return MisuseError(absl::StrCat(pieces...));
}

std::string Count(int64_t number, std::string_view one, std::string_view many) {
  return absl::StrCat(number, " ", number == 1 ? one : many);
}

std::string ListDifferences(const Comparison& comparison) {
  constexpr size_t kNamed = 6;
  const std::vector<Difference>& all = comparison.differences;
  std::string text =
      absl::StrCat("The first entry that differs is ", Quoted(all[0].name), ": ", all[0].how, ".");
  for (size_t i = 1; i < std::min(all.size(), kNamed); ++i) {
    absl::StrAppend(&text, i == 1 ? "\nAlso different: " : ", ", Quoted(all[i].name));
  }
  if (all.size() > kNamed) absl::StrAppend(&text, " and ", all.size() - kNamed, " more");
  return text + (all.size() > 1 ? "." : "");
}

// A run that simply ended at a fault says nothing about the trainer's state.
absl::Status CheckFaultsWereAnswered(const Trial& trial) {
  const std::vector<FaultRecord>& faults = trial.status.faults;
  const auto restarted = std::count_if(faults.begin(), faults.end(), [](const FaultRecord& fault) {
    return fault.injected && fault.failed.answer() != pb::Event::Failed::STOP;
  });
  if (restarted == trial.status.injections) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(
      "the check proves nothing: the command ", trial.exit.Describe(),
      " at an injected fault and was not restarted. If a script or a pipe hides the trainer's exit "
      "code, use `exec` or `set -o pipefail`.",
      trial.output_tail));
}

// The steps at which the runs after the program's first have ended.
std::vector<int64_t> LaterRuns(const std::string& dir) {
  std::vector<int64_t> steps;
  for (int number = 2;; ++number) {
    const absl::StatusOr<RunStatus> status = StatusReader(PlaceIn(dir, number)).Read();
    if (!status.ok() || status->checkpoints.empty()) return steps;
    steps.push_back(status->checkpoints.back());
  }
}

class Check {
 public:
  Check(const CheckOptions& options, Trials& trials, const std::string& scratch)
      : options_(options),
        trials_(trials),
        first_(scratch + "/first"),
        second_(scratch + "/second"),
        disturbed_(scratch + "/disturbed") {}

  absl::StatusOr<CheckResult> Run() {
    Say("run 1 of 3: ", options_.steps, " steps, undisturbed");
    ASSIGN_OR_RETURN(steps_, RunUndisturbed(first_));
    if (steps_ < Interruptions::kFewestSteps) {
      return Unusable("the trainer ends after ", Count(steps_, "step", "steps"),
                      ", which leaves no room for a resume. Give it ", Interruptions::kFewestSteps,
                      " or more.");
    }
    later_runs_ = LaterRuns(first_);
    if (steps_ < options_.steps) {
      Say(later_runs_.empty() ? "the trainer" : "its first run", " finishes after ", steps_,
          " steps");
    }

    Say("run 2 of 3: the same again");
    ASSIGN_OR_RETURN(const int64_t second_steps, RunUndisturbed(second_));
    ASSIGN_OR_RETURN(const std::string unlike, HowUnlikeFirst(second_, second_steps));
    if (unlike.empty()) return RunDisturbed();
    return CheckResult{CheckResult::kNotDeterministic,
                       absl::StrCat("The trainer is not deterministic: two undisturbed runs end "
                                    "differently.\n",
                                    unlike, "\n", kHowToRepeat)};
  }

  int passed_on() const { return passed_on_; }

 private:
  // Gives the step that it ended at.
  absl::StatusOr<int64_t> RunUndisturbed(const std::string& dir) {
    ASSIGN_OR_RETURN(const Trial trial,
                     trials_.Run(dir, {{"stop-at-step", absl::StrCat(options_.steps)}}));
    total_ = trial.status.total_steps;
    if (trial.completed()) return trial.status.checkpoints.back();
    const std::string program = Quoted(options_.command[0]);
    if (trial.too_slow) {
      return Unusable(program, " reached no Relight step loop within ",
                      absl::FormatDuration(absl::Seconds(options_.start_seconds)),
                      ". Either it does not use the library, and has no tracked state to check, or "
                      "it needs a longer --start-timeout.",
                      trial.output_tail);
    }
    if (trial.exit.code == 0 && !trial.status.first_restored) {
      return Unusable(program,
                      " does not use the Relight library, or ended before its step loop, so it has "
                      "no tracked state to check.",
                      trial.output_tail);
    }
    const int code = trial.exit.code;
    if (code == kExitEnvironment || code == 126 || code == 127) passed_on_ = code;
    return absl::UnknownError(absl::StrCat(
        "cannot check ", program, ": undisturbed, its run ", trial.exit.Describe(),
        trial.status.first_restored ? "." : " before any Relight step loop.", trial.output_tail));
  }

  absl::StatusOr<CheckResult> RunDisturbed() {
    const Interruptions plan(steps_);
    Say("run 3 of 3: with faults (", plan.Injections(), ") and a stop at step ", plan.stop_step);
    // The faults come in each run.
    const std::string restarts = absl::StrCat(1 + plan.faults.size() * later_runs_.size());
    Trial trial;
    for (const int64_t stop : {plan.stop_step, options_.steps}) {
      ASSIGN_OR_RETURN(trial, trials_.Run(disturbed_, {{"stop-at-step", absl::StrCat(stop)},
                                                       {"inject", plan.Injections()},
                                                       {"snapshot-every", "1"},
                                                       {"max-restarts", restarts}}));
      RETURN_IF_ERROR(CheckFaultsWereAnswered(trial));
      if (!trial.completed()) return ResultOfFailure(trial);
    }
    const absl::StatusOr<std::vector<std::string>> proof = plan.Prove(trial.status);
    for (const std::string& line : proof.value_or(std::vector<std::string>())) Say("  ", line);

    // A difference counts even without the proof: lost state can end a run before its next fault.
    ASSIGN_OR_RETURN(const std::string unlike,
                     HowUnlikeFirst(disturbed_, trial.status.checkpoints.back()));
    if (!unlike.empty()) {
      return CheckResult{
          CheckResult::kStateLost,
          absl::StrCat("The trainer does not track all of its state: a resumed run ends "
                       "differently from an undisturbed one.\n",
                       unlike, "\n", kHowToTrack)};
    }
    if (!proof.ok()) {
      return absl::InternalError(
          absl::StrCat("the check proves nothing: ", proof.status().message(), trial.output_tail));
    }
    return CheckResult{
        CheckResult::kPassed,
        absl::StrCat("Passed: after ", proof->size(), " interruptions in ", steps_,
                     " steps, the tracked state (", Count(entries_, "entry", "entries"),
                     ") has the same bits as in an undisturbed run.\n", Reach())};
  }

  // How far the check went, and what it could not see.
  std::string Reach() const {
    const bool is_at_end = later_runs_.empty() ? steps_ < options_.steps || total_ == steps_
                                               : later_runs_.back() < options_.steps;
    const std::string steps =
        is_at_end ? "It ran the trainer to its end."
                  : absl::StrCat("It ran the first ", options_.steps,
                                 later_runs_.empty() && total_ ? absl::StrCat(" of ", *total_) : "",
                                 later_runs_.empty()
                                     ? " steps"
                                     : absl::StrCat(" steps of run ", later_runs_.size() + 1),
                                 ", and did not see what comes later, such as a new epoch, an\n"
                                 "evaluation, a change of schedule or another run. A larger "
                                 "--steps goes further.");
    return absl::StrCat(steps, "\nIt cannot see results outside the tracked state, such as logs",
                        options_.ignore.empty() ? "." : ", nor what --ignore left out.");
  }

  static absl::StatusOr<CheckResult> ResultOfFailure(const Trial& trial) {
    const std::string what = absl::StrCat(trial.exit.Describe(), ".", trial.output_tail);
    if (trial.too_slow || trial.exit.code == kExitCouldNotSave ||
        trial.exit.code == kExitGpuUnhealthy) {
      return absl::InternalError(absl::StrCat("the check could not finish: run 3 ", what));
    }
    return CheckResult{
        CheckResult::kStateLost,
        absl::StrCat("The trainer does not survive a resume: it runs undisturbed, but "
                     "the interrupted run ",
                     what, "\n", kHowToTrack)};
  }

  // Empty if the run in `dir` ended as the first did.
  absl::StatusOr<std::string> HowUnlikeFirst(const std::string& dir, int64_t steps) {
    if (steps != steps_) return absl::StrCat("It ends at step ", steps, ", not ", steps_, ".");
    if (LaterRuns(dir) != later_runs_) return "Its later runs end at other steps.";
    std::set<std::string> unseen = options_.ignore;
    std::string unlike;
    entries_ = 0;
    for (int number = 1; number <= 1 + static_cast<int>(later_runs_.size()); ++number) {
      ASSIGN_OR_RETURN(const Comparison comparison,
                       CompareRuns(PlaceIn(first_, number), PlaceIn(dir, number), options_.ignore));
      for (const std::string& name : comparison.ignored) unseen.erase(name);
      entries_ += comparison.entries;
      if (!unlike.empty() || comparison.differences.empty()) continue;
      if (number > 1) unlike = absl::StrCat("That shows in the program's run ", number, ". ");
      unlike += ListDifferences(comparison);
    }
    if (!unseen.empty()) {
      return Unusable("--ignore names ", Quoted(*unseen.begin()),
                      ", which the trainer does not track.");
    }
    if (entries_ == 0) return Unusable("the trainer tracks no entry to compare.");
    return unlike;
  }

  const CheckOptions& options_;
  Trials& trials_;
  const std::string first_;
  const std::string second_;
  const std::string disturbed_;
  int64_t steps_ = 0;  // Of the first run.
  std::optional<int64_t> total_;
  std::vector<int64_t> later_runs_;
  int entries_ = 0;
  int passed_on_ = 0;
};

// Says what it is doing as it goes. An error means that there is no verdict. `passed_on` is the
// shell's exit code for a stop signal or a command that cannot run, and otherwise 0.
absl::StatusOr<CheckResult> CheckTrainer(const CheckOptions& options, int& passed_on) {
  // First, so that no stop signal comes between making the scratch folder and removing it.
  ASSIGN_OR_RETURN(const std::unique_ptr<Trials> trials,
                   Trials::Create(options.command, absl::Seconds(options.start_seconds)));
  ASSIGN_OR_RETURN(const std::unique_ptr<ScratchFolder> scratch, ScratchFolder::Create("check"));
  if (options.keep) scratch->Keep();
  Check check(options, *trials, scratch->path());
  absl::StatusOr<CheckResult> verdict = check.Run();
  passed_on = trials->stop_signal() != 0 ? 128 + trials->stop_signal() : check.passed_on();
  return verdict;
}

int RunCheck(const CheckOptions& options) {
  int passed_on = 0;
  const absl::StatusOr<CheckResult> verdict = CheckTrainer(options, passed_on);
  if (!verdict.ok()) {
    Say(verdict.status().message());
    return passed_on != 0 ? passed_on : ExitCodeFor(verdict.status(), kExitGaveUp);
  }
  std::cout << verdict->text << '\n';
  return verdict->result;
}

const Command kCheck(30, [](CLI::App& app, int& exit_code) {
  auto options = std::make_shared<CheckOptions>();
  CLI::App& command = *app.add_subcommand("check", "Prove that a trainer tracks all of its state");
  command.footer(
      "Exit codes: 0 passed, 1 state is lost in a resume, 2 not deterministic.\n\nExample: relight "
      "check --steps 100 -- python train.py");
  command.add_option("--steps", options->steps, "How many steps each run does. Default: 30")
      ->type_name("N")
      ->transform(ReadWith(ParseWholeNumber))
      ->check(CLI::Range(Interruptions::kFewestSteps, int64_t{1'000'000'000}).description(""));
  command.add_option("--ignore", options->ignore, "Let this entry differ; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command
      .add_option("--start-timeout", options->start_seconds,
                  "How long the trainer may take to reach its loop. Default: 120")
      ->type_name("SECONDS")
      ->transform(ReadWith(ParseSeconds))
      ->check(CLI::Range(1, 1'000'000'000).description(""));
  command.add_flag("--keep", options->keep, "Keep the scratch run directories, with their logs");
  // As an ordinary list of CLI11's, a word such as [1,2] would be split up.
  const CLI::Option* words =
      command.add_option("CMD")->expected(1 << 20)->allow_extra_args(false)->take_all()->group("");
  command.positionals_at_end();
  command.usage("Usage: relight check [OPTIONS] -- CMD...");
  command.callback([options, words, &exit_code] {
    options->command = words->results();
    if (options->command.empty()) throw CLI::RequiredError("CMD");
    exit_code = RunCheck(*options);
  });
});

}  // namespace
}  // namespace relight
