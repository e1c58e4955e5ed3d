// The building blocks, driven from this process's own loop.
#include <fcntl.h>

#include <csignal>
#include <random>

#include "base/monotonic.h"
#include "proto/state.pb.h"
#include "recovery/loop/signals.h"
#include "recovery/process/capped_log.h"
#include "recovery/process/helper.h"
#include "recovery/process/hook_runner.h"
#include "recovery/process/output_relay.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

class Process : public ::testing::Test {
 protected:
  bool RunUntil(const std::function<bool()>& done) {
    // Ticks, for conditions that no event announces.
    const absl::Time limit = absl::Now() + absl::Minutes(2);
    while (!loop_.RunUntil(done, absl::Milliseconds(5))) {
      if (absl::Now() > limit) return false;
    }
    return true;
  }

  std::vector<std::string> Shell(const std::string& script) const {
    return {"sh", "-c", "cd \"$0\"; " + script, dir_.path()};
  }

  Launch Script(const std::string& script) const {
    Launch launch;
    launch.argv = Shell(script);
    return launch;
  }

  Exit RunToEnd(const Launch& launch) {
    const auto tree = Must(ProcessTree::Start(loop_, launch, {}));
    EXPECT_TRUE(RunUntil([&] { return tree->gone(); }));
    return tree->exit().value();
  }

  HelperResult RunHelper(const std::string& script, HelperJob job = {}) {
    job.argv = Shell(script);
    job.program.clear();
    std::optional<HelperResult> result;
    const auto helper =
        Must(Helper::Start(loop_, job, [&](HelperResult given) { result = std::move(given); }));
    EXPECT_TRUE(RunUntil([&] { return result.has_value(); }));
    return std::move(result).value();
  }

  // Waits for a script to write it to the file `pid`.
  pid_t WrittenPid() {
    EXPECT_TRUE(RunUntil([&] { return Exists(dir_ / "pid") && !ReadFile(dir_ / "pid").empty(); }));
    return std::stoi(ReadFile(dir_ / "pid"));
  }

  HookRunner Hooks(const std::string& script, absl::Duration limit = absl::Minutes(2)) {
    return {loop_, "cd '" + dir_.path() + "'; " + script,
            [this](const std::string& warning) { warnings_ += warning + "\n"; }, limit};
  }

  ScratchDir dir_;
  EventLoop loop_;
  std::unique_ptr<Signals> signals_ = Must(Signals::Create(loop_, [](Signal) {}));
  std::string warnings_;
};

TEST_F(Process, DeadlinesFireInOrderUnlessCancelled) {
  std::string fired;
  EventLoop::Watch cancelled;
  const auto late = loop_.After(absl::Milliseconds(3), [&] { fired += "late "; });
  const auto never = loop_.After(absl::InfiniteDuration(), [&] { fired += "never "; });
  const auto first = loop_.After(absl::ZeroDuration(), [&] { cancelled = {}; });
  cancelled = loop_.After(absl::ZeroDuration(), [&] { fired += "cancelled "; });
  const auto last = loop_.After(absl::Milliseconds(4), [&] { fired += "last"; });
  ASSERT_TRUE(RunUntil([&] { return !last.active(); }));
  EXPECT_EQ(fired, "late last");
  EXPECT_TRUE(never.active());
}

TEST_F(Process, ExitsAreReportedAsByTheShell) {
  EXPECT_EQ(RunToEnd(Script("exit 7")).Describe(), "exited with code 7");
  const Exit killed = RunToEnd(Script("kill -KILL $$"));
  EXPECT_EQ(killed.code, 137);
  EXPECT_EQ(killed.Describe(), "was killed by SIGKILL");

  Launch launch;
  launch.argv = {dir_ / "train"};
  const Exit missing = RunToEnd(launch);
  EXPECT_EQ(missing.code, 127);
  EXPECT_CONTAINS(missing.start_error, "train': No such file");
  WriteFile(dir_ / "train", "not executable");
  EXPECT_EQ(RunToEnd(launch).code, 126);
  EXPECT_FALSE(ProcessTree::Start(loop_, {}, {}).ok());
}

TEST_F(Process, TheEnvironmentIsChangedForTheCommandAlone) {
  setenv("PROCESS_TEST_REMOVED", "1", 1);
  Launch launch = Script("echo $PROCESS_TEST_ADDED ${PROCESS_TEST_REMOVED-unset} >seen");
  launch.environment = {{"PROCESS_TEST_ADDED", "a=b"}, {"PROCESS_TEST_REMOVED", std::nullopt}};
  RunToEnd(launch);
  EXPECT_EQ(ReadFile(dir_ / "seen"), "a=b unset\n");
  EXPECT_EQ(getenv("PROCESS_TEST_ADDED"), nullptr);
}

TEST_F(Process, ATreeIsGoneOnlyOnceItsOrphansAre) {
  Launch launch = Script("(setsid sleep 1000 & echo $! >pid)");
  launch.linger = absl::InfiniteDuration();
  const auto tree = Must(ProcessTree::Start(loop_, launch, {}));
  ASSERT_TRUE(RunUntil([&] { return tree->exit().has_value(); }));
  const pid_t orphan = WrittenPid();
  EXPECT_FALSE(tree->gone());
  EXPECT_EQ(kill(orphan, 0), 0);
  EXPECT_EQ(tree->Usage().processes, 1);
  tree->Kill();
  ASSERT_TRUE(RunUntil([&] { return tree->gone(); }));
  EXPECT_NE(kill(orphan, 0), 0);
}

TEST_F(Process, ATreeThatKeepsForkingIsEndedAndItsNeighbourIsNot) {
  const auto neighbour = Must(ProcessTree::Start(loop_, Script("exec sleep 1000"), {}));
  Pipe held = Must(Pipe::Plain());
  Launch launch =
      Script("for i in $(seq 300); do (setsid sleep 1000 &); echo $$ >>pid; done; wait");
  launch.descriptors[9] = held.theirs.get();
  const auto tree = Must(ProcessTree::Start(loop_, launch, {}));
  held.theirs.reset();
  WrittenPid();
  tree->Kill();
  ASSERT_TRUE(RunUntil([&] { return tree->gone(); }));
  char byte = 0;
  EXPECT_EQ(read(held.ours.get(), &byte, 1), 0) << "a process still holds the pipe";
  EXPECT_TRUE(RunUntil([&] { return neighbour->Usage().processes == 1; }));
  EXPECT_FALSE(neighbour->exit());
}

TEST_F(Process, DestroyingATreeKillsIt) {
  auto tree = Must(ProcessTree::Start(loop_, Script("setsid sleep 1000 & echo $! >pid; wait"), {}));
  const pid_t child = WrittenPid();
  ASSERT_EQ(kill(child, 0), 0);
  tree.reset();
  EXPECT_TRUE(RunUntil([&] { return kill(child, 0) != 0; }));
}

TEST_F(Process, UsageCountsTheWorkOfDescendants) {
  const auto tree = Must(ProcessTree::Start(loop_, Script("yes >/dev/null & wait"), {}));
  EXPECT_TRUE(RunUntil([&] {
    const TreeUsage usage = tree->Usage();
    return usage.processes == 2 && usage.cpu >= absl::Milliseconds(20);
  }));
}

TEST_F(Process, AStandbysOutputIsHeldBackUntilItIsReleased) {
  const UniqueFd shown(open((dir_ / "shown").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  Console console(loop_, shown.get(), shown.get());
  Launch launch = Script("cat; echo early");
  std::string tapped;
  const auto relay = Must(OutputRelay::Create(
      loop_, console, launch, [&](int, std::string_view bytes) { tapped += bytes; }, true));
  RunToEnd(launch);
  relay->Drain();
  EXPECT_EQ(tapped, "early\n");
  EXPECT_TRUE(console.flushed());
  EXPECT_EQ(ReadFile(dir_ / "shown"), "");
  relay->Release();
  ASSERT_TRUE(RunUntil([&] { return console.flushed(); }));
  EXPECT_EQ(ReadFile(dir_ / "shown"), "early\n");
}

TEST_F(Process, ALogThatOpensLateHasTheOutputFromItsStart) {
  FileThread files(loop_, absl::InfiniteDuration());
  CappedLog log(loop_, files);
  log.Append("early\n");
  log.OpenIn(dir_ / "logs");
  ASSERT_OK(files.Wait(absl::OkStatus));
  EXPECT_EQ(ReadFile(dir_ / "logs/attempt-0001.log"), "early\n");
}

TEST_F(Process, ABlockedReaderIsNoSilence) {
  Pipe unread = Must(Pipe::Plain());
  const int out = unread.theirs.release();  // The blocked write outlives this test.
  Console console(loop_, out, out);
  Launch launch = Script("exec yes");
  const auto relay = Must(OutputRelay::Create(loop_, console, launch, nullptr));
  const auto tree = Must(ProcessTree::Start(loop_, launch, {}));
  EXPECT_TRUE(RunUntil([&] {
    const int64_t before = MonotonicNanos();
    return !console.flushed() && relay->last_output_ns() >= before;
  }));
}

TEST_F(Process, ALogIsAlwaysTheStartAndTheEndOfTheOutput) {
  std::mt19937_64 random(Seed());
  FileThread files(loop_, absl::InfiniteDuration());
  CappedLog log(loop_, files);
  log.OpenIn(dir_.path());
  std::string all;
  for (int piece = 0; all.size() < 12 << 20; ++piece) {
    const std::string bytes(random() % (1 << (10 + random() % 12)), 'a' + piece % 26);
    all += bytes;
    log.Append(bytes);
    log.Flush();
    ASSERT_OK(files.Wait(absl::OkStatus));
    const std::string kept = ReadFile(dir_ / "attempt-0001.log");
    const size_t head = std::min(all.size(), CappedLog::kHeadBytes);
    const size_t tail = std::min(all.size(), CappedLog::kTailBytes);
    ASSERT_LE(kept.size(), CappedLog::kHeadBytes + 2 * CappedLog::kTailBytes);
    ASSERT_EQ(kept.compare(0, head, all, 0, head), 0);
    ASSERT_EQ(kept.compare(kept.size() - tail, tail, all, all.size() - tail), 0);
    ASSERT_TRUE(kept == all || kept.find("left out") != std::string::npos);
  }
}

TEST_F(Process, AHelperGetsItsInputAndGivesItsOutput) {
  HelperJob job;
  job.input = "question";
  const HelperResult result = RunHelper("cat; echo why >&2; exit 4", job);
  EXPECT_EQ(result.output, "question");
  EXPECT_EQ(result.errors, "why\n");
  EXPECT_EQ(result.status.message(), "exited with code 4");
}

TEST_F(Process, AHelperRepliesOrItsEndIsTheError) {
  pb::StateId request;
  request.set_step(1200);
  HelperJob job;
  job.request = &request;
  pb::StateId reply;
  EXPECT_OK(RunHelper("dd bs=64k count=1 <&3 >&3", job).Reply(reply));
  EXPECT_EQ(reply.step(), 1200);
  EXPECT_EQ(RunHelper("true", job).Reply(reply).message(), "exited without a reply");
  EXPECT_EQ(RunHelper("kill -KILL $$", job).Reply(reply).message(), "was killed by SIGKILL");
}

TEST_F(Process, AHelperIsEndedWithItsTreeAtTheTimeLimit) {
  HelperJob job;
  job.argv = Shell("setsid sleep 1000 & echo $! >pid; wait");
  job.program.clear();
  absl::Status status;
  const auto helper =
      Must(Helper::Start(loop_, job, [&](const HelperResult& result) { status = result.status; }));
  const pid_t child = WrittenPid();
  helper->SetTimeLimit(absl::Milliseconds(20));
  ASSERT_TRUE(RunUntil([&] { return !status.ok(); }));
  EXPECT_EQ(status, absl::DeadlineExceededError("did not finish within 20ms"));
  EXPECT_NE(kill(child, 0), 0);
}

TEST_F(Process, OnlyAShieldedHelperSurvivesStopSignals) {
  const std::string script = "for s in TERM USR1 USR2 HUP INT; do kill -$s $$; done";
  EXPECT_OK(RunHelper(script).status);
  HelperJob job;
  job.shielded = false;
  EXPECT_EQ(RunHelper(script, job).exit.signal, SIGTERM);
}

TEST_F(Process, HooksRunOneAtATimeAndInOrder) {
  HookRunner hooks = Hooks("mkdir busy && cat >>events && rmdir busy");
  for (const char* event : {"{\"n\":1}", "{\"n\":2}", "{\"n\":3}"}) hooks.Post(event);
  hooks.Finish(absl::Minutes(2));
  EXPECT_EQ(ReadFile(dir_ / "events"), "{\"n\":1}\n{\"n\":2}\n{\"n\":3}\n");
  EXPECT_EQ(warnings_, "");
}

TEST_F(Process, AHookThatFailsOrHangsCostsAWarning) {
  HookRunner failing = Hooks("echo no route >&2; exit 6");
  failing.Post(std::string(1 << 20, 'x'));  // It never reads this.
  failing.Finish(absl::Minutes(2));
  HookRunner hanging = Hooks("sleep 1000", absl::Milliseconds(20));
  hanging.Post("{}");
  hanging.Finish(absl::Minutes(2));
  EXPECT_EQ(warnings_,
            "the --on-event command exited with code 6: no route\n"
            "the --on-event command did not finish within 20ms\n");
}

TEST_F(Process, ASlowHookLosesEventsAndIsGivenUpOn) {
  HookRunner hooks = Hooks("sleep 1000");
  for (int i = 0; i < 200; ++i) hooks.Post("{}");
  hooks.Finish(absl::Milliseconds(10));
  EXPECT_TRUE(hooks.idle());
  EXPECT_EQ(warnings_,
            "the --on-event command cannot keep up; dropping the oldest events\n"
            "gave up waiting for the --on-event command, with 65 events to go\n");
}

}  // namespace
}  // namespace relight::test
