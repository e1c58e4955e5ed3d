#include "tests/gpu/fixture.h"

#include <cuda_runtime_api.h>

#include <iostream>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "recovery/journal/journal.h"

namespace relight::test {
namespace {

void AppendWords(std::vector<std::string>& command, const std::string& words) {
  for (std::string_view word : absl::StrSplit(words, ' ', absl::SkipEmpty())) {
    command.emplace_back(word);
  }
}

}  // namespace

void Gpu::SetUp() {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) GTEST_SKIP() << "needs a GPU";
}

void Gpu::TearDown() {
  if (!HasFailure()) return;
  for (const auto& [command, child] : children_) {
    std::cout << "---- " << command << "\n" << child->err() << "---- its stdout\n" << child->out();
  }
  const std::string journal = folder_ / "run/journal.jsonl";
  if (Exists(journal)) std::cout << "---- the journal\n" << ReadFile(journal);
}

Child& Gpu::Start(const std::vector<std::string>& command, const Environment& environment) {
  children_.emplace_back(absl::StrJoin(command, " "),
                         std::make_unique<Child>(command, environment, folder_.path()));
  return *children_.back().second;
}

Child& Gpu::StartTrainer(const std::string& options, const std::string& settings,
                         const Environment& environment, const std::string& program) {
  std::vector<std::string> command = {Built("bin/relight")};
  AppendWords(command, "run --dir run --snapshot-every 1 " + options + " --");
  command.push_back(Built("tests/trainer/cuda/" + program));
  AppendWords(command, settings);
  return Start(command, environment);
}

Journal Gpu::Events() const {
  Journal journal;
  Must(ReadJournal(folder_ / "run", [&](const pb::Event& event) {
    Recovery* const latest = journal.recoveries.empty() ? nullptr : &journal.recoveries.back();
    if (event.has_started()) {
      journal = {};
    } else if (event.has_launched()) {
      journal.launches.push_back(event.launched());
      if (latest != nullptr) latest->by_standby = event.launched().from_standby();
    } else if (event.has_failed()) {
      journal.recoveries.emplace_back().failed = event.failed();
    } else if (event.has_restored()) {
      (latest != nullptr ? latest->restored : journal.first_restore) = event.restored();
    } else if (event.has_skipped()) {
      journal.skipped.push_back(event.skipped().step());
    } else if (event.has_ended()) {
      journal.ended = event.ended();
    }
  }));
  return journal;
}

void Gpu::ExpectFinished(const Outcome& outcome, const std::string& settings) {
  // The CPU computes the same bits, so a fault in the CUDA back end cannot hide in both runs.
  std::vector<std::string> command = {Built("tests/trainer/cuda/trainer"), "cpu"};
  AppendWords(command, settings);
  const ScratchDir elsewhere;
  const Outcome undisturbed = RunCommand(command, {{"CUDA_VISIBLE_DEVICES", ""}}, elsewhere.path());
  const std::string digest = After(undisturbed.out, "state digest ");
  ASSERT_NE(digest, "") << "the undisturbed run failed:\n" << undisturbed.err;
  ASSERT_EQ(outcome.exit_code, 0);
  EXPECT_EQ(After(outcome.out, "state digest "), digest);
}

Recovery Gpu::ExpectOneRecovery(pb::FailureKind kind, int64_t step) const {
  const Journal journal = Events();
  EXPECT_EQ(journal.recoveries.size(), 1U);
  Recovery recovery = journal.recoveries.at(0);
  EXPECT_EQ(pb::FailureKind_Name(recovery.failed.fault().kind()), pb::FailureKind_Name(kind));
  EXPECT_GT(recovery.restored.id().step(), 0) << "starting over would give the right digest too";
  EXPECT_LE(recovery.restored.id().step(), step);
  return recovery;
}

std::string Gpu::After(const std::string& text, const std::string& label) {
  const size_t found = text.rfind(label);
  if (found == std::string::npos) return "";
  const size_t begin = found + label.size();
  return text.substr(begin, text.find('\n', begin) - begin);
}

}  // namespace relight::test
