// A restart goes on in the first attempt's directory, and each of a program's runs has its own.
#include "tests/recovery/launch/fixture.h"

namespace relight::test {
namespace {

using Ended = pb::Event::Ended;

// The earlier runs have five steps, so the fault in step 6 hits only the last.
const Environment kThree = {{"TRAINER_EARLIER", "a,b"}};
const Environment kOneName = {{"TRAINER_EARLIER", "run,run"}};
constexpr char kSums[] = "5\n10\n30\n";
constexpr char kSumsWithARestart[] = "5\n10\n5\n10\n30\n";

class Directory : public LaunchTest {
 protected:
  void ExpectPrinted(const Outcome& outcome, const std::string& printed, int exit_code = 0) const {
    EXPECT_EXIT_CODE(outcome, exit_code);
    EXPECT_EQ(outcome.out, printed);
  }
  Steps In(const std::string& root) const { return CheckpointsIn(folder_ / root); }
  Ended EndOf(const std::string& run) const {
    return Events(pb::Event::kEnded, run).back().ended();
  }
};

TEST_F(Directory, OneNamedAfterTheTimeIsKept) {
  ExpectRestarted(Bash("./train", {{"TRAINER_DATED", "1"}}), "10\n", "run1");
  EXPECT_FALSE(Exists(folder_ / "run2"));
}

TEST_F(Directory, EachRunKeepsItsOwnAndAFaultInTheThirdRepeatsNoStepOfTheOthers) {
  ExpectRestarted(Bash("./train", kThree), kSumsWithARestart);
  for (const char* run : {"a", "b"}) {
    EXPECT_EQ(Restores(run), Words{"disk@5"});
    EXPECT_EQ(EndOf(run).state(), Ended::FINISHED);
  }
  EXPECT_EQ(Restores(), Words{"host@6"});
  ExpectPrinted(Bash("./train", kThree), kSums);
  ExpectPrinted(Bash("./rebuilt", kThree), "", 65);
}

TEST_F(Directory, RunsThatWouldShareOneGetPlacesInItAndInTheMirror) {
  ExpectRestarted(Bash("relight run --dir job --mirror far -- ./train", kThree), kSumsWithARestart,
                  "job/run-3");
  for (const std::string root : {"job", "far"}) {
    EXPECT_EQ(In(root), Steps{5});
    EXPECT_EQ(In(root + "/run-2"), Steps{5});
    EXPECT_EQ(In(root + "/run-3"), Steps{10});
  }
  ExpectPrinted(Bash("rm -r job; relight run --dir job --mirror far -- ./train", kThree), kSums);
  EXPECT_EQ(Restores("job/run-2"), Words{"mirror@5"});
  ExpectPrinted(Bash("rm -r job; relight run --dir job --mirror far -- ./rebuilt", kThree), "", 65);

  ExpectRestarted(Bash("./train", kOneName), kSumsWithARestart, "run/run-3");
}

TEST_F(Directory, WithNoSupervisorThePlacesAreTheSame) {
  ExpectPrinted(Bash("TRAINER_ALONE=1 RELIGHT_DIR=job RELIGHT_STOP_AT_STEP=7 ./train", kThree),
                "5\n10\n", 75);
  ExpectPrinted(Bash("relight run --dir job -- ./train", kThree), kSums);
  EXPECT_EQ(Restores("job/run-3"), Words{"disk@7"});
}

TEST_F(Directory, AFaultBetweenTwoRunsOrOnTheWayBackLosesNothing) {
  const Outcome outcome =
      Bash("TRAINER_CRASH_BETWEEN=1 TRAINER_DIE_RESTORING_IN=4 ./train", kThree);
  EXPECT_EXIT_CODE(outcome, 5);
  EXPECT_EQ(Faults("a"), (Words{"crash@5", "user_error@-1"}));
  EXPECT_EQ(Faults("b"), Words{"crash@5"});
  EXPECT_EQ(Checkpoints(), Steps{6});
  ExpectPrinted(Bash("./train", kThree), kSums);
}

TEST_F(Directory, AFaultThatAlwaysReturnsIsDiagnosedAndSkippedInItsOwnRun) {
  const Outcome outcome = Bash("RELIGHT_INJECT='segv@6!' RELIGHT_SKIP_BUDGET=1 ./train", kThree);
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_CONTAINS(outcome.out, "5\n10\n27\n");
  EXPECT_EQ(Answers(), (std::vector{Failed::RESTART, Failed::RESTART_FROM_OLDER, Failed::DIAGNOSE,
                                    Failed::SKIP}));
}

TEST_F(Directory, ARepeatedFreshOrResumeStepGoesOnInTheLastRun) {
  const std::string command = "RELIGHT_INJECT= RELIGHT_KEEP_EVERY=4 ./train";
  ExpectPrinted(Bash(command, kThree), kSums);
  ExpectPrinted(Bash("RELIGHT_RESUME_STEP=4 " + command, kThree), kSums);
  EXPECT_EQ(Restores("a"), Words{"disk@5"});
  EXPECT_EQ(Restores(), Words{"disk@4"});

  ExpectPrinted(Bash("RELIGHT_FRESH=1 RELIGHT_STOP_AT_STEP=7 " + command, kThree), "5\n10\n", 75);
  ExpectPrinted(Bash("RELIGHT_FRESH=1 " + command, kThree), kSums);
  EXPECT_EQ(Restores("a"), Words{"disk@5"});
  EXPECT_EQ(Restores(), Words{"disk@7"});
  ExpectPrinted(Bash("RELIGHT_FRESH=1 " + command, kThree), kSums);
  EXPECT_EQ(Restores("a"), Words{});
}

TEST_F(Directory, AShellStartsNoTrainerBehindOneThatCrashed) {
  WriteProgram("both", "#!/bin/sh\nTRAINER_DIR=a ./train; TRAINER_DIR=b ./rebuilt");
  ExpectPrinted(Bash("relight run --dir job -- ./both"), "10\n10\n70\n");
  EXPECT_EQ(Faults("job"), Words{"crash@6"});
  EXPECT_EQ(Faults("job/run-2"), Words{"crash@6"});
}

TEST_F(Directory, AProgramThatPassesByWhatIsDoneGetsNoStateOfThat) {
  WriteProgram("folds", R"(#!/bin/sh
    [ -e a-is-done ] || { TRAINER_DIR=a ./train && touch a-is-done && $THEN; }
    TRAINER_DIR=b ./rebuilt)");
  WriteProgram("crash", "#!/bin/sh\nkill -SEGV $PPID");
  const std::string command = "RELIGHT_INJECT= relight run --dir job -- ./folds";
  ExpectRestarted(Bash("THEN=./crash " + command), "10\n70\n", "job");
  ExpectPrinted(Bash("rm -r job a-is-done; THEN='exit 3' " + command), "10\n", 3);
  ExpectPrinted(Bash(command), "70\n");
}

TEST_F(Directory, RunsNamedAfterTheTimeAreEachKept) {
  WriteProgram("dated", R"(#!/bin/sh
    TRAINER_EARLIER=$(date +%s%N),$(date +%F_%T.%N) TRAINER_DIR=$(date +%s%N) exec ./train)");
  ExpectRestarted(Bash("relight run --dir job -- ./dated"), kSumsWithARestart, "job/run-3");
  ExpectPrinted(Bash("relight run --dir job -- ./dated"), kSums);
  EXPECT_FALSE(Exists(folder_ / "job/run-4"));
}

TEST_F(Directory, TwoRunsAtOnceAreRefused) {
  const Outcome outcome = Bash(
      "RELIGHT_INJECT= TRAINER_MEANWHILE='env -u TRAINER_MEANWHILE TRAINER_DIR=b ./rebuilt; "
      "test $? = 64' ./train");
  ExpectPrinted(outcome, "10\n");
  EXPECT_CONTAINS(outcome.err, "one run at a time");
}

TEST_F(Directory, ASecondCommandIsRefusedAtTheFirstRun) {
  const Outcome outcome = Bash(
      "RELIGHT_INJECT= TRAINER_MEANWHILE='test -e job/run-3 || exit 0; relight status job; "
      "env -u RELIGHT_SOCKET relight run --fresh --dir job -- true; test $? = 64' "
      "relight run --dir job -- ./train",
      kThree);
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_CONTAINS(outcome.out + outcome.err, "The last is in job/run-3.");
  EXPECT_EQ(In("job"), Steps{5});
}

TEST_F(Directory, TheCheckInterruptsEachRun) {
  const Outcome outcome = Bash("relight check -- ./train", kThree);
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_CONTAINS(outcome.out, "It ran the trainer to its end");
}

}  // namespace
}  // namespace relight::test
