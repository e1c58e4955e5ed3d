#include <csignal>
#include <filesystem>
#include <random>

#include "absl/strings/str_replace.h"
#include "nlohmann/json.hpp"
#include "tests/support/child.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

// As release 0.1 writes it, less the fields that are zero.
constexpr char kJournal[] =
    R"({"unix_ms":1000,"started":{"pid":7,"host":"vm","command":["./train"],"options":{"mirror":"/drive"}}}
{"unix_ms":1001,"attempt":1,"launched":{}}
{"unix_ms":1002,"attempt":1,"restored":{}}
{"unix_ms":1003,"attempt":1,"saved":{"id":{"step":100}}}
{"unix_ms":1004,"attempt":1,"mirrored":{"step":100}}
{"unix_ms":1005,"attempt":1,"failed":{"fault":{"kind":"context_fault","step":120,"error":"illegal \u001b[2J"},"answer":"restart"}}
{"unix_ms":1006,"attempt":2,"launched":{}}
{"unix_ms":1007,"attempt":2,"restored":{"tier":"device","id":{"step":119},"recovery_ms":512.5}}
{"unix_ms":1008,"attempt":2,"saved":{"id":{"step":300}}}
{"unix_ms":1009,"attempt":2,"mirrored":{"error":"/drive is not mounted"}}
{"unix_ms":1010,"attempt":2,"progress":{"step":340,"total_steps":1000}}
)";
constexpr char kEnd[] =
    R"({"unix_ms":1011,"attempt":2,"ended":{"state":"stopped","exit_code":75,"step":350}})"
    "\n";

class Status : public ::testing::Test {
 protected:
  Child Relight(Words words) const {
    words.insert(words.begin(), Built("bin/relight"));
    return Child(words, {}, home_.path());
  }

  Child Train(Words flags, const std::string& flaw = "none") const {
    flags.insert(flags.begin(), {"run", "--dir", "run", "--snapshot-every", "1"});
    flags.insert(flags.end(), {"--", Built("tests/recovery/check/trainer"), flaw, "20"});
    return Relight(flags);
  }

  Json Read(const std::string& dir = "run") const {
    const Outcome outcome = Relight({"status", "--json", dir}).Wait();
    EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
    return Json::parse(outcome.out);
  }

  std::string Text() const { return Relight({"status", "run"}).Wait().out; }

  Json ReadWith(const std::string& journal) const {
    WriteFile(home_ / "run/journal.jsonl", journal);
    return Read();
  }

  ScratchDir home_;
};

// Whether `actual` has each field of the JSON object `expected`.
::testing::AssertionResult Has(const Json& actual, std::string_view expected) {
  const Json fields = Json::parse(expected);
  for (const auto& [name, value] : fields.items()) {
    if (actual.contains(name) && actual[name] == value) continue;
    return ::testing::AssertionFailure() << name << " is not " << value << " in " << actual.dump(2);
  }
  return ::testing::AssertionSuccess();
}

TEST_F(Status, AFinishedRunShowsItsFaultsAndHowEachWasResumed) {
  ASSERT_EQ(Train({"--inject", "illegal_address@5,kill@12"}).Wait().exit_code, 0);
  const Json status = Read();
  EXPECT_TRUE(Has(status, R"({"state":"finished","step":20,"restarts":2,"checkpoints":[20],
                              "exit_code":0,"mirror":null,"pid":null,"warnings":[]})"));
  ASSERT_EQ(status["faults"].size(), 2);
  EXPECT_TRUE(Has(status["faults"][0], R"({"step":5,"injected":true})"));
  EXPECT_TRUE(
      Has(status["faults"][1], R"({"kind":"killed","step":12,"resumed_step":12,"tier":"host"})"));
  EXPECT_GT(status["faults"][1]["recovery_ms"].get<double>(), 0);
  EXPECT_CONTAINS(Text(), "killed (injected) at step 12");
}

TEST_F(Status, AStoppedRunThatIsContinuedHasNotRestarted) {
  ASSERT_EQ(Train({"--stop-at-step", "8", "--mirror", "drive"}).Wait().exit_code, 75);
  const Json stopped = Read();
  EXPECT_TRUE(Has(stopped, R"({"state":"stopped","step":8,"checkpoints":[8],"exit_code":75})"));
  EXPECT_TRUE(Has(stopped["mirror"], R"({"step":8,"lag_steps":0,"error":null})"));
  ASSERT_EQ(Train({}).Wait().exit_code, 0);
  EXPECT_TRUE(Has(Read(), R"({"state":"finished","step":20,"checkpoints":[8,20],"restarts":0,
                              "faults":[],"mirror":null})"));
  EXPECT_TRUE(Has(Read("drive"), R"({"state":"unknown","step":8,"checkpoints":[8]})"));
}

TEST_F(Status, AFailedRunIsNotOneThatGaveUp) {
  ASSERT_EQ(Train({}, "fails").Wait().exit_code, 3);
  const Json failed = Read();
  EXPECT_TRUE(Has(failed, R"({"state":"failed","exit_code":3,"restarts":0,"step":5})"));
  EXPECT_TRUE(Has(failed["faults"].at(0), R"({"kind":"user_error","resumed_step":null,
                                              "tier":null,"recovery_ms":null})"));
  ASSERT_EQ(Train({"--inject", "kill@9!", "--max-restarts", "1"}).Wait().exit_code, 70);
  const Json gave_up = Read();
  EXPECT_TRUE(Has(gave_up, R"({"state":"gave_up","exit_code":70,"restarts":1})"));
  EXPECT_TRUE(Has(gave_up["faults"].at(0), R"({"resumed_step":null})"));
}

TEST_F(Status, OnlyTheLockTellsRunningFromKilled) {
  Child run = Train({"--checkpoint-every", "4"}, "waits");
  ASSERT_TRUE(Eventually([&] { return Exists(home_ / "waiting") || run.Ended(); }));
  ASSERT_TRUE(Eventually([&] { return !Read()["checkpoints"].empty(); }));
  const Json running = Read();
  EXPECT_TRUE(Has(running, R"({"state":"running","exit_code":null,"checkpoints":[4]})"));
  EXPECT_EQ(running["pid"], run.pid());
  EXPECT_GE(running["step"], 4);

  RunCommand({"cp", "-a", "run", "copy"}, {}, home_.path());
  const Json copy = Read("copy");
  EXPECT_TRUE(Has(copy, R"({"state":"killed","checkpoints":[4]})"));
  EXPECT_CONTAINS(copy["warnings"].dump(), "copied or moved");

  run.Signal(SIGKILL);
  run.Wait();
  EXPECT_TRUE(Eventually([&] { return Read()["state"] == "killed"; }));
  EXPECT_TRUE(Has(Read(), R"({"checkpoints":[4],"pid":null,"warnings":[]})"));
}

TEST_F(Status, TheDiskDecidesWhichCheckpointsExist) {
  ASSERT_EQ(Train({"--stop-at-step", "8"}).Wait().exit_code, 75);
  ASSERT_EQ(Train({}).Wait().exit_code, 0);
  std::filesystem::resize_file(home_ / "run/checkpoints/step-000000008/rank-0.safetensors", 100);
  std::filesystem::remove(home_ / "run/journal.jsonl");
  const Json status = Read();
  EXPECT_TRUE(Has(status, R"({"state":"finished","step":20,"checkpoints":[20]})"));
  EXPECT_CONTAINS(status["warnings"].dump(), "step-000000008");
}

TEST_F(Status, AScriptHasNoStepsButItsRestartsAndFiles) {
  ASSERT_EQ(Relight({"run", "--dir", "run", "--checkpoints", "*.pt", "--resume-args", "{latest}",
                     "--", "sh", "-c", "[ $# = 1 ] || { echo 1 >a.pt; kill -KILL $$; }", "sh"})
                .Wait()
                .exit_code,
            0);
  const Json status = Read();
  EXPECT_TRUE(Has(status, R"({"state":"finished","step":null,"restarts":1,"checkpoints":[]})"));
  EXPECT_TRUE(Has(status["faults"].at(0), R"({"kind":"killed","step":null,"resumed_step":null})"));
  EXPECT_CONTAINS(status["faults"][0]["resumed_file"].dump(), "a.pt");
}

TEST_F(Status, TheMirrorsLagAndLastErrorAreShown) {
  const Json status = ReadWith(kJournal);
  EXPECT_TRUE(Has(status, R"({"state":"killed","step":340,"total_steps":1000,"restarts":1})"));
  EXPECT_TRUE(Has(status["mirror"], R"({"path":"/drive","step":100,"lag_steps":200,
                                        "synced_unix_ms":1004,"error":"/drive is not mounted"})"));
  const std::string text = Text();
  EXPECT_CONTAINS(text, "holds step 100, 200 steps behind");
  EXPECT_CONTAINS(text, "resumed at step 119 from device in 512 ms");
  EXPECT_LACKS(text, "\033");
}

TEST_F(Status, AJournalThatWentThroughWindowsReadsTheSame) {
  const std::string journal = std::string(kJournal) + kEnd;
  const Json expected = ReadWith(journal);
  EXPECT_TRUE(Has(expected, R"({"state":"stopped","step":350,"warnings":[]})"));
  EXPECT_EQ(ReadWith(absl::StrReplaceAll(journal, {{"\n", "\r\n\r\n"}})), expected);
  EXPECT_EQ(ReadWith(journal.substr(0, journal.size() - 1)), expected);
}

TEST_F(Status, DamagedLinesArePassedOverWithAWarning) {
  const Json torn = ReadWith(kJournal + std::string(kEnd, 40));
  EXPECT_TRUE(Has(torn, R"({"state":"killed","step":340})"));
  EXPECT_CONTAINS(torn["warnings"].dump(), "1 of the 12 lines");
  const Json holed = ReadWith(kJournal + std::string(4096, '\0') + "\n{\"new\":{}}\n" + kEnd);
  EXPECT_TRUE(Has(holed, R"({"state":"stopped","step":350,"restarts":1})"));
  EXPECT_CONTAINS(holed["warnings"].dump(), "2 of the 14 lines");
  EXPECT_TRUE(Has(ReadWith(""), R"({"state":"unknown","step":null,"faults":[]})"));
}

TEST_F(Status, AnyDamageStillGivesAnAnswer) {
  std::mt19937_64 random(Seed());
  for (int round = 0; round < 40; ++round) {
    std::string journal = std::string(kJournal) + kEnd;
    for (int i = 0; i < 6; ++i) journal[random() % journal.size()] = static_cast<char>(random());
    ASSERT_TRUE(ReadWith(journal)["state"].is_string()) << journal;
    EXPECT_CONTAINS(Text(), "restarts");
  }
}

TEST_F(Status, WhatIsNoRunDirectoryIsNamedAndLeftAlone) {
  WriteFile(home_ / "run/journal.jsonl", kJournal);
  std::filesystem::create_directory(home_ / "empty");
  for (const char* path : {"missing", "empty", "run/journal.jsonl"}) {
    const Outcome outcome = Relight({"status", "--json", path}).Wait();
    EXPECT_EQ(outcome.exit_code, 64);
    EXPECT_EQ(outcome.out, "");
    EXPECT_CONTAINS(outcome.err, path);
  }
  EXPECT_TRUE(std::filesystem::is_empty(home_ / "empty"));
}

}  // namespace
}  // namespace relight::test
