#include <csignal>
#include <filesystem>

#include "cli/check/interruptions.h"
#include "proto/options/injections.h"
#include "tests/support/training.h"

namespace relight::test {
namespace {

TEST(Interruptions, EveryInterruptionIsInsideTheRunAndOnItsOwnSideOfTheStop) {
  for (int64_t steps = Interruptions::kFewestSteps; steps < 200; ++steps) {
    SCOPED_TRACE(steps);
    const Interruptions plan(steps);
    ASSERT_EQ(Must(ParseInjections(plan.Injections())).size(), steps < 4 ? 1 : 2);
    ASSERT_GT(plan.stop_step, 0);
    ASSERT_GE(plan.faults.back().step, plan.stop_step);
    ASSERT_LT(plan.faults.back().step, steps);
    ASSERT_GT(plan.faults.front().step, 0);
    ASSERT_TRUE(steps < 4 || plan.faults.front().step < plan.stop_step);
  }
}

TEST(Interruptions, TakesNothingOnTrust) {
  const Interruptions plan(30);
  RunStatus status;
  const auto objection = [&] { return plan.Prove(status).status().ToString(); };
  status.first_restored.emplace();
  EXPECT_CONTAINS(objection(), "stopped at step 15 did not resume");
  status.first_restored->set_tier(pb::DISK);
  status.first_restored->mutable_id()->set_step(15);
  status.faults.resize(2);
  EXPECT_CONTAINS(objection(), "illegal_address at step 7 did not fire");
  status.faults[0].injected = true;
  EXPECT_CONTAINS(objection(), "did not resume after illegal_address");
  status.faults[0].restored.emplace();
  EXPECT_CONTAINS(objection(), "kill at step 23 did not fire");
  status.faults[1] = status.faults[0];
  EXPECT_EQ(Must(plan.Prove(status)).size(), 3);
}

class Check : public ::testing::Test {
 protected:
  Child Start(Words words, Environment environment = {}) const {
    words.insert(words.begin(), {Built("bin/relight"), "check"});
    environment.emplace("TMPDIR", scratch_.path());
    return Child(words, environment, home_.path());
  }
  // The weights span several chunks, and only their end is trained.
  Outcome Of(const std::string& flaw, const std::string& steps = "1000") const {
    return Start({"--", trainer_, "width=600000", "sparse", "frozen=1", flaw, "steps=" + steps})
        .Wait();
  }
  static bool IsEmpty(const ScratchDir& dir) { return std::filesystem::is_empty(dir.path()); }

  const std::string trainer_ = Built("tests/trainer/trainer");
  ScratchDir home_;
  ScratchDir scratch_;
};

TEST_F(Check, ACompleteTrainerPassesAfterRealResumes) {
  const Outcome outcome = Of("none");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_CONTAINS(outcome.out, "Passed: after 3 interruptions in 30 steps");
  EXPECT_CONTAINS(outcome.out, "9 entries");
  EXPECT_CONTAINS(outcome.err, "illegal_address at step 7: resumed at step");
  EXPECT_CONTAINS(outcome.err, "stop at step 15: resumed at step 15 from disk");
  EXPECT_CONTAINS(outcome.err, "kill at step 23: resumed at step");
  EXPECT_TRUE(IsEmpty(home_));
  EXPECT_TRUE(IsEmpty(scratch_));
}

TEST_F(Check, AForgottenVariableIsTracedToTheFirstEntryThatItSpoils) {
  for (const char* flaw : {"forget=random", "forget=counter"}) {
    const Outcome outcome = Of(flaw);
    EXPECT_EQ(outcome.exit_code, 1) << outcome.err;
    EXPECT_CONTAINS(outcome.out, "does not track all of its state");
    EXPECT_CONTAINS(outcome.out, "The first entry that differs is 'weights': element 599999 is");
    EXPECT_CONTAINS(outcome.out, "(1 of 600000 elements differs)");
  }
}

TEST_F(Check, AResumedRunThatEndsElsewhereOrFailsIsLostStateToo) {
  const Outcome later = Of("break_after=20");
  EXPECT_EQ(later.exit_code, 1) << later.err;
  EXPECT_CONTAINS(later.out, "It ends at step 30, not 20");
  const Outcome failed = Of("cannot_resume");
  EXPECT_EQ(failed.exit_code, 1) << failed.err;
  EXPECT_CONTAINS(failed.out, "does not survive a resume");
  EXPECT_CONTAINS(failed.out, "index out of range");
}

TEST_F(Check, ATrainerThatIsNotDeterministicIsNotAccusedOfForgetting) {
  const Outcome outcome = Of("unseeded");
  EXPECT_EQ(outcome.exit_code, 2) << outcome.err;
  EXPECT_CONTAINS(outcome.out, "not deterministic");
  EXPECT_CONTAINS(outcome.out.substr(outcome.out.find("Also different: ")), "'random'");
  EXPECT_LACKS(outcome.err, "run 3 of 3");
  EXPECT_CONTAINS(Of("random_base").out, "'base': element 2 is");
}

TEST_F(Check, AnEntryThatMayDifferCanBeIgnored) {
  EXPECT_CONTAINS(Of("clock").out, "'clock': it is");
  EXPECT_EQ(Start({"--ignore", "clock", trainer_, "clock", "steps=9"}).Wait().exit_code, 0);
  const Outcome mistyped = Start({"--ignore", "clok", trainer_, "clock", "steps=9"}).Wait();
  EXPECT_EQ(mistyped.exit_code, 64);
  EXPECT_CONTAINS(mistyped.err, "'clok', which the trainer does not track");
}

TEST_F(Check, AShortTrainerIsCheckedAtItsOwnLength) {
  for (const std::string steps : {"2", "9", "30"}) {
    const Outcome outcome = Of("none", steps);
    EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
    EXPECT_CONTAINS(outcome.out, "in " + steps + " steps");
  }
  EXPECT_EQ(Of("forget=random", "2").exit_code, 1);
  const Outcome one = Of("none", "1");
  EXPECT_EQ(one.exit_code, 64);
  EXPECT_CONTAINS(one.err, "ends after 1 step,");
}

TEST_F(Check, SettingsThatWouldReachTheRealRunAreOverridden) {
  const Environment environment = {{"RELIGHT_DIR", "runs/other"},  {"RELIGHT_MIRROR", "drive"},
                                   {"RELIGHT_RESUME_STEP", "500"}, {"RELIGHT_INJECT", "segv@2!"},
                                   {"RELIGHT_ON_EVENT", ">told"},  {"RELIGHT_FRESH", "1"}};
  const Outcome outcome = Start({"--", trainer_, "--mirror=drive", "--on-event=>told", "--fresh=1",
                                 "--stop-at-step=3", "--inject=segv@2!"},
                                environment)
                              .Wait();
  EXPECT_EQ(outcome.exit_code, 0) << outcome.out << outcome.err;
  EXPECT_TRUE(IsEmpty(home_));
}

TEST_F(Check, ACommandWithoutTheLibraryRunsOnceAndIsToldSo) {
  const Outcome outcome =
      Start({"--", "sh", "-c", R"(printf '%s|' "$@")", "sh", "[1,2]", "", "--keep", "--"}).Wait();
  EXPECT_EQ(outcome.exit_code, 64);
  EXPECT_CONTAINS(outcome.err, "'sh' does not use the Relight library");
  EXPECT_CONTAINS(outcome.err, "  [1,2]||--keep|--|\n");

  const Outcome endless = Start({"--start-timeout", "1", "--", "sleep", "1000"}).Wait();
  EXPECT_EQ(endless.exit_code, 64);
  EXPECT_CONTAINS(endless.err, "does not use the library");
}

TEST_F(Check, ACommandThatFailsByItselfGetsNoVerdict) {
  const Outcome outcome = Of("exit=5");
  EXPECT_EQ(outcome.exit_code, 70);
  EXPECT_EQ(outcome.out, "");
  EXPECT_CONTAINS(outcome.err, "exited with code 3");
  EXPECT_CONTAINS(outcome.err, "index out of range");
  EXPECT_EQ(Start({"--", "./missing"}).Wait().exit_code, 127);
}

TEST_F(Check, AScriptThatHidesTheTrainersEndIsNotTakenForLostState) {
  for (const char* steps : {"30", "2"}) {
    const Outcome outcome =
        Start({"--steps", steps, "--", "sh", "-c", R"("$0" | cat)", trainer_}).Wait();
    EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
    EXPECT_CONTAINS(outcome.out, "Passed");
  }
}

TEST_F(Check, BadArgumentsAreRefused) {
  EXPECT_EQ(Start({}).Wait().exit_code, 64);
  EXPECT_EQ(Start({"--steps", "1", "--", "true"}).Wait().exit_code, 64);
  EXPECT_CONTAINS(Start({"--", "true"}, {{"TMPDIR", home_ / "gone"}}).Wait().err, "TMPDIR");
}

TEST_F(Check, AnInterruptLeavesNothingBehind) {
  Child child = Start({"--", trainer_, "pause=5"});
  ASSERT_TRUE(Eventually([&] {
    const std::filesystem::directory_iterator made(scratch_.path());
    const std::string files = made == end(made) ? "" : made->path() / "first-overlay/files";
    return child.Ended() || Exists(files + (home_ / "paused"));
  }));
  child.Signal(SIGINT);
  EXPECT_EQ(child.Wait().exit_code, 130);
  EXPECT_TRUE(IsEmpty(scratch_));
}

TEST_F(Check, TheRunsAreKeptOnRequest) {
  const Outcome outcome = Start({"--keep", "--steps", "6", "--", trainer_}).Wait();
  ASSERT_FALSE(IsEmpty(scratch_));
  const std::string kept = std::filesystem::directory_iterator(scratch_.path())->path();
  EXPECT_CONTAINS(outcome.err, kept);
  EXPECT_TRUE(Exists(kept + "/disturbed/journal.jsonl"));
}

}  // namespace
}  // namespace relight::test
