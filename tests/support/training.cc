#include "tests/support/training.h"

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "recovery/journal/journal.h"

namespace relight::test {
namespace {

std::string DigestIn(const std::string& out) { return absl::StrJoin(Printed(out, "digest"), " "); }

}  // namespace

Words With(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

::testing::AssertionResult ExitedWith(const Outcome& outcome, int code) {
  return ::testing::AssertionResult(outcome.exit_code == code) << outcome;
}

Words Printed(const std::string& out, const std::string& what) {
  Words values;
  for (const std::string_view line : absl::StrSplit(out, '\n')) {
    const Words words = absl::StrSplit(line, ' ');
    if (words.size() < 2 || words.end()[-2] != what) continue;
    const size_t rank = words[0] == "rank" ? std::stoul(words[1]) : 0;
    if (rank >= values.size()) values.resize(rank + 1);
    values[rank] = words.back();
  }
  return values;
}

Steps CheckpointsIn(const std::string& root) {
  std::set<int64_t> steps;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(root + "/checkpoints", ignored)) {
    const std::string name = entry.path().filename();
    if (absl::StartsWith(name, "step-") && entry.path().extension() != ".partial") {
      steps.insert(std::stoll(name.substr(5)));
    }
  }
  return {steps.begin(), steps.end()};
}

Steps SetAsideIn(const std::string& root) {
  std::set<int64_t> steps;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(root + "/set-aside", ignored)) {
    for (const int64_t step : CheckpointsIn(entry.path())) steps.insert(step);
  }
  return {steps.begin(), steps.end()};
}

void FlipLastBit(const std::string& path) {
  std::string bytes = ReadFile(path);
  bytes.back() ^= 1;
  WriteFile(path, bytes);
}

Program TestTrainer() {
  return {{Built("tests/trainer/trainer"), "dir={}/run"},
          {{"LD_LIBRARY_PATH", Built("tests/runtime/fake_gpu")}}};
}

Program UnderRelight(Program program, size_t ranks, const Words& launcher) {
  program.words = With(With({Built("bin/relight"), "run", "--"}, launcher), program.words);
  program.ranks = ranks;
  return program;
}

Training::~Training() {
  if (!::testing::Test::HasFailure() && std::uncaught_exceptions() == 0) return;
  std::cout << transcript_;
  if (!Exists(dir() + "/journal.jsonl")) return;
  const std::string journal = ReadFile(dir() + "/journal.jsonl");
  std::cout << "---- the journal's end\n"
            << journal.substr(journal.size() - std::min<size_t>(journal.size(), 4000));
}

Words Training::Command(const std::string& more) const {
  Words command;
  for (const std::string& word : program_.words) {
    command.push_back(absl::StrReplaceAll(word, {{"{}", folder_.path()}}));
  }
  for (const std::string& word :
       Words(absl::StrSplit(arguments_ + " " + more, ' ', absl::SkipEmpty()))) {
    const auto dashes = std::find(command.begin(), command.end(), "--");
    command.insert(absl::StartsWith(word, "--") ? dashes : command.end(), word);
  }
  return command;
}

Environment Training::Variables(Environment more) const {
  more.insert(program_.variables.begin(), program_.variables.end());
  return more;
}

Child Training::Start(const std::string& more, const Environment& environment) const {
  return Child(Command(more), Variables(environment), folder_.path());
}

Trained Training::Run(const std::string& more, const Environment& environment) const {
  return Execute(Command(more), Variables(environment));
}

Trained Training::Execute(const Words& command, const Environment& environment) const {
  const Outcome outcome = RunCommand(command, environment, folder_.path());
  absl::StrAppend(&transcript_, "---- ", absl::StrJoin(command, " "), "\n",
                  ::testing::PrintToString(outcome));
  return {outcome, DigestIn(outcome.out)};
}

std::string Training::Undisturbed(const std::string& more) const {
  static std::map<Words, std::string> known;
  std::string& digest = known[With(program_.words, {arguments_, more})];
  if (!digest.empty()) return digest;
  const Training other(arguments_, program_);
  const Trained trained = other.Run(more);
  const std::set<std::string> distinct = absl::StrSplit(trained.digest, ' ', absl::SkipEmpty());
  if (trained.exit_code != 0 || !other.Faults().empty() || distinct.size() != program_.ranks) {
    throw std::runtime_error("the undisturbed run failed");
  }
  return digest = trained.digest;
}

::testing::AssertionResult Training::HasUndisturbedBits(const Outcome& outcome,
                                                        const std::string& more) const {
  const std::string expected = Undisturbed(more);
  return ::testing::AssertionResult(outcome.exit_code == 0 && DigestIn(outcome.out) == expected)
         << "expected " << expected << ", and got " << outcome;
}

std::string Training::CheckpointFile(int64_t step, const std::string& name) const {
  return absl::StrFormat("%s/checkpoints/step-%09d/%s", dir(), step, name);
}

bool Training::Planted(const std::string& fault, int rank) const {
  return Exists(absl::StrCat(dir(), ".", fault, ".", rank));
}

std::vector<pb::Event> Training::Events(pb::Event::BodyCase body, const std::string& run) const {
  std::vector<pb::Event> events;
  ReadJournal(folder_ / run, [&](const pb::Event& event) {
    if (event.body_case() == body) events.push_back(event);
  }).IgnoreError();
  return events;
}

Words Training::Faults(const std::string& run) const {
  Words words;
  for (const pb::Event& event : Events(pb::Event::kFailed, run)) {
    const pb::Fault& fault = event.failed().fault();
    words.push_back(absl::StrCat(absl::AsciiStrToLower(pb::FailureKind_Name(fault.kind())), "@",
                                 fault.step(),
                                 fault.has_rank() ? absl::StrCat(":", fault.rank()) : ""));
  }
  return words;
}

Words Training::Restores(const std::string& run) const {
  Words words;
  for (const pb::Event& event : Events(pb::Event::kRestored, run)) {
    if (event.restored().tier() == pb::NO_TIER) continue;
    words.push_back(absl::StrCat(absl::AsciiStrToLower(pb::Tier_Name(event.restored().tier())), "@",
                                 event.restored().id().step()));
  }
  return words;
}

std::vector<Failed::Answer> Training::Answers() const {
  std::vector<Failed::Answer> answers;
  for (const pb::Event& one : Events(pb::Event::kFailed)) answers.push_back(one.failed().answer());
  return answers;
}

size_t Training::Takeovers() const {
  const std::vector<pb::Event> launches = Events(pb::Event::kLaunched);
  return std::count_if(launches.begin(), launches.end(),
                       [](const pb::Event& event) { return event.launched().from_standby(); });
}

pb::Event Training::Last(pb::Event::BodyCase body) const {
  const std::vector<pb::Event> events = Events(body);
  return events.at(events.size() - 1);
}

}  // namespace relight::test
