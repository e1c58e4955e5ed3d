// Loops, how a run ends, and what a second command finds.
#include <csignal>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "tests/support/training.h"

namespace relight::test {
namespace {

TEST(Loops, AllSpellingsOfAStepLoopAgreeAndRecover) {
  const std::string undisturbed = Training().Undisturbed();
  for (const char* loop : {"loop=own", "loop=bare_epochs"}) {
    const Training training(loop);
    const Trained trained = training.Run("", {{"RELIGHT_INJECT", "segv@17"}});
    EXPECT_EQ(training.Faults().size(), 1U) << trained;
    EXPECT_EQ(trained.digest, undisturbed) << trained;
    EXPECT_EQ(training.Checkpoints(), Steps{60});
  }
}

TEST(Loops, AnEpochLoopResumesAtEveryBatchOfAnEpoch) {
  for (const char* backend : {"", "gpu"}) {
    const Training training(absl::StrCat("loop=epochs --snapshot-every=1 ", backend));
    std::string faults;
    for (int step = 10; step <= 21; ++step) absl::StrAppend(&faults, "kill@", step, ",");
    const Trained trained = training.Run("crash_validating=3", {{"RELIGHT_INJECT", faults}});
    EXPECT_EQ(training.Faults().size(), 13U) << trained;
    EXPECT_CONTAINS(trained.out, "after the loop at 60\n");
    EXPECT_EQ(trained.digest, training.Undisturbed()) << trained;
  }
}

TEST(Loops, AReplayedEpochDecidesAsItDidTheFirstTime) {
  const Training training("loop=steered --snapshot-every=1");
  const Trained trained =
      training.Run("", {{"RELIGHT_INJECT", "kill@3,kill@8,kill@15,kill@20,kill@27,kill@33"}});
  EXPECT_EQ(training.Faults().size(), 6U) << trained;
  EXPECT_CONTAINS(trained.out, "after the loop at 36\n");
  EXPECT_EQ(trained.digest, training.Undisturbed()) << trained;
}

TEST(Loops, AnEpochThatIsAStepCanBeSkipped) {
  const Training training("loop=bare_epochs steps=6 --skip-budget=1 chatty");
  const Trained trained = training.Run("", {{"RELIGHT_INJECT", "segv@3!"}});
  EXPECT_EQ(training.Last(pb::Event::kSkipped).skipped().step(), 3);
  EXPECT_LACKS(trained.out, "step 3");
  EXPECT_CONTAINS(trained.out, "step 4\nstep 5\nafter the loop at 6\n");
}

TEST(Loops, OneOfNoStepsIsATotalLikeAnyOther) {
  const Training training;
  ASSERT_EQ(training.Run("steps=0").exit_code, 0);
  ASSERT_EQ(training.Run().digest, training.Undisturbed());
  EXPECT_EQ(training.Run("steps=0").exit_code, 65);
}

TEST(Loops, AnEpochLoopResumesFromDiskAtEveryBoundary) {
  const Training training("loop=epochs epochs=2");
  for (int step = 1; step < 20; ++step) {
    ASSERT_EQ(training.Run("", {{"RELIGHT_STOP_AT_STEP", absl::StrCat(step)}}).exit_code, 75);
  }
  EXPECT_EQ(training.Run().digest, training.Undisturbed());
  EXPECT_EQ(training.LastRestore().id().step(), 19);
}

TEST(Ends, AFinishedRunDoesNoStepsAndALongerOneGoesOn) {
  for (const char* longer : {"steps=90", "loop=epochs epochs=9"}) {
    const Training training(longer == std::string("steps=90") ? "" : "loop=epochs");
    const Trained first = training.Run("announce chatty");
    EXPECT_CONTAINS(first.out, "attempt 1 begins\n");
    const Trained again = training.Run("announce chatty");
    EXPECT_CONTAINS(again.out, "attempt 1 resumes\nrestored 60\nafter the loop at 60\n");
    EXPECT_TRUE(training.LastRestore().finished());
    EXPECT_EQ(again.digest, first.digest);
    EXPECT_EQ(training.Run(longer).digest, training.Undisturbed(longer));
  }
}

TEST(Ends, ASignalNeverReachesTheCodeAfterTheLoopEvenByBreak) {
  const Training training(absl::StrCat("signal=30 signal_number=", SIGINT));
  const Trained trained = training.Run("break=30");
  EXPECT_EQ(trained.exit_code, 130) << trained;
  EXPECT_LACKS(trained.out, "after the loop");
  EXPECT_EQ(training.Checkpoints().back(), 31);
  EXPECT_CONTAINS(training.Run("break=30").out, "after the loop at 31\n");
}

TEST(Ends, ASignalBeforeAnInnerBreakStillSavesThatStep) {
  const Training training("loop=epochs --host-slots=0 signal=19");
  EXPECT_EQ(training.Run().exit_code, 75);
  EXPECT_EQ(training.Checkpoints(), Steps{20});
}

TEST(Ends, AFinalSaveThatFailsExits74) {
  const Training training("width=400000 steps=5");
  std::vector<std::string> command = training.Command();
  command.insert(command.begin(), {"bash", "-c", "ulimit -f 500; exec \"$@\"", "bash"});
  const Outcome outcome = RunCommand(command);
  EXPECT_EQ(outcome.exit_code, 74) << outcome.err;
  EXPECT_LACKS(outcome.out, "after the loop");
}

Outcome RunInShell(const std::string& script, std::vector<std::string> command,
                   const Environment& environment = {}) {
  command.insert(command.begin(), {Built("bin/relight"), "run", "--", "sh", "-c", script, "sh"});
  return RunCommand(command, environment);
}

TEST(Ends, ACrashThatAWrapperHidesIsRestarted) {
  for (const char* script : {R"("$@" | cat)", R"("$@" || exit 1)"}) {
    const Training training;
    const Outcome outcome =
        RunInShell(script, training.Command(), {{"RELIGHT_INJECT", "kill@7,segv@30"}});
    EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
    EXPECT_EQ(training.Faults().size(), 2U);
    EXPECT_CONTAINS(outcome.out, training.Undisturbed());
    EXPECT_EQ(RunInShell(script, training.Command("extra")).exit_code, 65);
  }
}

TEST(Ends, FreshSetsTheOldStateAside) {
  const Training training;
  ASSERT_EQ(training.Run().exit_code, 0);
  const Trained fresh =
      training.Run("steps=20", {{"RELIGHT_FRESH", "1"}, {"RELIGHT_INJECT", "kill@10"}});
  EXPECT_EQ(fresh.digest, training.Undisturbed("steps=20")) << fresh;
  EXPECT_EQ(training.Checkpoints(), Steps{20});
  EXPECT_TRUE(Exists(training.dir() + "/set-aside"));
}

TEST(Resume, AMismatchIsRefusedByNameAndLosesNothing) {
  const Training training("fingerprint=small");
  ASSERT_EQ(training.Run("steps=30").exit_code, 0);
  const std::pair<const char*, const char*> changes[] = {{"width=1024", "F32[1024]"},
                                                         {"extra", "'extra'"},
                                                         {"fingerprint=large", "large"},
                                                         {"frozen=1", "'base'"}};
  for (const auto& [change, named] : changes) {
    const Trained refused = training.Run(change);
    EXPECT_EQ(refused.exit_code, 65) << refused;
    EXPECT_CONTAINS(refused.err, named);
    EXPECT_LACKS(refused.out, "restored");
  }
  const Trained partial = training.Run("extra steps=30 --allow-partial=true --allow-changes=true");
  EXPECT_CONTAINS(partial.err, "partial load");
  EXPECT_CONTAINS(partial.out, "restored 30\n");
  EXPECT_EQ(training.Run().digest, training.Undisturbed());
}

TEST(Resume, PassesOverADamagedCheckpointAndNeverStartsOverSilently) {
  const Training training("--keep-every=20");
  ASSERT_EQ(training.Run().exit_code, 0);
  const Training copy("--keep-every=20");
  std::filesystem::copy(training.dir(), copy.dir(), std::filesystem::copy_options::recursive);

  FlipLastBit(training.CheckpointFile(60));
  const Trained trained = training.Run();
  EXPECT_CONTAINS(training.LastRestore().passed_over().at(0), "step-000000060");
  EXPECT_CONTAINS(trained.out, "restored 40\n");
  EXPECT_EQ(trained.digest, training.Undisturbed());
  EXPECT_CONTAINS(training.Run().out, "restored 60\n");

  for (const int step : {20, 40, 60}) FlipLastBit(copy.CheckpointFile(step));
  const Trained refused = copy.Run("chatty");
  EXPECT_EQ(refused.exit_code, 65) << refused;
  EXPECT_LACKS(refused.out, "step 0");
}

TEST(Resume, FromAChosenStepTheLaterOnesNeverComeBack) {
  const Training training("--keep-every=20");
  ASSERT_EQ(training.Run().exit_code, 0);
  const Trained absent = training.Run("", {{"RELIGHT_RESUME_STEP", "25"}});
  EXPECT_EQ(absent.exit_code, 65);
  EXPECT_CONTAINS(absent.err, "no checkpoint of step 25; it has 20, 40, 60");

  const Trained chosen =
      training.Run("", {{"RELIGHT_RESUME_STEP", "20"}, {"RELIGHT_STOP_AT_STEP", "27"}});
  EXPECT_CONTAINS(chosen.out, "restored 20\n");
  const Trained later = training.Run();
  EXPECT_CONTAINS(later.out, "restored 27\n");
  EXPECT_EQ(later.digest, training.Undisturbed());
}

TEST(Resume, ARepeatedCommandContinuesInsteadOfGoingBackAgain) {
  for (const auto& [name, value] :
       {std::pair("RELIGHT_RESUME_STEP", "20"), {"RELIGHT_FRESH", "1"}}) {
    const Training training("--keep-every=20");
    ASSERT_EQ(training.Run().exit_code, 0);
    const Trained first = training.Run("", {{name, value}, {"RELIGHT_STOP_AT_STEP", "27"}});
    EXPECT_CONTAINS(first.err, "repeat the command without that setting");
    const Trained second = training.Run("", {{name, value}, {"RELIGHT_STOP_AT_STEP", "33"}});
    EXPECT_CONTAINS(second.out, "restored 27\n");
    EXPECT_CONTAINS(second.err, "so this one continues it");
    EXPECT_CONTAINS(training.Run("", {{name, value}}).out, "restored 33\n");
    // Once the run has finished, the option means what it says again.
    EXPECT_LACKS(training.Run("", {{name, value}}).out, "restored 60\n");
  }
}

TEST(Resume, SaysSoWhenTheCheckpointsAreGone) {
  const Training training;
  EXPECT_LACKS(training.Run().err, "the journal records");
  std::filesystem::remove_all(training.dir() + "/checkpoints");
  EXPECT_CONTAINS(training.Run().err, "the journal records a checkpoint of step 60");
}

TEST(Resume, AGpuCheckpointLoadsOnTheCpuAndBack) {
  const Training training("moments=10 frozen=2");
  ASSERT_EQ(training.Run("gpu steps=20").exit_code, 0);
  EXPECT_CONTAINS(training.Run("steps=40").out, "restored 20\n");
  const Trained trained = training.Run("gpu");
  EXPECT_CONTAINS(trained.out, "restored 40\n");
  EXPECT_EQ(trained.digest, training.Undisturbed());
}

TEST(Resume, AGpuStateOfManyBlocksGoesStraightToDiskAndBack) {
  const Training training("gpu width=4300000 steps=4 --device-slots=0 --host-slots=0");
  ASSERT_EQ(training.Run("steps=2").exit_code, 0);
  const Trained trained = training.Run();
  EXPECT_CONTAINS(trained.out, "restored 2\n");
  EXPECT_EQ(trained.digest, training.Undisturbed());
}

TEST(Resume, FrozenEntriesAreWrittenOnceAndRestoredIfTheyDiffer) {
  const Training training("width=100000 --keep-every=10");
  ASSERT_EQ(training.Run("frozen=2 steps=30").exit_code, 0);
  EXPECT_LT(std::filesystem::file_size(training.CheckpointFile(30)), 2U * 100000 * sizeof(float));
  EXPECT_EQ(training.Run("frozen=5").digest, training.Undisturbed("frozen=2"));
}

TEST(Resume, FrozenEntriesThatOnlyANewRunFills) {
  const Training training("frozen=7 --snapshot-every=1");
  const Trained trained = training.Run("fill_once", {{"RELIGHT_INJECT", "kill@10"}});
  EXPECT_CONTAINS(trained.out, "restored 10\n");
  EXPECT_EQ(trained.digest, training.Undisturbed());
}

TEST(Resume, OnANewMachineFromTheMirror) {
  const Training training("frozen=1");
  const Environment mirror = {{"RELIGHT_MIRROR", training.Beside("mirror")}};
  ASSERT_EQ(training.Run("steps=30", mirror).exit_code, 0);
  std::filesystem::remove_all(training.dir());
  const Trained trained = training.Run("", mirror);
  EXPECT_EQ(training.Restores(), Words{"mirror@30"}) << trained;
  EXPECT_EQ(trained.digest, training.Undisturbed());
}

TEST(Saves, OnDemandAndForTheBestMetric) {
  const Training on_demand("save=13");
  ASSERT_EQ(on_demand.Run().exit_code, 0);
  EXPECT_EQ(on_demand.Checkpoints(), (Steps{13, 60}));

  const Training best("best=30 --keep-best=loss:min --keep-last=1 --snapshot-every=1");
  const Trained trained = best.Run("", {{"RELIGHT_INJECT", "kill@35"}});
  EXPECT_EQ(best.Checkpoints(), (Steps{30, 60})) << trained;
}

TEST(Alone, WithoutASupervisorCheckpointsStillResume) {
  for (const char* backend : {"", "gpu"}) {
    const Training training(absl::StrCat("ask_late --checkpoint-every=10 --keep-last=2 ", backend));
    const Trained crashed = training.Run(absl::StrCat("alone signal=35 signal_number=", SIGKILL));
    EXPECT_EQ(crashed.exit_code, 128 + SIGKILL);
    EXPECT_CONTAINS(crashed.err, "no supervisor");
    EXPECT_EQ(training.Checkpoints(), (Steps{20, 30}));
    const Trained resumed = training.Run("alone");
    EXPECT_CONTAINS(resumed.out, "restored 30\n");
    EXPECT_EQ(resumed.digest, training.Undisturbed());
  }
}

TEST(CoreDumps, SkipAbortIsTakenOutBeforeCudaStarts) {
  const Trained trained = Training("gpu alone")
                              .Run("", {{"CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1"},
                                        {"CUDA_COREDUMP_GENERATION_FLAGS", "skip_abort"}});
  EXPECT_EQ(trained.exit_code, 0) << trained;
  EXPECT_CONTAINS(trained.err, "without the GPU core dump flag skip_abort");
}

}  // namespace
}  // namespace relight::test
