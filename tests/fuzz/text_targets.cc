#include <fstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/explain/saved_log.h"
#include "proto/json.h"
#include "proto/options/injections.h"
#include "proto/options/options.h"
#include "recovery/classify/classifier.h"
#include "recovery/journal/journal.h"
#include "tests/fuzz/target.h"

namespace relight::fuzz {
namespace {

void FuzzLog(std::string_view input) {
  LogClassifier whole;
  whole.Feed(LogClassifier::kStderr, input);
  const Verdict verdict = whole.Explain();
  Require(ValidUtf8(verdict.evidence) == verdict.evidence, "evidence is valid UTF-8");
  Require(verdict.evidence.find_first_of("\n\r\x1b") == std::string::npos, "evidence is one line");
  Require(whole.ExplainFailure().kind != pb::NO_FAILURE, "a failure has a kind");

  LogClassifier in_pieces;
  for (size_t at = 0, piece = 1 + input.size() % 61; at < input.size(); at += piece) {
    in_pieces.Feed(LogClassifier::kStderr, input.substr(at, piece));
  }
  in_pieces.SawStickyError();
  Require(in_pieces.Explain().kind == verdict.kind, "it does not matter where output is cut");

  LogClassifier saved;
  FeedSavedLog([&] { return std::exchange(input, {}); }, saved).IgnoreError();
}

std::vector<std::string> LogSeeds() {
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): each seed has several lines.
  return {
      "step 1 loss 2.5\r\x1b[31m 10%|#  | 1/10 [00:01<00:09, 1.0it/s]\x1b[0m\n"
      "Traceback (most recent call last):\n  File \"train.py\", line 3, in <module>\n    f()\n"
      "RuntimeError: CUDA error: an illegal memory access was encountered\n",
      "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n\n"
      "During handling of the above exception, another exception occurred:\n\nValueError: x\n",
      "Loss.cu:250: f: block: [0,0,0], thread: [1,0,0] Assertion `t >= 0` failed.\n"
      "terminate called after throwing an instance of 'c10::Error'\n"
      "  what():  CUDA error: device-side assert triggered\nAborted (core dumped)\n",
      "NCCL WARN Connection closed by remote "
      "peer\nncclRemoteError\nCUBLAS_STATUS_EXECUTION_FAILED\n"
      "NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.\nKilled\n",
      "OSError: [Errno 28] No space left on device\nexitcode  : -11 (pid: 7)\nloss: nan\n"
      "slurmstepd: error: Detected 1 oom-kill event(s)\n",
      R"({"cells": [{"outputs": [{"output_type": "error", "ename": "KeyError", "traceback": )"
      R"(["\u001b[0;31mKeyError\u001b[0m: 'x'\n", "\ud83d\ude00"]}]}]})"};
  // NOLINTEND(bugprone-suspicious-missing-comma)
}

void FuzzJournal(std::string_view input) {
  std::ofstream(kJournalName, std::ios::binary) << input;
  const absl::Status read = ReadJournal(".", [](const pb::Event& event) { ToJson(event); });
  Require(read.ok(), "damage in a journal is passed over");
}

// Each line is a variable and, if it has the form, a flag too.
void FuzzOptions(std::string_view input) {
  ParseInjections(input).IgnoreError();
  const std::vector<std::string> lines = absl::StrSplit(input, '\n');
  std::vector<const char*> environment;
  SettingLayers layers;
  for (const std::string& line : lines) {
    environment.push_back(line.c_str());
    const std::pair<std::string, std::string> flag = absl::StrSplit(line, absl::MaxSplits('=', 1));
    if (line.rfind("--", 0) == 0) layers.flags[flag.first.substr(2)] = flag.second;
  }
  environment.push_back(nullptr);
  std::vector<std::string> warnings;
  layers.environment = SettingsFromEnvironment(environment.data(), warnings);
  ResolveOptions(layers, "/work").IgnoreError();
}

void FuzzJournalAndOptions(std::string_view input) {
  FuzzJournal(input);
  FuzzOptions(input);
}

std::vector<std::string> JournalAndOptionsSeeds() {
  std::vector<std::string> seeds = {"illegal_address@120,hang@300!,segv@7:0",
                                    "--keep-best=loss:min\n--dir=../a/./b/\n--time-limit=1h30m"};
  for (const OptionSpec& option : OptionTable()) {
    seeds.push_back(absl::StrCat(VariableName(option.name), "=1\n--", option.name, "=2"));
  }
  const google::protobuf::Descriptor& type = *pb::Event::descriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    if (type.field(i)->message_type() == nullptr || type.field(i)->is_repeated()) continue;
    pb::Event event;
    pb::Event::GetReflection()->MutableMessage(&event, type.field(i));
    seeds.push_back(ToJson(event) + "\n");
  }
  return seeds;
}

}  // namespace

const Target kLog{FuzzLog, LogSeeds};
const Target kJournalAndOptions{FuzzJournalAndOptions, JournalAndOptionsSeeds};

}  // namespace relight::fuzz
