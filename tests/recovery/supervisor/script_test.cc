// Commands that know nothing of Relight.
#include <filesystem>

#include "tests/support/training.h"

namespace relight::test {
namespace {

using Script = SupervisorTest;

constexpr char kFault[] =
    "echo 'RuntimeError: CUDA error: an illegal memory access was encountered' >&2; exit 1";
const Words kResumable = {"--checkpoints", "out/*.pt", "--resume-args", "--resume {latest}"};

std::string Printing(const std::string& line) { return "echo '" + line + "' >&2; exit 1"; }
std::string OnlyAtFirst(const std::string& failure) {
  return "[ $RELIGHT_ATTEMPT = 1 ] || exit 0; " + failure;
}

TEST_F(Script, OutputPassesThroughAndExitZeroIsSuccessWhateverWasPrinted) {
  const Outcome outcome =
      RunScript({"--max-restarts", "3"},
                R"(printf 'a\r\033[1m\377'; echo 'CUDA error: misaligned address' >&2)");
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_EQ(outcome.out, "a\r\033[1m\377");
  EXPECT_EQ(outcome.err, "CUDA error: misaligned address\n");
  EXPECT_CONTAINS(ReadFile(folder_ / "run/logs/attempt-0001.log"), "misaligned address");
  EXPECT_EQ(LastEnd().state(), pb::Event::Ended::FINISHED);
}

TEST_F(Script, ArgumentsArriveAsTheyWereGiven) {
  const Words words = {"printf", "%s|", "[a,b]", "", "--dir", "--", "++", "status", "-h"};
  EXPECT_EQ(Execute(Relight({}, words)).out, "[a,b]||--dir|--|++|status|-h|");
  EXPECT_EQ(Execute({Built("bin/relight"), "run", "echo", "--fresh"}).out, "--fresh\n");
}

TEST_F(Script, MistakesExitAsInTheShellOrWith64) {
  WriteFile(folder_ / "data", "");
  EXPECT_EXIT_CODE(Execute(Relight({"--max-restarts", "2"}, {"./missing"})), 127);
  EXPECT_EXIT_CODE(Execute(Relight({}, {"./data"})), 126);
  EXPECT_EXIT_CODE(Execute(Relight({}, {})), 64);
  EXPECT_EXIT_CODE(Execute(Relight({"--max-restart", "2"}, {"true"})), 64);
  EXPECT_EXIT_CODE(Execute(Relight({"--resume-args", "'open"}, {"true"})), 64);
  EXPECT_EXIT_CODE(Execute(Relight({}, {"true"}), {{"RELIGHT_GRACE", "soon"}}), 64);
}

TEST_F(Script, WithoutADirectoryOnlyAFailureLeavesFiles) {
  EXPECT_EXIT_CODE(Execute({Built("bin/relight"), "run", "--", "true"}), 0);
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
  EXPECT_EXIT_CODE(Execute({Built("bin/relight"), "run", "--", "sh", "-c", kFault}), 1);
  const std::string run = std::filesystem::directory_iterator(folder_ / ".relight")->path();
  EXPECT_CONTAINS(ReadFile(run + "/journal.jsonl"), "\"started\"");
  EXPECT_CONTAINS(ReadFile(run + "/logs/attempt-0001.log"), "illegal memory access");
}

struct Kind {
  pb::FailureKind kind;
  std::string failure;
};

class RestartableKind : public SupervisorTest, public ::testing::WithParamInterface<Kind> {};

TEST_P(RestartableKind, IsRestarted) {
  const Outcome outcome = RunScript({"--max-restarts", "5"}, OnlyAtFirst(GetParam().failure));
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_EQ(LastFault().kind(), GetParam().kind);
  EXPECT_EQ(Answers(), std::vector{Failed::RESTART});
}

INSTANTIATE_TEST_SUITE_P(
    Script, RestartableKind,
    ::testing::Values(
        Kind{pb::CONTEXT_FAULT, kFault},
        Kind{pb::LIBRARY_FAILURE,
             Printing("RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED")},
        Kind{pb::COMMUNICATION,
             Printing("ncclRemoteError: A call failed possibly due to a network error or a remote "
                      "process exiting prematurely.")},
        Kind{pb::CRASH, "ulimit -c 0; kill -SEGV $$"}, Kind{pb::KILLED, "kill -KILL $$"},
        Kind{pb::DEVICE_OOM, Printing("torch.OutOfMemoryError: CUDA out of memory.")},
        Kind{pb::HOST_OOM, Printing("MemoryError")},
        Kind{pb::STORAGE, Printing("OSError: [Errno 28] No space left on device")}),
    [](const auto& info) { return pb::FailureKind_Name(info.param.kind); });

TEST_F(Script, AnAbortAfterACudaErrorIsThatError) {
  RunScript({}, "ulimit -c 0; echo 'CUDA error: misaligned address' >&2; kill -ABRT $$");
  EXPECT_EQ(LastFault().kind(), pb::CONTEXT_FAULT);
}

TEST_F(Script, AUserErrorIsNeverRestartedAndKeepsItsCode) {
  const Outcome outcome = RunScript(kResumable, "echo 'ValueError: shapes differ' >&2; exit 3");
  EXPECT_EXIT_CODE(outcome, 3);
  EXPECT_EQ(Attempts(), 1);
  EXPECT_CONTAINS(outcome.err, "relight: user_error: ValueError: shapes differ");
}

TEST_F(Script, AnErrorThatMayPassIsRetriedOnlyAfterProgress) {
  const Words options = {"--checkpoints", "out/*.pt"};
  const std::string busy = Printing("CUDA error 46");
  EXPECT_EXIT_CODE(RunScript(options, busy), 78);
  EXPECT_EXIT_CODE(RunScript(options, Printing("HTTPError: 502 Server Error")), 1);
  EXPECT_EQ(Answers(), (std::vector{Failed::STOP, Failed::STOP}));
  EXPECT_EXIT_CODE(RunScript(options, OnlyAtFirst("mkdir out; echo 1 >out/1.pt; " + busy)), 0);
  EXPECT_EQ(Answers().back(), Failed::RESTART);
  EXPECT_EQ(LastFault().kind(), pb::ENVIRONMENT);
}

TEST_F(Script, ACppExceptionAtStartUpIsRunOnce) {
  EXPECT_EXIT_CODE(
      RunScript(kResumable, "ulimit -c 0; echo '  what():  no data' >&2; kill -ABRT $$"), 134);
  EXPECT_EQ(Attempts(), 1);
}

TEST_F(Script, ABadEnvironmentStopsAtOnce) {
  const Outcome outcome = RunScript(
      kResumable, Printing("CUDA error: no kernel image is available for execution on the device"));
  EXPECT_EXIT_CODE(outcome, 78);
  EXPECT_EQ(Attempts(), 1);
  EXPECT_CONTAINS(outcome.err, "relight: doctor: ");
}

TEST_F(Script, AHardwareFaultStopsTheRunIfTheGpuFailsItsCheck) {
  const Outcome outcome = RunScript(
      kResumable, OnlyAtFirst(Printing("CUDA error: uncorrectable ECC error encountered")),
      {{"CUDA_VISIBLE_DEVICES", "-1"}});
  EXPECT_EXIT_CODE(outcome, 69);
  EXPECT_EQ(LastFault().kind(), pb::HARDWARE);
}

TEST_F(Script, ADeviceAssertGetsOneDiagnosticRerun) {
  EXPECT_EXIT_CODE(RunScript(kResumable, Printing("CUDA error: device-side assert triggered")), 70);
  EXPECT_EQ(Answers(), (std::vector{Failed::DIAGNOSE, Failed::STOP}));
}

TEST_F(Script, OutOfMemoryIsRetriedOnce) {
  EXPECT_EXIT_CODE(RunScript(kResumable, Printing("CUDA error: out of memory")), 70);
  EXPECT_EQ(Answers(), (std::vector{Failed::RESTART, Failed::STOP}));
}

TEST_F(Script, SilenceIsAHangAndEndsTheWholeTreeFirst) {
  const Outcome outcome =
      RunScript({"--max-restarts", "1", "--hang-timeout", "1.5"},
                "[ -e pid ] && exec test ! -e /proc/$(cat pid); (setsid sleep 600 & echo $! >pid); "
                "sleep 600");
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_EQ(LastFault().kind(), pb::HANG);
}

TEST_F(Script, SilenceAfterAStickyErrorIsThatError) {
  EXPECT_EXIT_CODE(
      RunScript({"--hang-timeout", "1.5"}, "echo 'CUDA error: misaligned address'; sleep 600"), 70);
  EXPECT_EQ(LastFault().kind(), pb::CONTEXT_FAULT);
}

TEST_F(Script, OneThatCannotResumeIsOnlyExplained) {
  Child child(Relight({}, Shell(std::string("until [ -e go ]; do sleep 0.05; done; ") + kFault)),
              {}, folder_.path());
  ASSERT_TRUE(child.WaitForOutput("explained but not restarted"));
  WriteFile(folder_ / "go", "");
  const Outcome outcome = child.Wait();
  EXPECT_EXIT_CODE(outcome, 1);
  EXPECT_EQ(Attempts(), 1);
  EXPECT_EQ(LastFault().kind(), pb::CONTEXT_FAULT);
  EXPECT_CONTAINS(outcome.err, LastFault().error());
}

TEST_F(Script, AFaultWithoutProgressEndsWithACommandThatReproducesIt) {
  const Outcome outcome = RunScript({"--max-restarts", "100"}, kFault);
  EXPECT_EXIT_CODE(outcome, 70);
  EXPECT_EQ(Answers(), (std::vector{Failed::RESTART, Failed::RESTART_FROM_OLDER, Failed::DIAGNOSE,
                                    Failed::STOP}));
  const std::string lead = "relight: to reproduce it: ";
  ASSERT_NE(outcome.err.find(lead), std::string::npos) << outcome.err;
  const Outcome again = Execute(Shell("PATH=" + Built("bin") + ":$PATH; " +
                                      outcome.err.substr(outcome.err.find(lead) + lead.size())));
  EXPECT_EXIT_CODE(again, 70);
  EXPECT_EQ(LastFault().kind(), pb::CONTEXT_FAULT);
  EXPECT_CONTAINS(again.err, LastFault().error());
  EXPECT_EQ(Attempts(), 5);
}

// Writes the checkpoint after the one that it resumes from.
const std::string kNextCheckpoint =
    "n=$(($(cat ${2:-/dev/null}) + 1)); mkdir -p out; echo $n >out/$n.pt; echo wrote $n; ";

TEST_F(Script, NewCheckpointsAllowAnyNumberOfRestarts) {
  EXPECT_EXIT_CODE(RunScript(kResumable, kNextCheckpoint + "[ $n = 12 ] && exit 0; " + kFault), 0);
  EXPECT_EQ(Answers(), std::vector(11, Failed::RESTART));
  EXPECT_EQ(Last(pb::Event::kLaunched).launched().checkpoint_file(), "out/11.pt");
}

TEST_F(Script, MaxRestartsHoldsDespiteProgress) {
  EXPECT_EXIT_CODE(RunScript(With(kResumable, {"--max-restarts", "2"}), kNextCheckpoint + kFault),
                   70);
  EXPECT_EQ(Attempts(), 3);
}

TEST_F(Script, RedoingAnOldCheckpointIsNoProgress) {
  WriteFile(folder_ / "out/1.pt", "1");
  const Outcome outcome =
      RunScript(kResumable, "[ $2 = out/1.pt ] && echo 2 >out/2.pt; " + std::string(kFault));
  EXPECT_EXIT_CODE(outcome, 70);
  EXPECT_EQ(Attempts(), 4);
}

TEST_F(Script, OneThatStartsOverEveryTimeIsNotRestartedForEver) {
  const Outcome outcome = RunScript(
      {"--checkpoints", "*.pt"}, "for n in 1 2 3; do echo $$ >$n.pt; done; " + std::string(kFault));
  EXPECT_EXIT_CODE(outcome, 70);
  EXPECT_EQ(Attempts(), 4);
}

TEST_F(Script, PassesOverACheckpointThatWasCutShort) {
  WriteFile(folder_ / "out/1.pt", "whole");
  WriteFile(folder_ / "out/2.pt", "wh");
  EXPECT_EXIT_CODE(RunScript(kResumable, "grep -q whole $2"), 0);
  EXPECT_EQ(Last(pb::Event::kLaunched).launched().checkpoint_file(), "out/1.pt");
  EXPECT_EQ(ReadFile(folder_ / "out/2.pt"), "wh");
}

TEST_F(Script, OneThatOnlyRewritesItsFilesBacksOffAndGivesUp) {
  const Outcome outcome =
      RunScript({"--checkpoints", "*.pt"},
                "for n in 1 2; do echo $$ >epoch$n.pt; done; " + std::string(kFault));
  EXPECT_EXIT_CODE(outcome, 70);
  EXPECT_EQ(Attempts(), 9);
  EXPECT_GT(Events(pb::Event::kFailed).at(3).failed().delay_seconds(), 0);
}

// A second doubt in a row is the first to cost a wait. That doubts end a run is the policy's test.
TEST_F(Script, WhatItSavesAsItFailsIsDoubtfulProgress) {
  RunScript({"--checkpoints", "*.pt"}, "case $RELIGHT_ATTEMPT in 1) echo 1 >crash.pt; " +
                                           Printing("HTTPError: 502 Server Error") +
                                           ";; 2) echo 2 >$(date +%s).pt; " + kFault + ";; esac");
  const auto failures = Events(pb::Event::kFailed);
  ASSERT_EQ(failures.size(), 2U);
  EXPECT_GT(failures[1].failed().delay_seconds(), 0);
}

TEST_F(Script, AShapeErrorIsNotBlamedOnTheCheckpoint) {
  WriteFile(folder_ / "out/1.pt", "1");
  WriteFile(folder_ / "out/2.pt", "2");
  RunScript(kResumable,
            ": $2; " + Printing("RuntimeError: mat1 and mat2 shapes cannot be multiplied"));
  EXPECT_EQ(Attempts(), 1);
}

TEST_F(Script, PassesOverEveryNameOfATornFile) {
  WriteFile(folder_ / "out/c2.pt", "whole");
  std::filesystem::last_write_time(
      folder_ / "out/c2.pt", std::filesystem::file_time_type::clock::now() - std::chrono::hours(1));
  WriteFile(folder_ / "out/c3.pt", "wh");
  std::filesystem::create_symlink("c3.pt", folder_ / "out/last.pt");
  EXPECT_EXIT_CODE(RunScript(kResumable, "grep -q whole $2"), 0);
  EXPECT_EQ(Attempts(), 3);
}

TEST_F(Script, AFileSizeLimitIsAnErrorAndNotASignal) {
  WriteFile(folder_ / "big.pt", std::string(2 << 20, 'w'));
  const Outcome outcome =
      Execute(With(Shell(R"(ulimit -f 1000; exec "$@")"),
                   Relight({"--checkpoints", "big.pt", "--mirror", "m"}, {"true"})));
  EXPECT_EXIT_CODE(outcome, 74);
  EXPECT_NE(Last(pb::Event::kMirrored).mirrored().error(), "");
  EXPECT_LACKS(outcome.err, "SIGXFSZ");
}

TEST_F(Script, WhatWasThereBeforeFreshNeverComesBack) {
  const Words flags = With(kResumable, {"--mirror", folder_ / "m"});
  WriteFile(folder_ / "out/900.pt", "900");
  EXPECT_EXIT_CODE(RunScript(flags, "test $2"), 0);
  const Outcome fresh =
      RunScript(With(flags, {"--fresh"}),
                "echo \"<$2>\"; [ $RELIGHT_ATTEMPT = 3 ] && exit; [ $2 ] || echo 1 >out/1.pt; " +
                    std::string(kFault));
  EXPECT_EQ(fresh.out, "<>\n<out/1.pt>\n<out/1.pt>\n") << fresh.err;
  for (const char* lost : {"run", "out"}) std::filesystem::remove_all(folder_ / lost);
  EXPECT_EQ(RunScript(flags, "test $2 && ls out").out, "1.pt\n");
}

TEST_F(Script, ARepeatedFreshContinuesAfterAStopUnlessTheArgumentsChanged) {
  const Words flags = With(kResumable, {"--fresh"});
  const std::string script = kNextCheckpoint + "kill $$";
  EXPECT_EXIT_CODE(RunScript(flags, script), 75);
  EXPECT_EQ(RunScript(flags, script).out, "wrote 2\n");
  EXPECT_EQ(RunScript(flags, kNextCheckpoint).out, "wrote 1\n");
}

TEST_F(Script, ARepeatedFreshContinuesOnANewMachineUnlessTheArgumentsChanged) {
  const Words flags = With(kResumable, {"--fresh", "--mirror", "m"});
  const auto on_a_new_machine = [&](const std::string& script) {
    for (const char* local : {"run", "out"}) std::filesystem::remove_all(folder_ / local);
    return RunScript(flags, script).out;
  };
  EXPECT_EQ(on_a_new_machine(kNextCheckpoint + "kill $$"), "wrote 1\n");
  EXPECT_EQ(on_a_new_machine(kNextCheckpoint + "kill $$"), "wrote 2\n");
  EXPECT_EQ(on_a_new_machine(kNextCheckpoint), "wrote 1\n");
}

TEST_F(Script, ARepeatedFreshContinuesOnAMachineWithAnOlderRun) {
  const Words flags = With(kResumable, {"--mirror", "m"});
  EXPECT_EQ(RunScript(flags, kNextCheckpoint).out, "wrote 1\n");
  for (const std::string local : {"run", "out"})
    std::filesystem::rename(folder_ / local, folder_ / ("older-" + local));
  const auto requeued = [&] {
    return RunScript(With(flags, {"--fresh"}), kNextCheckpoint + "kill $$").out;
  };
  EXPECT_EQ(requeued(), "wrote 1\n");
  EXPECT_EQ(requeued(), "wrote 2\n");
  for (const std::string local : {"run", "out"}) {
    std::filesystem::remove_all(folder_ / local);
    std::filesystem::rename(folder_ / ("older-" + local), folder_ / local);
  }
  EXPECT_EQ(requeued(), "wrote 3\n");
}

TEST_F(Script, WithoutAGlobTheResumeArgumentsStartAtTheSecondAttempt) {
  EXPECT_EQ(RunScript({"--resume-args", "--go 'o n'"}, "echo \"$#$2\"; " + OnlyAtFirst(kFault)).out,
            "0\n2o n\n");
}

TEST_F(Script, FreshLeavesOldCheckpointsAloneAndUnused) {
  WriteFile(folder_ / "out/7.pt", "7");
  EXPECT_EQ(RunScript(With(kResumable, {"--fresh"}), kNextCheckpoint).out, "wrote 1\n");
  EXPECT_TRUE(Exists(folder_ / "out/7.pt"));
}

TEST_F(Script, ResumesFromTheMirrorOnANewMachineWithTheSameWandbRun) {
  const ScratchDir drive;
  const Words command = Relight(With(kResumable, {"--mirror", drive / "m"}),
                                Shell(kNextCheckpoint + "echo $WANDB_RUN_ID"));
  const Outcome first = Execute(command);
  ASSERT_EQ(first.out.substr(0, 8), "wrote 1\n") << first.err;
  const ScratchDir new_machine;
  const Outcome second = RunCommand(command, {}, new_machine.path());
  EXPECT_EQ(second.out, "wrote 2\n" + first.out.substr(8)) << second.err;
}

TEST_F(Script, SaysSoWhenThereIsNothingToMirror) {
  EXPECT_CONTAINS(RunScript({"--mirror", "m"}, "true").err, "--checkpoints");
}

TEST_F(Script, TheWandbRunIsStableUnlessFreshOrTheUsersOwn) {
  const std::string show = "echo $WANDB_RUN_ID $WANDB_RESUME";
  const std::string first = RunScript({}, show).out;
  EXPECT_CONTAINS(first, " allow\n");
  EXPECT_EQ(RunScript({"--max-restarts", "1"}, show + "; " + OnlyAtFirst(kFault)).out,
            first + first);
  EXPECT_NE(RunScript({"--fresh"}, show).out, first);
  EXPECT_EQ(RunScript({}, show, {{"WANDB_RUN_ID", "mine"}, {"WANDB_RESUME", "must"}}).out,
            "mine must\n");
}

TEST_F(Script, LightningIsSwitchedOnByItsVariableAndCountsAsTheLibrary) {
  const std::string show = "echo on=$RELIGHT_LIGHTNING";
  EXPECT_EQ(RunScript({}, show).out, "on=\n");
  EXPECT_EQ(RunScript({}, show, {{"RELIGHT_LIGHTNING", "yes"}}).out, "on=1\n");
  EXPECT_EQ(RunScript({}, show, {{"RELIGHT_LIGHTNING", "off"}}).out, "on=0\n");
  const Outcome restarted = RunScript({"--lightning"}, show + "; " + OnlyAtFirst(kFault));
  EXPECT_EXIT_CODE(restarted, 0);
  EXPECT_EQ(restarted.out, "on=1\non=1\n");
}

TEST_F(Script, ChangedArgumentsGetAWarning) {
  Execute(Relight({}, {"true", "--lr=1"}));
  EXPECT_EQ(Execute(Relight({}, {"true", "--lr=1"})).err, "");
  EXPECT_CONTAINS(Execute(Relight({}, {"true", "--lr=2"})).err, "before: true --lr=1");
}

TEST_F(Script, TheHookGetsEachEventAndCannotFailTheRun) {
  const Outcome outcome =
      RunScript({"--max-restarts", "1", "--on-event", "cat >>events; exit 9"}, OnlyAtFirst(kFault));
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_EQ(ReadFile(folder_ / "events"), ReadFile(folder_ / "run/journal.jsonl"));
  EXPECT_CONTAINS(ReadFile(folder_ / "events"), R"("kind":"context_fault")");
  EXPECT_CONTAINS(outcome.err, "the --on-event command exited with code 9");
}

TEST_F(Script, ASecondRunIsRefusedUntilTheFirstIsDead) {
  Child first(Relight({}, Shell("echo $$ >pid; echo ready; sleep 600")), {}, folder_.path());
  ASSERT_TRUE(first.WaitForOutput("ready"));
  const Outcome second = RunScript({"--fresh"}, "touch ran");
  EXPECT_EXIT_CODE(second, 64);
  EXPECT_CONTAINS(second.err, std::to_string(first.pid()));
  EXPECT_FALSE(Exists(folder_ / "ran"));
  EXPECT_EQ(Events(pb::Event::kStarted).size(), 1);

  first.Signal(SIGKILL);
  first.Wait();
  EXPECT_TRUE(Eventually([&] { return HasEnded("pid"); }));
  EXPECT_EXIT_CODE(RunScript({}, "true"), 0);
}

TEST_F(Script, WorksAsPidOne) {
  const Words unshare = {"unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"};
  if (Execute(With(unshare, {"true"})).exit_code != 0) GTEST_SKIP() << "no PID namespaces here";
  const Outcome outcome =
      Execute(With(unshare, Relight({"--max-restarts", "1"},
                                    Shell("[ $RELIGHT_ATTEMPT = 1 ] && { (sleep 600 &); " +
                                          std::string(kFault) + "; }; kill -TERM 1; sleep 600"))));
  EXPECT_EXIT_CODE(outcome, 75);
  EXPECT_EQ(Last(pb::Event::kStarted).started().pid(), 1);
  EXPECT_EQ(Attempts(), 2);
}

}  // namespace
}  // namespace relight::test
