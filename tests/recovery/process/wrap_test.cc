// The building blocks in a process of their own, seen as a user sees a supervisor.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdlib>
#include <random>
#include <sstream>

#include "base/unique_fd.h"
#include "recovery/process/capped_log.h"
#include "tests/support/child.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

using Words = std::vector<std::string>;

// Leaves three processes behind and lists them with itself in `pids`: a plain child, an orphan, and
// an orphan in a session of its own that ignores polite signals.
constexpr char kScatter[] = R"sh(
  sleep 1000 & echo $! >pids
  (sleep 1000 & echo $! >>pids)
  (trap '' TERM HUP INT; setsid sleep 1000 & echo $! >>pids)
  echo $$ >>pids
)sh";

bool Alive(pid_t pid) { return kill(pid, 0) == 0; }

class Wrap : public ::testing::Test {
 protected:
  // Runs `script` under the wrapper, which `shell` starts as "$@".
  Child Start(const std::string& script, const std::string& shell = R"(exec "$@")") const {
    return Child(
        {"sh", "-c", shell, "sh", Built("tests/recovery/process/wrap"), "sh", "-c", script},
        {{"WRAP_LOGS", dir_ / "logs"}}, dir_.path());
  }

  std::vector<pid_t> Pids(const std::string& file = "pids") const {
    std::istringstream text(ReadFile(dir_ / file));
    std::vector<pid_t> pids;
    for (pid_t pid = 0; text >> pid;) pids.push_back(pid);
    return pids;
  }

  int CountAlive() const {
    int alive = 0;
    for (const pid_t pid : Pids()) alive += Alive(pid) ? 1 : 0;
    return alive;
  }

  std::string WriteNoise(size_t size) const {
    std::mt19937_64 random(Seed());
    std::string bytes(size, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    WriteFile(dir_ / "noise", bytes);
    return bytes;
  }

  ScratchDir dir_;
};

TEST_F(Wrap, OutputPassesUnchangedWithTheStreamsApart) {
  const std::string noise = WriteNoise(3 << 20);
  const Outcome outcome = Start(R"(printf 'a\r\0b' >&2; cat noise; printf c >&2)").Wait();
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_TRUE(outcome.out == noise);
  EXPECT_EQ(outcome.err, std::string("a\r\0bc", 5));
}

TEST_F(Wrap, AnUnfinishedLineShowsAtOnceAndReachesTheLog) {
  Child child = Start("printf 'epoch 1: 40%%'; exec sleep 1000");
  ASSERT_TRUE(child.WaitForOutput("epoch 1: 40%"));
  EXPECT_TRUE(
      Eventually([&] { return ReadFile(dir_ / "logs/attempt-0001.log") == "epoch 1: 40%"; }));
  EXPECT_FALSE(child.Ended());
}

TEST_F(Wrap, StreamsThatLeadToOnePlaceKeepTheirOrder) {
  const std::string script = "for i in $(seq 500); do echo out $i; echo err $i >&2; done";
  EXPECT_EQ(Start(script, R"(exec "$@" 2>&1)").Wait().out,
            RunCommand({"sh", "-c", "exec 2>&1; " + script}).out);
}

TEST_F(Wrap, InputAndExtraDescriptorsReachTheCommand) {
  EXPECT_EQ(Start("cat; echo more >&7", R"(echo typed | "$@" 7>extra)").Wait().out, "typed\n");
  EXPECT_EQ(ReadFile(dir_ / "extra"), "more\n");
}

TEST_F(Wrap, OwnWordsStartOnAFreshLine) {
  EXPECT_EQ(Start("printf '40%%' >&2; exit 3").Wait().err,
            "40%\nrelight: the command exited with code 3\n");
}

TEST_F(Wrap, TheLogKeepsTheStartAndTheEndOfAFlood) {
  ASSERT_EQ(Start("echo first; yes | head -c 30000000; echo last", R"(exec "$@" >/dev/null)")
                .Wait()
                .exit_code,
            0);
  const std::string log = ReadFile(dir_ / "logs/attempt-0001.log");
  EXPECT_LE(log.size(), CappedLog::kHeadBytes + 2 * CappedLog::kTailBytes);
  EXPECT_EQ(log.substr(0, 8), "first\ny\n");
  EXPECT_EQ(log.substr(log.size() - 7), "y\nlast\n");
  EXPECT_NE(log.find("of output left out here"), std::string::npos);
}

TEST_F(Wrap, ALogThatCannotBeWrittenCostsNoOutput) {
  WriteFile(dir_ / "logs", "a file where the folder should be");
  const Outcome outcome = Start("echo hello").Wait();
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_EQ(outcome.out, "hello\n");
}

TEST_F(Wrap, TheCommandOutlivesAReaderThatLeaves) {
  const Outcome outcome =
      Start("seq 1000000 && echo finished >&2", R"({ "$@"; echo code $? >&2; } | head -1)").Wait();
  EXPECT_EQ(outcome.out, "1\n");
  EXPECT_EQ(outcome.err, "finished\ncode 0\n");
}

TEST_F(Wrap, ClosedAndFullStandardDescriptorsDoNoHarm) {
  for (const std::string redirection : {">&-", "2>&-", "<&- >&- 2>&-", ">/dev/full"}) {
    SCOPED_TRACE(redirection);
    const Outcome outcome =
        Start("cat && echo out && echo err >&2 && exit 5", R"(exec "$@" )" + redirection).Wait();
    EXPECT_EQ(outcome.exit_code, 5);
    EXPECT_CONTAINS(ReadFile(dir_ / "logs/attempt-0001.log"), "out\n");
    EXPECT_LACKS(outcome.err, "out\n");
    EXPECT_LACKS(outcome.out, "err\n");
  }
}

TEST_F(Wrap, AStalledReaderHoldsUpTheCommandButNotSignalsAndLosesNothing) {
  const std::string noise = WriteNoise(12 << 20);
  ASSERT_EQ(mkfifo((dir_ / "fifo").c_str(), 0600), 0);
  const UniqueFd reader(open((dir_ / "fifo").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  Child child = Start("trap '' USR1; cat noise; : >finished", R"(exec "$@" >fifo)");
  ASSERT_TRUE(Eventually([&] {
    return Exists(dir_ / "logs/attempt-0001.log") &&
           ReadFile(dir_ / "logs/attempt-0001.log").size() >= 256 << 10;
  }));
  child.Signal(SIGUSR1);
  EXPECT_TRUE(child.WaitForOutput("SIGUSR1 sent"));
  EXPECT_FALSE(Exists(dir_ / "finished"));
  EXPECT_TRUE(ReadFile(dir_ / "fifo") == noise);
  EXPECT_EQ(child.Wait().exit_code, 0);
}

TEST_F(Wrap, NoDescendantOutlivesTheCommand) {
  EXPECT_EQ(Start(kScatter).Wait().exit_code, 0);
  EXPECT_EQ(Pids().size(), 4);
  EXPECT_EQ(CountAlive(), 0);
}

TEST_F(Wrap, NoDescendantOutlivesAKilledSupervisor) {
  for (const bool whole_group : {false, true}) {
    Child child = Start(std::string(kScatter) + "echo ready; wait");
    ASSERT_TRUE(child.WaitForOutput("ready"));
    ASSERT_EQ(CountAlive(), 4);
    whole_group ? child.SignalGroup(SIGKILL) : child.Signal(SIGKILL);
    EXPECT_EQ(child.Wait().exit_code, 128 + SIGKILL);
    EXPECT_TRUE(Eventually([&] { return CountAlive() == 0; }));
  }
}

TEST_F(Wrap, NoDescendantOutlivesAKilledKeeperButABystanderDoes) {
  Child child = Start(std::string(kScatter) + "echo $PPID >keeper; echo ready; wait",
                      R"(sleep 1000 & echo $! >bystander; exec "$@")");
  ASSERT_TRUE(child.WaitForOutput("ready"));
  ASSERT_EQ(CountAlive(), 4);
  kill(Pids("keeper").at(0), SIGKILL);
  EXPECT_EQ(child.Wait().exit_code, 128 + SIGKILL);
  EXPECT_EQ(CountAlive(), 0);
  EXPECT_TRUE(Alive(Pids("bystander").at(0)));
}

TEST_F(Wrap, EachStopSignalIsHeard) {
  for (const int number : {SIGTERM, SIGUSR1, SIGUSR2, SIGHUP, SIGINT}) {
    Child child = Start("echo ready; exec sleep 1000");
    ASSERT_TRUE(child.WaitForOutput("ready"));
    child.Signal(number);
    const Outcome outcome = child.Wait();
    EXPECT_EQ(outcome.exit_code, 128 + number);
    EXPECT_CONTAINS(outcome.err, "the command was killed by SIG");
  }
}

TEST_F(Wrap, AnIgnoredHangUpStaysIgnored) {
  Child child = Start("echo ready; exec sleep 1000", R"(exec nohup "$@")");
  ASSERT_TRUE(child.WaitForOutput("ready"));
  child.SignalGroup(SIGHUP);
  child.Signal(SIGTERM);  // Lower numbers are delivered first.
  const Outcome outcome = child.Wait();
  EXPECT_EQ(outcome.exit_code, 128 + SIGTERM);
  EXPECT_LACKS(outcome.err, "SIGHUP");
}

TEST_F(Wrap, TheCommandStartsWithTheUsersSignalsAndDescriptors) {
  const Words show = {"grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"};
  for (Words command : {show, Words{"ls", "/proc/self/fd"}}) {
    const std::string alone = RunCommand(command).out;
    command.insert(command.begin(), Built("tests/recovery/process/wrap"));
    EXPECT_EQ(RunCommand(command).out, alone);
  }
}

// The parameter says whether /proc is the namespace's own.
class AsPid1 : public Wrap, public ::testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    if (RunCommand({"sh", "-c", unshare_ + " true"}).exit_code != 0) {
      GTEST_SKIP() << "this machine allows no PID namespace";
    }
  }
  Child StartAsPid1(const std::string& script) const {
    return Start(script, "exec " + unshare_ + R"( sh -c 'echo pid $$; exec "$@"' sh "$@")");
  }

  const std::string unshare_ = GetParam() ? "unshare -Urpf --mount-proc" : "unshare -Urpf";
};

TEST_P(AsPid1, EndsTheTreeAndPassesTheExitCodeOn) {
  const Outcome outcome = StartAsPid1(std::string(kScatter) + "exit 3").Wait();
  EXPECT_EQ(outcome.out, "pid 1\n");
  EXPECT_EQ(outcome.exit_code, 3);
}

TEST_P(AsPid1, HearsSigterm) {
  // Only in a new namespace has the keeper so low a number.
  const Outcome outcome = StartAsPid1("[ $PPID -lt 10 ] && kill -TERM 1 && exec sleep 1000").Wait();
  EXPECT_CONTAINS(outcome.err, "SIGTERM sent");
  EXPECT_EQ(outcome.exit_code, 128 + SIGTERM);
}

TEST_P(AsPid1, EndsTheTreeOfAKilledKeeper) {
  const Outcome outcome = StartAsPid1(std::string(kScatter) + "kill -KILL $PPID; wait").Wait();
  EXPECT_CONTAINS(outcome.err, "the command was killed by SIGKILL");
}

INSTANTIATE_TEST_SUITE_P(OwnProc, AsPid1, ::testing::Bool());

class OnTerminal : public Wrap {
 protected:
  void SetUp() override {
    if (unlockpt(master_.get()) != 0) GTEST_SKIP() << "this machine has no pseudo-terminals";
    Resize(24, 80);
  }

  // As its controlling terminal.
  Child StartOnIt(const std::string& script, const std::string& redirection = "") const {
    return Start(script, std::string(R"(exec "$@" <>)") + ptsname(master_.get()) + " >&0 2>&0 " +
                             redirection);
  }

  void Resize(uint16_t rows, uint16_t columns) const {
    const winsize size{rows, columns, 0, 0};
    ASSERT_EQ(ioctl(master_.get(), TIOCSWINSZ, &size), 0);
  }

  void Type(std::string_view keys) const {
    ASSERT_EQ(write(master_.get(), keys.data(), keys.size()), keys.size());
  }

  ::testing::AssertionResult Shows(std::string_view text) {
    Eventually([&] {
      char buffer[4096];
      const ssize_t size = read(master_.get(), buffer, sizeof buffer);
      if (size > 0) screen_.append(buffer, size);
      return screen_.find(text) != std::string::npos;
    });
    return Contains(screen_, text);
  }

  const UniqueFd master_{posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK)};
  std::string screen_;
};

TEST_F(OnTerminal, ProgressBarsAndColoursArriveAsWithoutTheWrapper) {
  const Child child =
      StartOnIt(R"([ -t 0 -a -t 1 -a -t 2 ] && printf '\r10%%\r\033[32m99%%\033[0m\nend')");
  ASSERT_TRUE(Shows("end"));
  EXPECT_EQ(screen_, "\r10%\r\033[32m99%\033[0m\r\nend");
}

TEST_F(OnTerminal, ARedirectedStreamIsNoTerminal) {
  Child child = StartOnIt("[ ! -t 1 -a -t 2 ] && echo out && echo err >&2", ">file");
  EXPECT_EQ(child.Wait().exit_code, 0);
  EXPECT_TRUE(Shows("err\r\n"));
  EXPECT_EQ(ReadFile(dir_ / "file"), "out\n");
}

TEST_F(OnTerminal, APromptIsShownAndAnswered) {
  const Child child = StartOnIt("printf 'name? '; read a; read b </dev/tty; echo got $a $b");
  ASSERT_TRUE(Shows("name? "));
  Type("one\ntwo\n");
  ASSERT_TRUE(Shows("got one two\r\n"));
  EXPECT_EQ(screen_, "name? one\r\ntwo\r\ngot one two\r\n");
}

TEST_F(OnTerminal, CtrlCReachesTheCommandDirectly) {
  Child child = StartOnIt(std::string(kScatter) + "echo ready; exec sleep 1000");
  ASSERT_TRUE(Shows("ready"));
  Type("\003");
  EXPECT_TRUE(Shows("SIGINT from the terminal"));
  EXPECT_EQ(child.Wait().exit_code, 128 + SIGINT);
  EXPECT_EQ(CountAlive(), 0);
}

TEST_F(OnTerminal, TheWindowSizeFollows) {
  const Child child =
      StartOnIt("trap 'stty size <&1' WINCH; stty size <&1; while :; do sleep 0.05; done");
  ASSERT_TRUE(Shows("24 80"));
  Resize(50, 132);
  EXPECT_TRUE(Shows("50 132"));
}

}  // namespace
}  // namespace relight::test
