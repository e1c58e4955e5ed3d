// Two supervisors on one run directory stand for two machines with two ranks each. A rank that
// loses a peer waits for ever, so only its own supervisor can end it.
#include <csignal>

#include "recovery/journal/journal.h"
#include "tests/ranks/job.h"

namespace relight::test {
namespace {

class Machines : public ::testing::Test {
 protected:
  // The second begins once the first has the directory, so that each has the number expected.
  void StartBoth(const std::string& arguments, int first = 0) {
    const std::string before = Journal();
    Start(first, arguments);
    ASSERT_TRUE(Eventually([&] { return machines_[first]->Ended() || Journal() != before; }));
    Start(1 - first, arguments);
  }

  // As tasks of srun.
  void Start(int machine, const std::string& arguments, Environment variables = {}) {
    variables.merge(TestTrainer().variables);
    variables["SLURM_PROCID"] = std::to_string(machine);
    variables["SLURM_NTASKS"] = variables["SLURM_STEP_NUM_TASKS"] = "2";
    const char* ranks = machine == 0 ? " first=0 last=1" : " first=2 last=3";
    machines_[machine].emplace(job_.Command("--dir=" + job_.dir() + " " + arguments + ranks),
                               variables);
  }

  // Their output together, and their exit code if they agree on it.
  Outcome Wait() {
    const Outcome first = machines_[0]->Wait();
    const Outcome second = machines_[1]->Wait();
    return {first.exit_code == second.exit_code ? first.exit_code : -1, first.out + second.out,
            first.err + "-- the second machine, exit " + std::to_string(second.exit_code) + "\n" +
                second.err};
  }

  void AwaitStall(int rank) {
    ASSERT_TRUE(Eventually([&] { return machines_[0]->Ended() || job_.Planted("stall", rank); }));
  }
  void AwaitCheckpoint() {
    ASSERT_TRUE(Eventually([&] { return machines_[0]->Ended() || !job_.Checkpoints().empty(); }));
  }
  void LoseOnceStalled(int machine) {
    AwaitStall(2);
    AwaitCheckpoint();
    machines_[machine]->SignalGroup(SIGKILL);
    machines_[machine]->Wait();
  }
  std::string Journal() const {
    const std::string path = job_.dir() + "/journal.jsonl";
    return Exists(path) ? ReadFile(path) : "";
  }

  const Job job_{"patient --snapshot-every=5"};
  std::optional<Child> machines_[2];
};

TEST_F(Machines, SurvivorsResumeFromMemoryWhicheverHadTheFault) {
  StartBoth("--inject=kill@22:3,kill@42:0");
  const Outcome outcome = Wait();
  EXPECT_TRUE(job_.HasUndisturbedBits(outcome));
  for (const int machine : {0, 1}) {
    EXPECT_EQ(job_.Faults(HomeOf("run", machine)), (Words{"crash@22:3", "crash@42:0"})) << outcome;
    EXPECT_EQ(job_.Restores(HomeOf("run", machine)), (Words{"host@20", "host@40"})) << outcome;
  }
  EXPECT_EQ(job_.Checkpoints(), Steps{60});
}

// Or it could join the other's old rendezvous. A failure is recorded once its processes are gone.
TEST_F(Machines, NeitherStartsAgainWhileTheOthersOldLauncherLives) {
  StartBoth("--inject=kill@12:3,kill@22:0,kill@32:2");
  const Outcome outcome = Wait();
  for (const int machine : {0, 1}) {
    const auto launches = job_.Events(pb::Event::kLaunched, HomeOf("run", machine));
    const auto failures = job_.Events(pb::Event::kFailed, HomeOf("run", 1 - machine));
    ASSERT_EQ(launches.size(), 4) << outcome;
    ASSERT_EQ(failures.size(), 3) << outcome;
    for (size_t i = 0; i < failures.size(); ++i)
      EXPECT_GE(launches[i + 1].unix_ms(), failures[i].unix_ms()) << outcome;
  }
}

TEST_F(Machines, BothComeBackToTheSecondRun) {
  StartBoth("earlier=a --inject=kill@22:3");
  const Outcome outcome = Wait();
  EXPECT_TRUE(job_.HasUndisturbedBits(outcome, "earlier=a"));
  EXPECT_EQ(job_.Checkpoints(), Steps{5});
  for (const int machine : {0, 1})
    EXPECT_EQ(job_.Restores(HomeOf("run/run-2", machine)), Words{"host@20"}) << outcome;
}

TEST_F(Machines, FaultsOnBothAtOnceCostOneRestart) {
  StartBoth("crash_together=22:1+2");
  const Outcome outcome = Wait();
  EXPECT_TRUE(job_.HasUndisturbedBits(outcome));
  for (const int machine : {0, 1})
    EXPECT_EQ(job_.Restores(HomeOf("run", machine)), Words{"host@20"}) << outcome;
}

class Either : public Machines, public ::testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Machines, Either, ::testing::Values(0, 1));

TEST_P(Either, OneThatIsReplacedSendsAllBackToTheCheckpoint) {
  const std::string arguments = "save=12:0 stall=33:2";
  StartBoth(arguments);
  LoseOnceStalled(GetParam());
  Start(GetParam(), arguments);
  const Outcome outcome = Wait();
  EXPECT_TRUE(job_.HasUndisturbedBits(outcome));
  EXPECT_EQ(Printed(outcome.out, "restored"), Words(4, "15"));
}

TEST_P(Either, APodThatReplacesAKilledOneTakesNoHostSlotsAndKeepsStep) {
  const std::string arguments = "save=12:0 stall=33:2";
  StartBoth(arguments);
  LoseOnceStalled(GetParam());
  Start(GetParam(), arguments + " --inject=kill@42:" + std::to_string(2 * GetParam()),
        {{"KUBERNETES_SERVICE_HOST", "unused"}});
  const Outcome outcome = Wait();
  EXPECT_TRUE(job_.HasUndisturbedBits(outcome));
  EXPECT_EQ(job_.Restores(HomeOf("run", GetParam())), (Words{"disk@15", "disk@15"})) << outcome;
}

TEST_F(Machines, OneThatCannotStartEndsTheOtherButNotTheNextStart) {
  Environment step{{"SLURM_STEP_NUM_TASKS", "2"}, {"SLURM_JOB_ID", "7"}, {"SLURM_STEP_ID", "0"}};
  const Words relight{Built("bin/relight"), "run", "--dir", job_.dir()};
  const Words waits{"--", "sh", "-c", "echo waiting; exec sleep 1000"};
  machines_[0].emplace(With(relight, waits), step);
  ASSERT_TRUE(machines_[0]->WaitForOutput("waiting"));
  machines_[1].emplace(With(relight, {"--", "/no/such/launcher"}), step);
  const Outcome missing = Wait();
  EXPECT_EQ(missing.exit_code, 127) << missing;
  EXPECT_CONTAINS(machines_[0]->err(), "another machine ended the run");
  EXPECT_LACKS(missing.err, "not restarted");

  // Both locks are taken, so a third is refused before it starts anything.
  for (auto& machine : machines_) {
    machine.emplace(With(relight, waits), step);
    ASSERT_TRUE(machine->WaitForOutput("waiting"));
  }
  EXPECT_EQ(job_.Execute(With(relight, waits), step).exit_code, 64);
  const Outcome refused = Wait();
  EXPECT_EQ(refused.exit_code, 64) << refused;
}

TEST_F(Machines, OneThatStartsAfterAnotherHasLeftHearsOfItInTheSameStepOnly) {
  const auto run = [&](const char* step, const char* task, const Words& command) {
    return job_.Execute(With({Built("bin/relight"), "run", "--dir", job_.dir(), "--"}, command),
                        {{"SLURM_STEP_NUM_TASKS", "4"},
                         {"SLURM_JOB_ID", "7"},
                         {"SLURM_STEP_ID", step},
                         {"SLURM_PROCID", task}});
  };
  EXPECT_EQ(run("0", "1", {"sh", "-c", "exit 3"}).exit_code, 3);
  for (const char* task : {"0", "2"}) {
    const Outcome late = run("0", task, {"sleep", "1000"});
    EXPECT_EQ(late.exit_code, 3) << late;
    EXPECT_CONTAINS(late.err, "another machine ended the run");
  }

  // A notice that was heard would end it at once.
  const Words mended{"sleep", "0.3"};
  for (const char* task : {"0", "1"}) EXPECT_EQ(run("0", task, mended).exit_code, 0);
  EXPECT_EQ(run("1", "3", mended).exit_code, 0);
}

TEST_F(Machines, MpiMayStartALauncherOnEach) {
  const Environment mpich{{"PMI_SIZE", "2"}, {"MPI_LOCALRANKID", "0"}};
  const Words shell{Built("bin/relight"), "run", "--dir", job_.dir(), "--", "sh", "-c"};
  machines_[0].emplace(With(shell, {": torchrun ; echo waiting; exec sleep 1000"}), mpich);
  ASSERT_TRUE(machines_[0]->WaitForOutput("waiting"));
  machines_[1].emplace(With(shell, {": /bin/torchrun ; exit 3"}), mpich);
  const Outcome outcome = Wait();
  EXPECT_EQ(outcome.exit_code, 3) << outcome;
}

TEST_P(Either, ASignalToOneStopsBothAtOneStep) {
  StartBoth("steps=1000 step_us=10000 save=2:0");
  AwaitCheckpoint();
  machines_[GetParam()]->Signal(SIGTERM);
  const Outcome stopped = Wait();
  EXPECT_EQ(stopped.exit_code, 75) << stopped;
  EXPECT_EQ(job_.Faults(), Words{});

  const std::string step = std::to_string(job_.Checkpoints().back());
  EXPECT_NE(step, "5");
  StartBoth("steps=1000");
  const Outcome resumed = Wait();
  EXPECT_EQ(Printed(resumed.out, "restored"), Words(4, step));
  EXPECT_TRUE(job_.HasUndisturbedBits(resumed, "steps=1000"));
}

TEST_P(Either, AUsersErrorOnOneEndsBothWithItsCode) {
  StartBoth("exit=22:" + std::to_string(2 * GetParam()));
  const Outcome outcome = Wait();
  EXPECT_EQ(outcome.exit_code, 3) << outcome;
  EXPECT_EQ(job_.Checkpoints(), Steps{20}) << outcome;
}

// srun gives the highest code, so a 75 from either would have the job requeued for ever.
TEST_F(Machines, BothGiveUpOnAFaultThatAlwaysReturns) {
  StartBoth("--inject=kill@27:3!");
  const Outcome outcome = Wait();
  EXPECT_EQ(outcome.exit_code, 70) << outcome;
  EXPECT_FALSE(job_.Checkpoints().empty()) << outcome;
}

TEST_F(Machines, ASignalWhileARankIsStuckSavesTheCommonSnapshot) {
  StartBoth("stall=33:2 --grace=4");
  AwaitStall(2);
  for (auto& machine : machines_) machine->Signal(SIGTERM);
  const Outcome outcome = Wait();
  EXPECT_EQ(outcome.exit_code, 75) << outcome;
  EXPECT_EQ(job_.Checkpoints(), Steps{30}) << outcome;
}

TEST_P(Either, ARepeatedFreshCommandContinuesWhicheverMachineComesFirst) {
  StartBoth("--fresh --stop-at-step=30");
  ASSERT_EQ(Wait().exit_code, 75);
  StartBoth("--fresh", GetParam());
  const Outcome outcome = Wait();
  EXPECT_EQ(Printed(outcome.out, "restored"), Words(4, "30")) << outcome;
}

TEST_F(Machines, OneThatIsASnapshotAheadSavesTheOneBefore) {
  StartBoth("crash_in_snapshot=30:3 --max-restarts=0 --grace=1h");
  const Outcome outcome = Wait();
  EXPECT_EQ(outcome.exit_code, 70) << outcome;
  EXPECT_EQ(job_.Checkpoints(), Steps{25}) << outcome;
}

TEST_F(Machines, AStopWithOneGoneSaysWhatIsMissingAndIsNotRetried) {
  StartBoth("save=12:0 stall=33:2 --grace=1");
  LoseOnceStalled(1);
  machines_[0]->Signal(SIGTERM);
  const Outcome outcome = machines_[0]->Wait();
  EXPECT_EQ(outcome.exit_code, 74) << outcome;
  EXPECT_CONTAINS(outcome.err, "lacks the part of rank 2, 3");
  EXPECT_EQ(job_.LastEnd().step(), 15);
  EXPECT_LACKS(outcome.err, "retried");
}

TEST_F(Machines, AFaultAfterTheLoopIsLeftToTheNextCommand) {
  StartBoth("crash_after=60:3");
  machines_[0]->Wait();
  EXPECT_EQ(machines_[1]->Wait().exit_code, 70) << machines_[1]->err();
  StartBoth("--allow-changes=1");
  const Outcome outcome = Wait();
  EXPECT_EQ(Printed(outcome.out, "restored"), Words(4, "60"));
  EXPECT_TRUE(job_.HasUndisturbedBits(outcome));
}

TEST_F(Machines, ASecondRunInTheDirectoryIsRefusedAndHarmsNothing) {
  Child first = job_.Start("steps=1000 step_us=10000 save=2:0");
  ASSERT_TRUE(Eventually([&] { return first.Ended() || !job_.Checkpoints().empty(); }));
  for (const std::string& dir : {std::string(), "--dir=" + job_.dir()}) {
    const Outcome second = job_.Run("job=second " + dir);
    EXPECT_EQ(second.exit_code, 64) << second;
  }
  first.Signal(SIGTERM);
  EXPECT_EQ(first.Wait().exit_code, 75) << first.err();
  EXPECT_EQ(job_.Faults(), Words{});
  EXPECT_TRUE(job_.HasUndisturbedBits(job_.Run("steps=1000"), "steps=1000"));
}

}  // namespace
}  // namespace relight::test
