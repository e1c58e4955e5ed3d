// Where a token in a command or a hook may end up.
#include <sys/stat.h>

#include <filesystem>
#include <set>

#include "tests/support/training.h"

namespace relight::test {
namespace {

namespace fs = std::filesystem;

class Secrets : public SupervisorTest {
 protected:
  ~Secrets() override { umask(umask_); }

  // The files that hold `text`, each with "+" if others can read it.
  std::set<std::string> FilesWith(const std::string& text) const {
    std::set<std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(folder_.path())) {
      if (!entry.is_regular_file() || ReadFile(entry.path()).find(text) == std::string::npos)
        continue;
      const fs::perms others = fs::perms::group_all | fs::perms::others_all;
      const bool shared = (entry.status().permissions() & others) != fs::perms::none;
      files.insert(entry.path().lexically_relative(folder_.path()).string() + (shared ? "+" : ""));
    }
    return files;
  }

 private:
  const mode_t umask_ = umask(0);
};

TEST_F(Secrets, WhatAFailingScriptEchoesIsInNoSharedFileOrMessageOfRelights) {
  const Outcome outcome =
      Execute(Relight({"--max-restarts", "0", "--on-event", ": https://example.invalid/SECRETHOOK"},
                      {"sh", "-c", R"(echo "CUDA error: misaligned address with ${1#*=}"; exit 1)",
                       "sh", "--token=hf_SECRETKEY"}));
  EXPECT_EXIT_CODE(outcome, 70);
  EXPECT_LACKS(outcome.err, "--token");
  EXPECT_EXIT_CODE(Execute({Built("bin/relight"), "report", "run"}), 0);
  EXPECT_CONTAINS(ReadFile(folder_ / "run/report.html"), "***");
  EXPECT_EQ(FilesWith("SECRET"), (std::set<std::string>{"run/journal.jsonl", "run/reproduce.sh",
                                                        "run/logs/attempt-0001.log"}));
}

TEST_F(Secrets, TheRecordsOfAnEarlierReleaseBecomePrivateAndItsTokensStayOutOfTheReport) {
  WriteFile(
      folder_ / "run/journal.jsonl",
      R"({"started":{"command":["train","--key","a-SECRET-b-cd","--pin","4711"]}})"
      "\n"
      R"({"attempt":1,"launched":{}})"
      "\n"
      R"({"attempt":1,"failed":{"fault":{"kind":"crash","error":"pin 4711, key a-SECRET-b"}}})"
      "\n");
  WriteFile(folder_ / "run/logs/attempt-0001.log", "SECRET");
  WriteFile(folder_ / "run/set-aside/1/journal.jsonl", "SECRET");
  EXPECT_EXIT_CODE(RunScript({}, "true"), 0);
  EXPECT_EXIT_CODE(Execute({Built("bin/relight"), "report", "run"}), 0);
  EXPECT_CONTAINS(ReadFile(folder_ / "run/report.html"), "pin ***, key ***");
  EXPECT_EQ(FilesWith("SECRET"),
            (std::set<std::string>{"run/journal.jsonl", "run/logs/attempt-0001.log",
                                   "run/set-aside/1/journal.jsonl"}));
}

}  // namespace
}  // namespace relight::test
