#include <csignal>
#include <filesystem>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "checkpoint/directory/run_lock.h"
#include "cli/status/summary.h"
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
    flags.insert(flags.end(), {"--", Built("tests/trainer/trainer"), flaw, "steps=20"});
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

TEST_F(Status, ARefusedCommandLeavesARunFinished) {
  ASSERT_EQ(Train({}).Wait().exit_code, 0);
  ASSERT_EQ(Train({}, "width=3").Wait().exit_code, 65);
  EXPECT_TRUE(Has(Read(), R"({"state":"finished","step":20,"exit_code":0})"));
}

TEST_F(Status, AFailedRunIsNotOneThatGaveUp) {
  ASSERT_EQ(Train({}, "exit=5").Wait().exit_code, 3);
  const Json failed = Read();
  EXPECT_TRUE(Has(failed, R"({"state":"failed","exit_code":3,"restarts":0,"step":5})"));
  EXPECT_EQ(failed["seconds_left"], nullptr);
  EXPECT_CONTAINS(Text(),
                  "failed, exit code 3: " + failed["faults"].at(0)["error"].get<std::string>());
  EXPECT_TRUE(Has(failed["faults"].at(0), R"({"kind":"user_error","resumed_step":null,
                                              "tier":null,"recovery_ms":null})"));
  ASSERT_EQ(Train({"--inject", "kill@9!", "--max-restarts", "1"}).Wait().exit_code, 70);
  const Json gave_up = Read();
  EXPECT_TRUE(Has(gave_up, R"({"state":"gave_up","exit_code":70,"restarts":1})"));
  EXPECT_TRUE(Has(gave_up["faults"].at(0), R"({"resumed_step":null})"));
}

TEST_F(Status, OnlyTheLockTellsRunningFromKilled) {
  Child run = Train({"--checkpoint-every", "4"}, "pause=5");
  ASSERT_TRUE(Eventually([&] { return Exists(home_ / "paused") || run.Ended(); }));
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

TEST_F(Status, ALiveRunIsNotBehindACheckpointThatTheJournalHasYetToHearOf) {
  ASSERT_EQ(Train({"--stop-at-step", "8"}).Wait().exit_code, 75);
  const auto lock = Must(RunLock::Acquire(RealFileSystem(), home_ / "run"));
  const std::string resumed = R"({"unix_ms":1,"attempt":1,"restored":{"id":{"step":2}}})"
                              "\n";
  const std::string saved = R"({"unix_ms":1,"attempt":1,"saved":{"id":{"step":8}}})"
                            "\n";
  EXPECT_TRUE(Has(ReadWith(resumed), R"({"state":"running","step":8})"));
  EXPECT_TRUE(Has(ReadWith(saved + resumed), R"({"state":"running","step":2})"));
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
    EXPECT_CONTAINS(Relight({"report", "run", "-o", "-"}).Wait().out, "</html>");
  }
}

// Ten steps a second. The fault at step 100 undoes 20.
constexpr char kTimedJournal[] = R"({"unix_ms":1000,"started":{"command":["./train"]}}
{"unix_ms":1000,"attempt":1,"launched":{}}
{"unix_ms":2000,"attempt":1,"restored":{}}
{"unix_ms":3000,"attempt":1,"metric":{"name":"loss","value":4,"step":10}}
{"unix_ms":11000,"attempt":1,"metric":{"name":"loss","value":3,"step":90}}
{"unix_ms":12000,"attempt":1,"failed":{"fault":{"kind":"context_fault","step":100,"kernel":"Gather","advice":"Check the indices."},"answer":"restart"}}
{"unix_ms":12000,"attempt":2,"launched":{}}
{"unix_ms":13000,"attempt":2,"restored":{"tier":"host","id":{"step":80}}}
{"unix_ms":20000,"attempt":2,"metric":{"name":"loss","value":"NaN","step":150}}
{"unix_ms":21000,"attempt":2,"progress":{"step":160,"total_steps":400}}
)";

TEST_F(Status, SpeedTimeLeftAndLostWorkFollowFromTheJournal) {
  const Json status = ReadWith(kTimedJournal);
  EXPECT_TRUE(
      Has(status, R"({"steps_per_second":10,"seconds_left":24,"lost_steps":20,"lost_seconds":2})"));
  EXPECT_EQ(status["faults"].at(0)["lost_steps"], 20);
}

// Relight takes 0.5 s of 8 and then 0.1 s of 32, after a command in which it took half.
constexpr char kCostedJournal[] = R"({"unix_ms":1,"started":{}}
{"unix_ms":2,"attempt":1,"progress":{"step":9,"trained_seconds":60,"cost_seconds":30}}
{"unix_ms":3,"started":{}}
{"unix_ms":4,"attempt":1,"restored":{"tier":"disk","id":{"step":9}}}
{"unix_ms":5,"attempt":1,"progress":{"step":10,"trained_seconds":1,"cost_seconds":0.4}}
{"unix_ms":6,"attempt":1,"progress":{"step":17,"trained_seconds":8,"cost_seconds":0.5}}
{"unix_ms":7,"attempt":1,"failed":{"fault":{"kind":"context_fault","step":17},"answer":"restart"}}
)";
constexpr char kRescue[] =
    R"({"unix_ms":8,"attempt":2,"restored":{"tier":"device","id":{"step":17},"rescued":true}}
)";
constexpr char kLaterCost[] =
    R"({"unix_ms":9,"attempt":2,"progress":{"step":49,"trained_seconds":32,"cost_seconds":0.1}}
{"unix_ms":10,"attempt":2,"progress":{"step":50,"trained_seconds":"NaN","cost_seconds":1}}
{"unix_ms":11,"attempt":2,"progress":{"step":51,"trained_seconds":33,"cost_seconds":-1}}
{"unix_ms":12,"attempt":2,"progress":{"step":52,"trained_seconds":34,"cost_seconds":35}}
)";

TEST_F(Status, TheOverheadIsThatOfAllAttemptsOfTheLastCommand) {
  for (const char* restore : {kRescue, ""}) {  // Its line may be lost.
    const Json status = ReadWith(absl::StrCat(kCostedJournal, restore, kLaterCost));
    EXPECT_DOUBLE_EQ(status["overhead_percent"].get<double>(), 1.5);
  }
  EXPECT_CONTAINS(Text(), "overhead     1.5% of the training time");
  EXPECT_CONTAINS(Relight({"report", "run", "-o", "-"}).Wait().out, "<b>1.5%</b>");
  EXPECT_CONTAINS(ClosingSummary(home_ / "run", "run", {}), "; Relight took 1.5% of the training");
}

TEST_F(Status, NoOverheadIsShownAfterLittleTrainingOrWithoutAMeasure) {
  for (const char* journal : {kCostedJournal, kTimedJournal}) {
    EXPECT_TRUE(Has(ReadWith(journal), R"({"overhead_percent":null})"));
    EXPECT_LACKS(Text(), "overhead");
    EXPECT_LACKS(ClosingSummary(home_ / "run", "run", {}), "%");
  }
}

TEST_F(Status, ARescueIsToldFromASnapshot) {
  EXPECT_TRUE(Has(ReadWith(kJournal)["faults"].at(0), R"({"tier":"device","rescued":false})"));
  EXPECT_TRUE(Has(ReadWith(absl::StrCat(kCostedJournal, kRescue))["faults"].at(0),
                  R"({"tier":"device","rescued":true})"));
  EXPECT_CONTAINS(Text(), "resumed at step 17 from the dead worker's own GPU memory");
  EXPECT_CONTAINS(Relight({"report", "run", "-o", "-"}).Wait().out, "own GPU memory");
}

TEST_F(Status, WatchingShowsEachTiersAgeAndEndsWithTheRun) {
  Child watch = Relight({"status", "--watch", "run"});
  ASSERT_TRUE(watch.WaitForOutput("waiting for a run"));
  Child run = Train({"--checkpoint-every", "4"}, "pause=5");
  EXPECT_TRUE(watch.WaitForOutput("old when last seen"));
  EXPECT_TRUE(watch.WaitForOutput("4; the last written"));
  EXPECT_TRUE(Eventually([&] { return Read()["tiers"]["host"]["step"] >= 4; }));
  run.Signal(SIGKILL);
  const Outcome watched = watch.Wait();
  EXPECT_EQ(watched.exit_code, 0);
  EXPECT_CONTAINS(watched.out, "state        killed");
}

TEST_F(Status, ARunEndsWithThreeLines) {
  const Words lines =
      absl::StrSplit(Train({"--inject", "kill@12"}).Wait().err, '\n', absl::SkipEmpty());
  ASSERT_GE(lines.size(), 3);
  EXPECT_CONTAINS(lines.end()[-3], "relight: finished at step 20 after ");
  EXPECT_CONTAINS(lines.end()[-2], "1 fault (1 killed), 1 restart");
  EXPECT_EQ(lines.back(), "relight: to see more: relight report run");
}

TEST_F(Status, TheReportShowsWhereTheTimeWentAndWhatWasUndone) {
  WriteFile(home_ / "run/journal.jsonl", kTimedJournal + std::string(kEnd, 40));
  EXPECT_EQ(Relight({"report", "run"}).Wait().out, "run/report.html\n");
  const std::string page = absl::StrReplaceAll(ReadFile(home_ / "run/report.html"), {{"\n", ""}});
  for (const char* part : {"<td>training</td><td>16 s</td><td>80.0%", "undone</td><td>2.0 s",
                           "recovering</td><td>1.0 s", "context_fault at step 100", "kernel Gather",
                           "Check the indices.", "1 not finite", R"(class="kept" d="M62 10V10")",
                           R"(class="undone" d="M289 160V160")", R"(class="rollback" d="M261 )"}) {
    EXPECT_CONTAINS(page, part);
  }
  EXPECT_EQ(Relight({"report", "run", "-o", "missing/page.html"}).Wait().exit_code, 74);
  EXPECT_EQ(Relight({"report", "run", "-o", "run/journal.jsonl"}).Wait().exit_code, 64);
  EXPECT_EQ(Relight({"report", "missing"}).Wait().exit_code, 64);
}

TEST_F(Status, TextFromALogStaysTextOnThePageAndInTheTerminal) {
  const std::string text = R"(</title><img src=x>\"'\u001b[2J\u009b)";
  WriteFile(
      home_ / "run/journal.jsonl",
      absl::StrReplaceAll(kTimedJournal,
                          {{"./train", text}, {"loss", text}, {"Gather", text}, {"Check", text}}));
  const std::string page = Relight({"report", "run", "-o", "-"}).Wait().out;
  EXPECT_CONTAINS(page, "kernel &lt;/title&gt;&lt;img src=x&gt;&quot;&#39;");
  EXPECT_LACKS(page, "<img");
  for (const std::string& shown : {page, Text()}) {
    EXPECT_LACKS(shown, "\033");
    EXPECT_LACKS(shown, "\xc2\x9b");
  }
}

TEST_F(Status, AMillionEventsMakeASmallPageThatKeepsASpike) {
  std::string journal;
  for (int step = 0; step < 1'000'000; ++step) {
    absl::StrAppend(&journal, R"({"unix_ms":)", step + 1, R"(,"metric":{"name":"loss","step":)",
                    step, R"(,"value":)", step == 777'777 ? 4321 : step % 7, "}}\n");
  }
  WriteFile(home_ / "run/journal.jsonl", journal);
  const std::string page = Relight({"report", "run", "-o", "-"}).Wait().out;
  EXPECT_CONTAINS(page, "<b>999999</b>");
  EXPECT_CONTAINS(page, ">4321</text>");
  EXPECT_LT(page.size(), 30'000);
}

TEST_F(Status, EveryCommandHasAnExampleAndNamesAMistypedFlag) {
  for (const std::string command :
       {"run", "check", "status", "report", "explain", "doctor", "verify", "inspect"}) {
    EXPECT_CONTAINS(Relight({"--help"}).Wait().out, "\n  " + command + " ");
    EXPECT_CONTAINS(Relight({command, "--help"}).Wait().out, "Example: relight " + command);
    const Outcome mistyped = Relight({command, "--jsno", "true"}).Wait();
    EXPECT_EQ(mistyped.exit_code, 64) << command;
    EXPECT_CONTAINS(mistyped.err, "--jsno");
  }
}

TEST_F(Status, AMistypedCommandIsNamed) {
  EXPECT_CONTAINS(Relight({"stats", "runs/gpt"}).Wait().err, "no command 'stats'");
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
  EXPECT_CONTAINS(Relight({"status", "no-such-remote:run"}).Wait().err, "relight inspect");
}

}  // namespace
}  // namespace relight::test
