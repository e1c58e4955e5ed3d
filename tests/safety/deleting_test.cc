// Only retention deletes a checkpoint.
#include <filesystem>

#include "tests/support/training.h"

namespace relight::test {
namespace {

Environment FailingReads(const std::string& path, const std::string& count, Environment more = {}) {
  more.insert({{"LD_PRELOAD", Built("tests/safety/bad_mount.so")},
               {"FAILING_PATH", path},
               {"FAILING_READS", count}});
  return more;
}

TEST(FailedReads, AreTriedAgain) {
  const Training training("--keep-every=20");
  ASSERT_EQ(training.Run("steps=40").exit_code, 0);
  const Trained trained = training.Run("", FailingReads(training.CheckpointFile(40), "2"));
  EXPECT_CONTAINS(trained.err, "a read failed");
  EXPECT_CONTAINS(trained.out, "restored 40\n");
  EXPECT_EQ(trained.digest, training.Undisturbed());
}

TEST(FailedReads, LeadToTheMirrorsCopyOrToAStopButNeverToAnOlderStep) {
  const Training training("--keep-every=20");
  const Environment mirror = {{"RELIGHT_MIRROR", training.Beside("mirror")}};
  ASSERT_EQ(training.Run("steps=40", mirror).exit_code, 0);

  const Trained stopped = training.Run("", FailingReads("step-000000040/rank", "99", mirror));
  EXPECT_EQ(stopped.exit_code, 74) << stopped;
  EXPECT_LACKS(stopped.out, "restored");
  EXPECT_EQ(training.Checkpoints(), (Steps{20, 40}));

  const Trained trained = training.Run("", FailingReads(training.CheckpointFile(40), "99", mirror));
  EXPECT_EQ(training.LastRestore().tier(), pb::MIRROR) << trained;
  EXPECT_CONTAINS(trained.out, "restored 40\n");
}

TEST(Kept, StaysKeptWhenALaterCommandForgetsTheOption) {
  for (const char* supervision : {"", "alone"}) {
    const Training training(std::string("best=30 --keep-last=1 ") + supervision);
    const std::string mirror = training.Beside("mirror");
    ASSERT_EQ(training
                  .Run("", {{"RELIGHT_MIRROR", mirror},
                            {"RELIGHT_KEEP_EVERY", "25"},
                            {"RELIGHT_KEEP_BEST", "loss:min"}})
                  .exit_code,
              0);
    ASSERT_EQ(
        training.Run("steps=130", {{"RELIGHT_MIRROR", mirror}, {"RELIGHT_CHECKPOINT_EVERY", "5"}})
            .exit_code,
        0);
    EXPECT_EQ(training.Checkpoints(), (Steps{25, 30, 50, 130}));
    const Steps mirrored = CheckpointsIn(mirror);  // With spare copies.
    for (const int64_t kept : {25, 30, 50}) {
      EXPECT_EQ(std::count(mirrored.begin(), mirrored.end(), kept), 1) << kept;
    }
  }
}

TEST(SetAside, IsWhatAChosenStepPassesOverInTheMirrorToo) {
  const Training training("frozen=2 --checkpoint-every=20");
  const std::string mirror = training.Beside("mirror");
  const Trained first = training.Run("alone", {{"RELIGHT_MIRROR", mirror}});
  ASSERT_EQ(training.Checkpoints(), (Steps{20, 40, 60})) << first;
  const Trained shorter =
      training.Run("steps=30", {{"RELIGHT_MIRROR", mirror}, {"RELIGHT_RESUME_STEP", "20"}});
  ASSERT_EQ(shorter.exit_code, 0) << shorter;

  for (const std::string& root : {training.dir(), mirror}) {
    EXPECT_EQ(CheckpointsIn(root), (Steps{20, 30}));
    EXPECT_EQ(SetAsideIn(root), (Steps{40, 60}));
    const std::string aside = std::filesystem::directory_iterator(root + "/set-aside")->path();
    EXPECT_EQ(training.Run("", {{"RELIGHT_DIR", aside}}).digest, first.digest);
  }
}

TEST(SetAside, IsACheckpointOfWhichOnlyAPartWasLoaded) {
  const Training training("--keep-last=1");
  ASSERT_EQ(training.Run("extra steps=30").exit_code, 0);
  ASSERT_EQ(training.Run("--allow-partial=1 --checkpoint-every=10").exit_code, 0);
  EXPECT_EQ(training.Checkpoints(), Steps{60});
  EXPECT_EQ(SetAsideIn(training.dir()), Steps{30});
}

TEST(SetAside, IsAnotherMachinesLaterWork) {
  const Training stale("--checkpoint-every=20");
  const std::string mirror = stale.Beside("mirror");
  ASSERT_EQ(stale.Run("steps=20", {{"RELIGHT_MIRROR", mirror}}).exit_code, 0);
  const Training other("--checkpoint-every=20");
  const Environment elsewhere = {{"RELIGHT_MIRROR", mirror}, {"RELIGHT_ALLOW_CHANGES", "1"}};
  ASSERT_EQ(other.Run("steps=70", elsewhere).exit_code, 0);

  // The first machine trains on without the mirror, in a lineage of its own.
  ASSERT_EQ(stale.Run("steps=25", {{"RELIGHT_RESUME_STEP", "20"}}).exit_code, 0);
  const Trained back = stale.Run("steps=30", {{"RELIGHT_MIRROR", mirror}});
  ASSERT_EQ(back.exit_code, 0) << back;
  EXPECT_EQ(SetAsideIn(mirror).back(), 70);
}

TEST(SetAside, IsAFinalStateThatTheRunDidNotGoOnFrom) {
  const Training stale("--keep-last=1");
  const Environment mirror = {{"RELIGHT_MIRROR", stale.Beside("mirror")},
                              {"RELIGHT_ALLOW_CHANGES", "1"}};
  ASSERT_EQ(stale.Run("steps=20", mirror).exit_code, 0);
  ASSERT_EQ(Training().Run("steps=50", mirror).exit_code, 0);
  ASSERT_EQ(stale.Run("steps=30").exit_code, 0);
  ASSERT_EQ(stale.Run("steps=70", mirror).exit_code, 0);
  EXPECT_EQ(stale.Checkpoints(), Steps{70});
  EXPECT_EQ(SetAsideIn(stale.dir()), Steps{30});
}

TEST(CommandsThatTrainNoStep, MoveAndAbandonNothing) {
  const std::pair<Environment, const char*> commands[] = {
      {{{"RELIGHT_RESUME_STEP", "20"}}, "width=7"},
      {{{"RELIGHT_RESUME_STEP", "20"}}, "give_up=20"},
      {{{"RELIGHT_RESUME_STEP", "20"}}, "steps=20"},
      {{{"RELIGHT_RESUME_STEP", "20"}, {"RELIGHT_STOP_AT_STEP", "20"}}, ""},
      {{{"RELIGHT_FRESH", "1"}}, "give_up=0"},
      {{{"RELIGHT_FRESH", "1"}}, "--keep-last=none"},
      {{{"RELIGHT_FRESH", "1"}, {"RELIGHT_MAX_RESTARTS", "0"}, {"RELIGHT_INJECT", "segv@0"}}, ""}};
  for (const char* supervision : {"", "alone"}) {
    for (auto [environment, arguments] : commands) {
      if (*supervision != 0 && environment.count("RELIGHT_INJECT") != 0) continue;
      SCOPED_TRACE(std::string(supervision) + " " + arguments);
      const Training training(std::string("--keep-every=20 ") + supervision);
      const std::string mirror = environment["RELIGHT_MIRROR"] = training.Beside("mirror");
      const std::string digest = training.Run("", {{"RELIGHT_MIRROR", mirror}}).digest;
      training.Run(arguments, environment);

      const Trained again = training.Run("chatty --allow-changes=1", {{"RELIGHT_MIRROR", mirror}});
      EXPECT_CONTAINS(again.out, "restored 60\nafter the loop");
      EXPECT_EQ(again.digest, digest);
      for (const std::string& root : {training.dir(), mirror}) {
        EXPECT_EQ(CheckpointsIn(root), (Steps{20, 40, 60}));
        EXPECT_EQ(SetAsideIn(root), Steps{});
      }
    }
  }
}

TEST(Partial, AWholeCheckpointGetsItsName) {
  const Training training("--keep-every=20");
  ASSERT_EQ(training.Run().exit_code, 0);
  for (const char* name : {"/checkpoints/step-000000040", "/checkpoints/step-000000060"}) {
    std::filesystem::rename(training.dir() + name, training.dir() + name + ".partial");
  }
  EXPECT_CONTAINS(training.Run().out, "restored 60\n");
  EXPECT_EQ(training.Checkpoints(), (Steps{20, 40, 60}));
}

}  // namespace
}  // namespace relight::test
