#include <functional>
#include <map>
#include <random>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cli/explain/saved_log.h"
#include "proto/json.h"
#include "tests/recovery/classify/helpers.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

using Form = std::function<std::string(const std::string&)>;

Form EachLine(const std::string& before, const std::string& after = "\n") {
  return [=](const std::string& log) {
    std::string saved;
    for (std::string_view line : absl::StrSplit(log, '\n'))
      absl::StrAppend(&saved, before, line, after);
    return saved;
  };
}

// As a terminal cuts lines, or with `at_spaces` as a formatter cuts an exception's message.
Form Wrapped(size_t width, bool at_spaces) {
  return [=](const std::string& log) {
    std::string saved;
    size_t columns = 0;
    size_t space = std::string::npos;
    bool is_message = false;
    for (const char byte : log) {
      if (byte == '\n') {
        columns = 0;
        space = std::string::npos;
        is_message = false;
      } else if ((byte & 0xc0) != 0x80 && ++columns > width && (is_message || !at_spaces)) {
        const size_t cut = at_spaces && space != std::string::npos ? space + 1 : saved.size();
        columns = saved.size() - cut + 1;
        saved.insert(cut, "\n");
        space = std::string::npos;
      }
      if (byte == ' ') space = saved.size();
      saved += byte;
      is_message |= absl::EndsWith(saved, "Error: ");
    }
    return saved;
  };
}

// For text in the Basic Multilingual Plane.
std::string Utf16(std::string_view text, bool big_endian) {
  std::string bytes;
  for (size_t i = 0; i < text.size();) {
    unsigned code = static_cast<unsigned char>(text[i++]);
    int trailing = (code >= 0xc0) + (code >= 0xe0);
    if (trailing > 0) code &= 0x3f >> trailing;
    while (trailing-- > 0) code = code << 6 | (text[i++] & 0x3f);
    bytes += static_cast<char>(big_endian ? code >> 8 : code);
    bytes += static_cast<char>(big_endian ? code : code >> 8);
  }
  return bytes;
}

std::string Quoted(std::string_view text) {
  return absl::StrCat("\"",
                      absl::StrReplaceAll(text, {{"\\", "\\\\"},
                                                 {"\"", "\\\""},
                                                 {"\n", "\\n"},
                                                 {"\r", "\\r"},
                                                 {"\t", "\\t"},
                                                 {"\x1b", "\\u001b"}}),
                      "\"");
}

std::string QuotedLines(const std::string& log, std::string_view end) {
  std::vector<std::string> lines;
  for (std::string_view line : absl::StrSplit(log, '\n'))
    lines.push_back(Quoted(absl::StrCat(line, end)));
  return absl::StrJoin(lines, ",\n");
}

// Its source and Markdown name worse failures than any output does.
std::string Notebook(const std::string& output) {
  return absl::StrCat(R"({
 "cells": [
  {"cell_type": "markdown", "source": ["Last time the GPU has fallen off the bus.\n"]},
  {"cell_type": "code", "outputs": [{"data": {"image/png": "GPU is lost"}},)",
                      output, R"(],
   "source": ["note = \"uncorrectable ECC error encountered\"\n"]}
 ],
 "metadata": {"text": "GPU is lost"}, "nbformat": 4
})");
}

std::string Streamed(const std::string& log) {
  return Notebook(absl::StrCat(R"({"name": "stderr", "text": [)", QuotedLines(log, "\n"), "]}"));
}

const std::map<std::string, Form>& Forms() {
  static const std::string kMark = "\xef\xbb\xbf";
  static const auto* const kForms = new std::map<std::string, Form>{
      {"as it is", [](auto& log) { return log; }},
      {"no last newline", [](auto& log) { return log.substr(0, log.size() - 1); }},
      {"CRLF", EachLine("", "\r\n")},
      {"CR", EachLine("", "\r")},
      {"BOM", [](auto& log) { return kMark + log; }},
      {"UTF-16LE", [](auto& log) { return Utf16(kMark + EachLine("", "\r\n")(log), false); }},
      {"UTF-16BE", [](auto& log) { return Utf16(kMark + log, true); }},
      {"UTF-16, no mark", [](auto& log) { return Utf16(log, false); }},
      {"UTF-16, appended", [](auto& log) { return "run 7\n" + Utf16(kMark + log, false); }},
      {"coloured lines", EachLine("\x1b]0;title\a\x1b[1;31m", "\x1b(B\x1b[0m\n")},
      {"coloured words",
       [](auto& log) { return absl::StrReplaceAll(log, {{" ", "\x1b[0m \x1b[38;5;9m"}}); }},
      {"colours without ESC", EachLine("[0;31m", "[0m\n")},
      {"behind a bar", EachLine(" 40%|####  | 4/10 [00:01<00:02]\r")},
      {"invalid UTF-8", EachLine("\xe9\xc0 ", " \xff\n")},
      {"timestamps", EachLine("2025-01-02T03:04:05.678Z ")},
      {"syslog", EachLine("Jan  2 03:04:05 node01 python[812]: ")},
      {"torchrun ranks", EachLine("[rank12]: ")},
      {"srun ranks", EachLine(" 3: ")},
      {"mpirun ranks", EachLine("[1,3]<stderr>:")},
      {"Markdown quote", EachLine("> ")},
      {"Markdown fence", [](auto& log) { return "It stops here:\n\n```text\n" + log + "```\n"; }},
      {"no-break spaces", [](auto& log) { return absl::StrReplaceAll(log, {{" ", "\u00a0"}}); }},
      {"narrow ones", [](auto& log) { return absl::StrReplaceAll(log, {{" ", "\u202f"}}); }},
      {"those of Latin-1", [](auto& log) { return absl::StrReplaceAll(log, {{": ", ":\xa0"}}); }},
      {"Markdown escapes", [](auto& log) { return absl::StrReplaceAll(log, {{"_", "\\_"}}); }},
      {"Docker JSON",
       [](auto& log) {
         std::string saved;
         for (std::string_view line : absl::StrSplit(log, '\n')) {
           absl::StrAppend(&saved, R"({"log":)", Quoted(absl::StrCat(line, "\n")),
                           R"(,"stream":"stderr"})", "\n");
         }
         return saved;
       }},
      {"notebook stream", Streamed},
      {"notebook traceback",
       [](auto& log) {
         return Notebook(absl::StrCat(R"({"traceback": [)", QuotedLines(log, "\x1b[0m"), "]}"));
       }},
      {"notebook in UTF-16", [](auto& log) { return Utf16(kMark + Streamed(log), false); }},
  };
  return *kForms;
}

// Reads it in pieces as large as `size` says.
Verdict Explained(
    std::string_view saved, const std::function<size_t()>& size = [] { return 1 << 16; }) {
  LogClassifier classifier;
  const auto read = [&] {
    classifier.SawStickyError();
    const std::string_view piece = saved.substr(0, size());
    saved.remove_prefix(piece.size());
    return piece;
  };
  FeedSavedLog(read, classifier).IgnoreError();
  return classifier.Explain();
}

std::string KindOfSaved(std::string_view saved) { return KindName(Explained(saved).kind); }

TEST(SavedForms, EveryLogKeepsItsKindInEveryForm) {
  const auto samples = Table("logs/expected.tsv");
  ASSERT_GE(samples.size(), 85);
  const std::string harmless = Data("logs/harmless-lines.txt");
  for (const auto& [file, kinds] : samples) {
    const std::string log = Data("logs/" + file);
    const std::vector<std::string> accepted = absl::StrSplit(kinds, ',');
    for (const auto& [name, save] : Forms()) {
      for (const std::string& before : {std::string(), harmless}) {
        const Verdict verdict = Explained(save(before + log));
        EXPECT_TRUE(absl::c_linear_search(accepted, KindName(verdict.kind)))
            << file << ", " << name << ": " << KindName(verdict.kind) << " from "
            << verdict.evidence;
        EXPECT_NE(verdict.evidence, "");
        EXPECT_EQ(verdict.evidence, ValidUtf8(verdict.evidence));
      }
    }
  }
}

TEST(SavedForms, EveryLogKeepsItsKindWhenWrapped) {
  for (const auto& [file, kinds] : Table("logs/expected.tsv")) {
    const std::vector<std::string> accepted = absl::StrSplit(kinds, ',');
    for (const size_t width : {80, 100, 120}) {
      for (const bool at_spaces : {false, true}) {
        const Verdict verdict = Explained(Wrapped(width, at_spaces)(Data("logs/" + file)));
        EXPECT_TRUE(absl::c_linear_search(accepted, KindName(verdict.kind)))
            << file << ", " << width << ", " << at_spaces << ": " << verdict.evidence;
      }
    }
  }
}

TEST(SavedForms, AHealthyLogShowsNoFailureInEveryForm) {
  for (const auto& [name, save] : Forms()) {
    EXPECT_EQ(KindOfSaved(save(Steps(0, 3) + Data("logs/harmless-lines.txt"))), "none") << name;
  }
}

TEST(SavedForms, WhereTheInputIsCutAndAskingMeanwhileChangeNothing) {
  std::mt19937_64 random(Seed());
  const std::string log = Steps(0, 40) + Data("logs/context_fault--pytorch-3.log");
  for (const auto& [name, save] : Forms()) {
    const std::string saved = save(log);
    EXPECT_EQ(Explained(saved, [&] { return 1 + random() % 9; }).evidence,
              Explained(saved).evidence)
        << name;
  }
}

TEST(SavedForms, EvidenceKeepsItsCharacters) {
  const std::string line = "KeyError: 'größe 数'";
  EXPECT_EQ(Explained(Utf16("\xef\xbb\xbf" + line, false)).evidence, line);
  EXPECT_EQ(
      Explained(Notebook(R"({"ename": "KeyError", "evalue": "'\u00f6\ud83d\ude00'"})")).evidence,
      "KeyError: 'ö😀'");
}

TEST(SavedForms, ANotebookThatWasCutShortIsReadAsFarAsItGoes) {
  const std::string saved = Streamed("RuntimeError: CUDA error: misaligned address at once\n");
  EXPECT_EQ(KindOfSaved(saved.substr(0, saved.find(" at once"))), "context_fault");
}

TEST(SavedForms, NeitherAnImageNorInvalidTextNorNaNHidesALaterError) {
  const std::string error = R"({"text": ["CUDA error: misaligned address\n"]})";
  const std::string image = R"({"data": {"image/png": ")" + std::string(300'000, 'A') + "\"}},";
  EXPECT_EQ(KindOfSaved(Notebook(image + error)), "context_fault");
  EXPECT_EQ(KindOfSaved(Notebook("{\"text\": \"gr\xf6\xdf\"}," + error)), "context_fault");
  EXPECT_EQ(
      KindOfSaved(
          R"({"cells": [{"outputs": [{"y": NaN}], "source": ["GPU is lost"]}, {"outputs": [)" +
          error),
      "context_fault");
}

TEST(SavedForms, OnlyANotebookThatIsDamagedIsCalledSo) {
  const auto fed = [](std::string_view saved) {
    LogClassifier classifier;
    return FeedSavedLog([&] { return std::exchange(saved, ""); }, classifier);
  };
  EXPECT_OK(fed(Notebook(R"({"y": [NaN, -Infinity]})")));
  EXPECT_TRUE(absl::IsDataLoss(fed(Notebook(R"({"y": ?})"))));
  EXPECT_TRUE(absl::IsDataLoss(fed(R"({"cells": [{"outputs": [{"text": "cuDNN)")));
}

TEST(SavedForms, AnErrorIsFoundAnywhereInAnEndlessLine) {
  for (size_t before = 8100; before < 8200; before += 7) {
    const Verdict verdict =
        Fed(std::string(before, '.') + " an illegal memory access was encountered" +
            std::string(50'000, '.'))
            .Explain();
    EXPECT_EQ(verdict.kind, pb::CONTEXT_FAULT);
    EXPECT_CONTAINS(verdict.evidence, "illegal memory access");
    EXPECT_LT(verdict.evidence.size(), 500);
  }
}

TEST(SavedForms, RandomBytesShowNoFailureAndHideNone) {
  std::mt19937_64 random(Seed());
  for (const char* start : {"x", "{\"cells\":[", "\xff\xfe"}) {
    std::string noise = start;
    while (noise.size() < 200'000) noise += static_cast<char>(random());
    EXPECT_EQ(KindOfSaved(noise), "none");
    if (*start == 'x') {
      EXPECT_EQ(KindOfSaved(noise + "\nKilled\n"), "killed");
    }
  }
}

}  // namespace
}  // namespace relight::test
