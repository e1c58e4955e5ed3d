// Steps that go wrong with no error: --audit, steps that the trainer rejects, and its own NaN
// guard.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/training.h"

namespace relight::test {
namespace {

size_t Count(const std::string& text, const std::string& part) {
  return Words(absl::StrSplit(text, part)).size() - 1;
}

TEST(Audit, FindsNamesAndUndoesAFlippedBitInEachLoopAndPlace) {
  for (const char* loop : {"steps", "own", "epochs", "bare_epochs"}) {
    for (const char* place : {"", "gpu", "gpu --device-slots=0 before_update=100"}) {
      const Training training(absl::StrCat("loop=", loop, " ", place));
      const Trained trained = training.Run("--audit=100 --inject=flip@1,flip@55");
      EXPECT_EQ(training.Faults(), Words({"corruption@1", "corruption@55"})) << loop << place;
      EXPECT_CONTAINS(training.LastFault().error(), "'weights'");
      EXPECT_EQ(training.Attempts(), 1U);
      EXPECT_TRUE(training.HasUndisturbedBits(trained));
    }
  }
}

TEST(Audit, WithoutItAFlippedBitStays) {
  const Training training;
  const Trained trained = training.Run("--inject=flip@59");
  EXPECT_EXIT_CODE(trained, 0);
  EXPECT_NE(trained.digest, training.Undisturbed());
}

TEST(Audit, UndoesAStrayWriteInTheFirstOrLastStepARepeatOrAFrozenEntry) {
  for (const std::string fault : {"stray=0", "stray=59", "stray_again=7", "stray_layer=7"}) {
    const Training training("layers=2 gpu");
    const Trained trained = training.Run("--audit=100 " + fault);
    const auto [name, step] = std::pair<std::string, std::string>(absl::StrSplit(fault, '='));
    EXPECT_TRUE(training.Planted(name));
    EXPECT_EQ(training.Faults(), Words({"corruption@" + step}));
    EXPECT_CONTAINS(trained.err, name == "stray_layer" ? "'layer0'" : "'weights'");
    EXPECT_TRUE(training.HasUndisturbedBits(trained));
  }
}

TEST(Audit, TenThousandCleanStepsRaiseNoAlarm) {
  const Training training("steps=10000 width=16 quiet layers=2 thawing=1 thaw_from=30");
  const Trained trained = training.Run("--audit=100");
  EXPECT_EQ(training.Faults(), Words());
  EXPECT_CONTAINS(trained.err, "the trainer is deterministic");
  EXPECT_EQ(Count(trained.err, "audit"), 1U) << trained;
  EXPECT_TRUE(training.HasUndisturbedBits(trained));
}

TEST(Audit, RepeatsItsShareAndSaysWhichRunsAreRepeats) {
  const Training training("steps=1000 chatty loss moments=4");
  const Trained trained = training.Run("--audit=5");
  EXPECT_EQ(Count(trained.out, "step "), 1000U);
  EXPECT_EQ(training.Events(pb::Event::kMetric).size(), 1000U);
  EXPECT_NEAR(Count(trained.out, "repeat "), 50, 5);
  EXPECT_TRUE(training.HasUndisturbedBits(trained));
}

TEST(Audit, TurnsItselfOffForATrainerThatIsNotDeterministic) {
  const Training training("chatty noisy");
  const Trained trained = training.Run("--audit=100");
  EXPECT_EXIT_CODE(trained, 0);
  EXPECT_CONTAINS(trained.err, "the audit is off, since the trainer is not deterministic");
  EXPECT_EQ(Count(trained.out, "repeat "), 1U);
  EXPECT_EQ(training.Faults(), Words());
}

TEST(Audit, TheThirdCorruptionOfACommandEndsItWithGoodStateOnDisk) {
  const Training training("--snapshot-every=1");
  const Trained trained = training.Run("--audit=100 --inject=flip@10,segv@15,flip@20,flip@30");
  EXPECT_EXIT_CODE(trained, 69);
  EXPECT_EQ(training.Faults(),
            Words({"corruption@10", "crash@15", "corruption@20", "corruption@30"}));
  EXPECT_EQ(training.Checkpoints(), Steps({30}));
  EXPECT_TRUE(training.HasUndisturbedBits(training.Run()));
}

// A step loop goes back by itself. An epoch loop that has left its last copy behind restarts.
TEST(Audit, AJumpOfTheLossIsTracedToTheDataOrUndone) {
  for (const auto& [loop, attempts] : {std::pair("steps", 1U), {"epochs", 2U}}) {
    const std::string arguments =
        absl::StrCat("loss --snapshot-every=1 --keep-every=10 --audit=0.001 loop=", loop);
    const Training by_data(arguments);
    const Trained spiked = by_data.Run("spike=44");
    EXPECT_CONTAINS(spiked.err, "The data is the cause");
    EXPECT_EQ(by_data.Faults(), Words());
    EXPECT_EQ(by_data.Attempts(), attempts);
    EXPECT_EQ(by_data.Checkpoints(), Steps({10, 20, 30, 40, 50, 60}));
    EXPECT_TRUE(by_data.HasUndisturbedBits(spiked));

    const Training by_fault(arguments);
    const Trained strayed = by_fault.Run("stray=44");
    EXPECT_EQ(by_fault.Faults(), Words({"corruption@44"}));
    EXPECT_EQ(by_fault.Attempts(), 2 * attempts - 1);
    EXPECT_EQ(by_fault.Checkpoints(), Steps({10, 20, 30, 40, 50, 60}));
    EXPECT_TRUE(by_fault.HasUndisturbedBits(strayed));
  }
}

TEST(Audit, AKillInAThirdRunFindsStateThoughAllOlderCheckpointsWerePruned) {
  const Training training("loss --keep-last=1 --checkpoint-every=1 --audit=0.001 step_us=5000");
  const Trained trained = training.Run("stray=44 kill_third=10");
  EXPECT_TRUE(training.Planted("kill_third"));
  EXPECT_GT(training.LastRestore().id().step(), 2);
  EXPECT_LE(training.LastRestore().id().step(), 10);
  EXPECT_TRUE(training.HasUndisturbedBits(trained));
}

TEST(RejectedStep, RunsAgainFromAnEarlierStateAndIsSkippedIfItComesAgain) {
  const Training once("loss --snapshot-every=1");
  EXPECT_TRUE(once.HasUndisturbedBits(once.Run("reject_once=20")));
  EXPECT_EQ(once.Faults(), Words({"bad_step@20"}));
  EXPECT_LT(once.LastRestore().id().step(), 20);

  const Training always("loss --snapshot-every=1");
  const Trained refused = always.Run("reject=20");
  EXPECT_EXIT_CODE(refused, 70);
  EXPECT_CONTAINS(refused.err, "the loss is too high");
  EXPECT_EQ(always.Attempts(), 2U);
  EXPECT_TRUE(always.HasUndisturbedBits(always.Run("reject=20,40 --skip-budget=2"), "omit=20,40"));
  EXPECT_EQ(always.Events(pb::Event::kSkipped).size(), 2U);
}

TEST(OwnGuard, ATrainerThatGivesUpOverATrackedNanIsRolledBack) {
  for (const char* how : {"guard=exit", "guard=exit gpu", "guard=throw loop=epochs",
                          "guard=throw around=exit", "guard=throw around=exit loop=own"}) {
    const Training training(absl::StrCat("loss ", how));
    const Trained trained = training.Run("--inject=nan@20");
    EXPECT_CONTAINS(trained.out, "loss is NaN");
    EXPECT_EQ(training.Faults(), Words({"non_finite@20"})) << how;
    EXPECT_TRUE(training.HasUndisturbedBits(trained));
  }
}

}  // namespace
}  // namespace relight::test
