#include "tests/recovery/classify/helpers.h"
#include "tests/support/child.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

class Explain : public ::testing::Test {
 protected:
  Outcome Shell(const std::string& command) {
    return RunCommand({"/bin/sh", "-c", command}, {{"relight", Built("bin/relight")}}, dir_.path());
  }

  ScratchDir dir_;
};

TEST_F(Explain, ReadsAFileStandardInputOrGzip) {
  WriteFile(dir_ / "log", "step 1\nKeyError: \"mask\"\n");
  for (const char* command : {"$relight explain --json log", "$relight explain --json - <log",
                              "gzip <log | $relight explain - --json"}) {
    const Outcome outcome = Shell(command);
    EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
    EXPECT_EQ(outcome.out,
              absl::StrCat(R"({"kind":"user_error","evidence":"KeyError: \"mask\"","advice":")",
                           AdviceFor(pb::USER_ERROR), "\"}\n"));
  }
  EXPECT_CONTAINS(Shell("$relight explain log").out, "evidence: KeyError: \"mask\"\n");
}

TEST_F(Explain, SaysThatAnEmptyLogShowsNoFailure) {
  EXPECT_CONTAINS(Shell("$relight explain -").out, "no failure");
  EXPECT_CONTAINS(Shell("$relight explain --json -").out, R"("kind":"none")");
}

TEST_F(Explain, ReadsTheLogOfASupervisedRun) {
  const auto explained = [&](const std::string& script) {
    return Shell("rm -rf run; $relight run --dir run --max-restarts 1 -- sh -c '" + script +
                 "' 2>&1 | $relight explain -")
        .out;
  };
  const std::string recovered = explained("test -e once || { touch once; kill -KILL $$; }");
  EXPECT_CONTAINS(recovered, "kind:     none");
  EXPECT_CONTAINS(recovered, "SIGKILL");
  EXPECT_CONTAINS(explained("kill -KILL $$"), "kind:     killed");
  EXPECT_CONTAINS(explained("exit 3"), "kind:     user_error");
}

TEST_F(Explain, ReadsALogWithAHoleInIt) {
  WriteFile(dir_ / "log", std::string(100'000, '\0') + "step 9\nKilled\n");
  EXPECT_CONTAINS(Shell("$relight explain log").out, "kind:     killed");
}

TEST_F(Explain, NamesWhatItCannotRead) {
  WriteFile(dir_ / "logs.zip", "PK\x03\x04");
  WriteFile(dir_ / "zeros", std::string(4096, '\0'));
  std::string bytes;
  for (int i = 0; i < 4096; ++i) bytes += static_cast<char>(i * 37);
  WriteFile(dir_ / "weights", bytes);
  for (const auto& [file, reason] : {std::pair("missing", "No such file"),
                                     {".", "folder"},
                                     {"logs.zip", "archive"},
                                     {"zeros", "not text"},
                                     {"weights", "not text"},
                                     {"/bin/sh", "not text"}}) {
    const Outcome outcome = Shell(absl::StrCat("$relight explain ", file));
    EXPECT_EQ(outcome.exit_code, 64);
    EXPECT_EQ(outcome.out, "");
    EXPECT_CONTAINS(outcome.err, file);
    EXPECT_CONTAINS(outcome.err, reason);
  }
}

}  // namespace
}  // namespace relight::test
