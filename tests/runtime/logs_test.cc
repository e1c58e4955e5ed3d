// Tracked logs, whatever befalls the run or the file.
#include <filesystem>
#include <regex>

#include "absl/strings/str_cat.h"
#include "tests/support/training.h"

namespace relight::test {
namespace {

std::string Text(const Training& training, const std::string& name = "log.csv") {
  return ReadFile(training.Beside(name));
}

// Without their times.
std::string Rows(const Training& training, const std::string& name = "log.csv") {
  static const std::regex time(",[0-9]+\n");
  return std::regex_replace(Text(training, name), time, "\n");
}

std::string StepRows(int first, int end) {
  std::string rows;
  for (int step = first; step < end; ++step) absl::StrAppend(&rows, "step ", step, "\n");
  return rows;
}

std::string AllRows(int steps = 60) {
  return absl::StrCat("header\n", StepRows(0, steps), "end ", steps, "\n");
}

std::string EpochRows() {
  std::string rows = "header\n";
  for (int epoch = 0, step = 0; epoch < 6; ++epoch, step += 10) {
    absl::StrAppend(&rows, "epoch ", epoch, "\n", StepRows(step, step + 7), "half ", epoch, "\n",
                    StepRows(step + 7, step + 10));
  }
  return rows + "end 60\n";
}

::testing::AssertionResult HasOnly(const Training& training, const std::string& rows) {
  if (Rows(training) != rows) return ::testing::AssertionFailure() << Rows(training);
  if (Exists(training.Beside("log.csv.1"))) return ::testing::AssertionFailure() << "set aside";
  return ::testing::AssertionSuccess();
}

TEST(Logs, HoldEachLineOnceThroughFaultsAStopAndAnotherStartOfTheFinishedRun) {
  for (const std::string loop : {"own gpu", "epochs"}) {
    const Training training("csv=log.csv --snapshot-every=4 loop=" + loop);
    EXPECT_EXIT_CODE(training.Run("--inject=kill@0,segv@14,nan@29 --stop-at-step=38"), 75);
    EXPECT_TRUE(training.HasUndisturbedBits(training.Run("--inject=kill@47 crash_after=60")));
    EXPECT_EQ(training.Faults().size(), 5U);
    EXPECT_TRUE(HasOnly(training, loop == "epochs" ? EpochRows() : AllRows())) << loop;
    EXPECT_EXIT_CODE(training.Run("--allow-changes=1"), 0);
    EXPECT_TRUE(HasOnly(training, loop == "epochs" ? EpochRows() : AllRows())) << loop;
  }
}

TEST(Logs, AreNoPartOfTheDigestAndPassTheCheckUntouched) {
  const Training training;
  EXPECT_TRUE(training.HasUndisturbedBits(training.Run("csv=log.csv")));
  const std::string before = Text(training);
  const Words check = {Built("bin/relight"), "check", "--", Built("tests/trainer/trainer")};
  EXPECT_EXIT_CODE(training.Execute(With(check, {"csv=log.csv"})), 0);
  EXPECT_EQ(Text(training), before);
  EXPECT_TRUE(HasOnly(training, AllRows()));
}

TEST(Logs, LackASkippedStep) {
  const Training training("csv=log.csv loss --snapshot-every=1");
  EXPECT_EXIT_CODE(training.Run("reject=20 --skip-budget=1"), 0);
  EXPECT_TRUE(HasOnly(training, "header\n" + StepRows(0, 20) + StepRows(21, 60) + "end 60\n"));
}

TEST(Logs, GetNothingFromAStandbyUntilItTakesOver) {
  const Training training("csv=log.csv steps=400 step_us=2000 --standby=true");
  EXPECT_EXIT_CODE(training.Run("--inject=kill@300"), 0);
  EXPECT_EQ(training.Takeovers(), 1U);
  EXPECT_TRUE(HasOnly(training, AllRows(400)));
}

TEST(Logs, HoldOneRunOfEachAuditedStep) {
  for (const std::string loop : {"steps", "epochs"}) {
    for (const std::string audit :
         {"--audit=100 --inject=flip@8", "--audit=0.001 stray=44", "--audit=0.001 spike=44"}) {
      const Training training("csv=log.csv loss --snapshot-every=1 loop=" + loop);
      const Trained trained = training.Run(audit);
      EXPECT_EXIT_CODE(trained, 0);
      EXPECT_CONTAINS(trained.err, audit.find("spike") == audit.npos ? "corruption" : "The data");
      EXPECT_TRUE(HasOnly(training, loop == "steps" ? AllRows() : EpochRows())) << loop << audit;
    }
  }
}

TEST(Logs, FollowAChosenStepALongerRunAndAFreshOneOnlyOnceThatHasTrained) {
  const Training training("csv=log.csv --keep-every=20");
  EXPECT_EXIT_CODE(training.Run(), 0);
  const std::string first = Text(training);
  for (const char* failing : {"--fresh=1 --inject=kill@0", "--resume-step=20 --inject=kill@20"}) {
    EXPECT_NE(training.Run(absl::StrCat(failing, " --max-restarts=0")).exit_code, 0);
    EXPECT_EQ(Text(training), first);
  }
  EXPECT_EXIT_CODE(training.Run("--resume-step=20 steps=30"), 0);
  EXPECT_TRUE(HasOnly(training, AllRows(30)));
  EXPECT_EXIT_CODE(training.Run("steps=40"), 0);
  EXPECT_TRUE(HasOnly(training, AllRows(40)));
  EXPECT_EXIT_CODE(training.Run("--fresh=1 steps=10 --inject=kill@5"), 0);
  EXPECT_EQ(Rows(training), AllRows(10));
  EXPECT_EQ(Rows(training, "log.csv.1"), AllRows(40));
  EXPECT_EXIT_CODE(training.Run("dir=run/set-aside/1 csv=old/log.csv steps=50"), 0);
  EXPECT_EQ(Rows(training, "old/log.csv"), AllRows(50));
}

TEST(Logs, ComeBackFromTheirCopyAndKeepWhatOthersWrote) {
  const Training training("csv=log.csv");
  const std::string path = training.Beside("log.csv");
  WriteFile(path, "someone's\n");
  EXPECT_EXIT_CODE(training.Run("steps=10"), 0);
  EXPECT_EQ(Text(training, "log.csv.1"), "someone's\n");

  std::filesystem::remove(path);
  EXPECT_EXIT_CODE(training.Run("steps=20"), 0);
  std::filesystem::resize_file(path, 50);
  EXPECT_EXIT_CODE(training.Run("steps=30"), 0);
  EXPECT_FALSE(Exists(path + ".2"));

  const std::string appended = Text(training) + "a note\n";
  WriteFile(path, appended);
  EXPECT_CONTAINS(training.Run("steps=40").err, "is kept in " + path + ".2");
  EXPECT_EQ(Text(training, "log.csv.2"), appended);

  const std::string edited = "H" + Text(training).substr(1);
  WriteFile(path, edited);
  EXPECT_EXIT_CODE(training.Run("steps=50"), 0);
  EXPECT_EQ(Text(training, "log.csv.3"), edited);
  EXPECT_EQ(Rows(training), AllRows(50));
}

TEST(Logs, GoOnFromTheTrainersFileOrSayThatLinesAreLost) {
  const Training training("csv=log.csv");
  const std::string copies = training.dir() + "/tracked-logs";
  EXPECT_EXIT_CODE(training.Run("--stop-at-step=20"), 75);
  EXPECT_GT(std::filesystem::remove_all(copies), 0U);
  EXPECT_EXIT_CODE(training.Run("--stop-at-step=40 --inject=kill@30"), 75);
  EXPECT_TRUE(HasOnly(training, "header\n" + StepRows(0, 40)));

  std::filesystem::remove_all(copies);
  std::filesystem::resize_file(training.Beside("log.csv"), 7);
  EXPECT_CONTAINS(training.Run().err, "The log begins anew");
  EXPECT_EQ(Rows(training), "header\n" + StepRows(40, 60) + "end 60\n");
  EXPECT_EQ(Text(training, "log.csv.1"), "header\n");
}

TEST(Logs, ComeBackFromTheMirrorOnANewMachine) {
  const Training training("csv=run/log.csv --mirror=mirror");
  EXPECT_EXIT_CODE(training.Run("--stop-at-step=30"), 75);
  EXPECT_EXIT_CODE(training.Run("--stop-at-step=40"), 75);
  // The same length, with other times.
  EXPECT_EXIT_CODE(training.Run("--resume-step=30 --stop-at-step=40"), 75);
  const std::string before = Text(training, "run/log.csv");
  std::filesystem::remove_all(training.dir());
  EXPECT_EXIT_CODE(training.Run("--inject=kill@45"), 0);
  EXPECT_EQ(training.Restores()[0], "mirror@40");
  EXPECT_EQ(Rows(training, "run/log.csv"), AllRows());
  EXPECT_EQ(Text(training, "run/log.csv").substr(0, before.size()), before);
}

TEST(Logs, OfAnOutdatedMachineLeaveTheMirrorsAlone) {
  const Training training("csv=run/log.csv --mirror=mirror");
  const std::string first = training.Beside("first-machine");
  EXPECT_EXIT_CODE(training.Run("--stop-at-step=20"), 75);
  EXPECT_NE(training.Run("--inject=kill@50 --max-restarts=0 --mirror=none").exit_code, 0);
  std::filesystem::remove_all(training.dir() + "/checkpoints");
  std::filesystem::rename(training.dir(), first);
  EXPECT_EXIT_CODE(training.Run("--stop-at-step=30"), 75);
  std::filesystem::remove_all(training.dir());
  std::filesystem::rename(first, training.dir());
  EXPECT_EXIT_CODE(training.Run(), 0);
  EXPECT_EQ(training.Restores().back(), "mirror@30");
  EXPECT_EQ(Rows(training, "run/log.csv"), AllRows());
}

TEST(Logs, LoseNoLineToFaultsWhileTheDiskIsFull) {
  const Training training("csv=log.csv --snapshot-every=4");
  EXPECT_EXIT_CODE(training.Run("--stop-at-step=20"), 75);
  const std::filesystem::path copy =
      std::filesystem::directory_iterator(training.dir() + "/tracked-logs")->path() / "log.csv";
  std::filesystem::remove(copy);
  std::filesystem::create_symlink("/dev/full", copy);
  const Trained full = training.Run("--inject=kill@30 --stop-at-step=40");
  EXPECT_EXIT_CODE(full, 75);
  EXPECT_CONTAINS(full.err, "No space left");
  EXPECT_EQ(training.Faults().size(), 1U);
  std::filesystem::remove(copy);
  EXPECT_EXIT_CODE(training.Run(), 0);
  EXPECT_TRUE(HasOnly(training, AllRows()));
}

TEST(Logs, GoOnBehindALinkThatLedNowhereAtFirst) {
  const Training training("csv=log.csv --snapshot-every=4");
  std::filesystem::create_symlink("elsewhere", training.Beside("log.csv"));
  EXPECT_EXIT_CODE(training.Run("--inject=kill@30"), 0);
  EXPECT_EQ(training.Faults().size(), 1U);
  EXPECT_EQ(Rows(training, "elsewhere"), AllRows());
}

TEST(Logs, MayGoToTheNullDeviceButNotWhereNoLineCanBeTakenBack) {
  const Training training("steps=5");
  EXPECT_EXIT_CODE(training.Run("csv=/dev/null dir=other"), 0);
  for (const char* words : {"csv=/dev/stdout", "csv=/dev/stdout alone", "csv=~/log", "csv=new/"}) {
    const Trained refused = training.Run(words);
    EXPECT_EXIT_CODE(refused, 64);
    EXPECT_CONTAINS(refused.err, "cannot track the log");
  }
  const Trained shared = training.Run("csv=log.csv earlier=first earlier_steps=5");
  EXPECT_EXIT_CODE(shared, 64);
  EXPECT_CONTAINS(shared.err, "Give each run a file of its own");
  EXPECT_TRUE(HasOnly(training, AllRows(5)));
}

TEST(Logs, EachRankHasItsOwn) {
  const Training job("ranks=2 csv=log --snapshot-every=4", UnderRelight(TestTrainer(), 2));
  EXPECT_EXIT_CODE(job.Run("--inject=kill@14 --stop-at-step=30"), 75);
  EXPECT_EXIT_CODE(job.Run(), 0);
  EXPECT_EQ(job.Faults().size(), 1U);
  EXPECT_EQ(Rows(job, "log0"), AllRows());
  EXPECT_EQ(Rows(job, "log1"), AllRows());

  const Trained shared = job.Run("one_csv steps=70");
  EXPECT_EXIT_CODE(shared, 64);
  EXPECT_CONTAINS(shared.err, "another process tracks the log");
}

}  // namespace
}  // namespace relight::test
