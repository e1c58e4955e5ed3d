// Four ranks under Open MPI's real mpirun, and the sbatch script under stand-ins for Slurm.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <sstream>

#include "tests/ranks/job.h"

namespace relight::test {
namespace {

Program OverMpi() {
  return UnderMpirun({{Built("tests/trainer/trainer_mpi"), "dir={}/run", "ranks=4"}});
}
Program CpuExample() { return UnderMpirun({{Built("examples/mpi/train_cpu"), "{}/run"}}); }

class Mpirun : public ::testing::Test {
 protected:
  void SetUp() override {
    if (FindMpirun().empty()) GTEST_SKIP() << "needs Open MPI";
  }
};

TEST_F(Mpirun, TheExampleLearnsThroughAFaultInEachRank) {
  const Training job("--snapshot-every=5 301", CpuExample());
  const Outcome outcome =
      job.Run("--inject=segv@52:0,kill@102:1,illegal_address@152:2,illegal_instruction@202:3");
  EXPECT_TRUE(job.HasUndisturbedBits(outcome));
  EXPECT_EQ(job.Faults(), (Words{"crash@52:0", "crash@102:1", "crash@152:2", "crash@202:3"}));
  EXPECT_EQ(job.Restores(), (Words{"host@50", "host@100", "host@150", "host@200"}));
  const size_t last_loss = outcome.out.find("step 300 loss ");
  ASSERT_NE(last_loss, std::string::npos);
  EXPECT_LT(std::stod(outcome.out.substr(last_loss + 14)), 10);  // It starts above 500.
}

TEST_F(Mpirun, TwoFaultsAtOnceCostOneRestart) {
  const Training job("--snapshot-every=5", OverMpi());
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("crash_together=22:1+2")));
  EXPECT_TRUE(job.Planted("crash_together", 1) && job.Planted("crash_together", 2));
  EXPECT_EQ(job.Restores(), Words{"host@20"});
}

TEST_F(Mpirun, AFaultDuringASaveLosesNothing) {
  // From a snapshot, and by the ranks themselves.
  for (const char* slots : {"", "--host-slots=0"}) {
    const Training job(std::string("width=2000000 steps=24 --keep-every=6 ") + slots, OverMpi());
    EXPECT_TRUE(job.HasUndisturbedBits(job.Run("die_saving=7:0")));
    ASSERT_EQ(job.Faults().size(), 1U);
    EXPECT_CONTAINS(job.Faults()[0], ":0");
    EXPECT_EQ(job.Checkpoints(), (Steps{6, 12, 18, 24}));
    EXPECT_EQ(RunCommand({Built("bin/relight"), "verify", job.dir()}).exit_code, 0);
  }
}

TEST_F(Mpirun, OneRanksDamagedFileSendsAllToTheCheckpointBefore) {
  const Training job("60", CpuExample());
  ASSERT_EQ(job.Run("--keep-every=10 --stop-at-step=30").exit_code, 75);
  FlipLastBit(job.CheckpointFile(30, "rank-2.safetensors"));
  const Outcome outcome = job.Run();
  EXPECT_TRUE(job.HasUndisturbedBits(outcome));
  EXPECT_CONTAINS(outcome.err, "rank-2.safetensors");
  EXPECT_EQ(job.Restores(), Words{"disk@20"});
}

TEST_F(Mpirun, AUsersErrorIsPassedOnWithNoRestart) {
  const Training job("--snapshot-every=5", OverMpi());
  const Outcome outcome = job.Run("exit=22:1");
  EXPECT_EQ(outcome.exit_code, 3) << outcome;
  EXPECT_EQ(job.Faults(), Words{"user_error@22:1"});
}

TEST_F(Mpirun, AStopThatRanksCannotWriteExits74) {
  const Training job("steps=1000000000 --host-slots=0", OverMpi());
  Child child = job.Start("step_us=10000");
  ASSERT_TRUE(
      Eventually([&] { return child.Ended() || !job.Events(pb::Event::kProgress).empty(); }));
  WriteFile(job.dir() + "/parts", "in the way");
  child.Signal(SIGTERM);
  EXPECT_EQ(child.Wait().exit_code, 74) << child.err();
  EXPECT_CONTAINS(job.LastEnd().message(), "run/parts");
}

TEST_F(Mpirun, SigtermStopsEveryRankAtOneStep) {
  const Training job("steps=1000", OverMpi());
  Child child = job.Start("step_us=10000 save=2:0");
  ASSERT_TRUE(Eventually([&] { return child.Ended() || !job.Checkpoints().empty(); }));
  child.Signal(SIGTERM);
  EXPECT_EQ(child.Wait().exit_code, 75) << child.err();
  EXPECT_EQ(job.Faults(), Words{});
  const std::string step = std::to_string(job.Checkpoints().back());
  const Outcome resumed = job.Run();
  EXPECT_EQ(Printed(resumed.out, "restored"), Words(4, step));
  EXPECT_TRUE(job.HasUndisturbedBits(resumed));
}

class Sbatch : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"srun", "scontrol", "torchrun"}) {
      ASSERT_EQ(symlink(Built("tests/ranks/slurm/stand_in.sh").c_str(), job_.Beside(name).c_str()),
                0);
    }
  }

  Child Submit(const std::string& argument, const std::string& faults = "") const {
    return Child({Built("examples/slurm/train.sbatch"), job_.dir(), Built("tests/trainer/trainer"),
                  "dir=" + job_.dir(), "patient", "steps=1000", "save=2:0", argument},
                 {{"PATH", job_.Beside(":") + Built("bin:") + std::getenv("PATH")},
                  {"RELIGHT_INJECT", faults},
                  {"SLURM_JOB_ID", "17"},
                  {"SLURM_JOB_NODELIST", "localhost"},
                  {"SLURM_JOB_NUM_NODES", "2"},
                  {"TASKS_FILE", job_.Beside("tasks")}});
  }

  void AwaitTraining(Child& script) const {
    ASSERT_TRUE(Eventually([&] { return script.Ended() || !job_.Checkpoints().empty(); }));
    ASSERT_FALSE(script.Ended()) << script.err();
  }

  void SignalTasks(int number) const {
    std::istringstream tasks(ReadFile(job_.Beside("tasks")));
    for (pid_t pid = 0; tasks >> pid;) kill(pid, number);
  }

  const Job job_{"steps=1000"};
};

TEST_F(Sbatch, RequeuesAtTheTimeLimitAndFinishesInTheNextAllocation) {
  Child first = Submit("step_us=10000");
  ASSERT_NO_FATAL_FAILURE(AwaitTraining(first));
  SignalTasks(SIGUSR1);
  EXPECT_EQ(first.Wait().exit_code, 75) << first.err();
  EXPECT_CONTAINS(first.out(), "scontrol requeue 17\n");

  const Outcome second = Submit("step_us=0").Wait();
  EXPECT_TRUE(job_.HasUndisturbedBits(second));
  EXPECT_CONTAINS(second.out, "rank 3 restored");
  EXPECT_LACKS(second.out, "requeue");
}

TEST_F(Sbatch, LeavesACancelledJobCancelled) {
  Child script = Submit("step_us=10000");
  ASSERT_NO_FATAL_FAILURE(AwaitTraining(script));
  script.Signal(SIGTERM);
  SignalTasks(SIGTERM);
  EXPECT_EQ(script.Wait().exit_code, 75) << script.err();
  EXPECT_LACKS(script.out(), "requeue");
}

TEST_F(Sbatch, DoesNotRequeueARunThatGaveUp) {
  const Outcome outcome = Submit("step_us=0", "kill@27:3!").Wait();
  EXPECT_EQ(outcome.exit_code, 70) << outcome;
  EXPECT_LACKS(outcome.out, "requeue");
}

}  // namespace
}  // namespace relight::test
