#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "recovery/classify/classifier.h"
#include "tests/support/files.h"

namespace relight::test {

inline LogClassifier Fed(std::string_view log) {
  LogClassifier classifier;
  classifier.Feed(LogClassifier::kStderr, log);
  return classifier;
}

inline std::string KindOf(std::string_view log) { return KindName(Fed(log).Explain().kind); }

inline std::string Steps(int first, int count) {
  std::string lines;
  for (int step = first; step < first + count; ++step)
    absl::StrAppend(&lines, "step ", step, " loss 0.5\n");
  return lines;
}

// The working directory is the source tree or its runfiles.
inline std::string Data(std::string_view name) {
  return ReadFile(absl::StrCat("tests/recovery/classify/", name));
}

// The two columns of a file, without its header.
inline std::vector<std::pair<std::string, std::string>> Table(std::string_view name) {
  const std::vector<std::string> lines = absl::StrSplit(Data(name), '\n', absl::SkipEmpty());
  std::vector<std::pair<std::string, std::string>> rows;
  for (size_t i = 1; i < lines.size(); ++i) rows.push_back(absl::StrSplit(lines[i], '\t'));
  return rows;
}

}  // namespace relight::test
