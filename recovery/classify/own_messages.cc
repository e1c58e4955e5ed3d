#include "recovery/classify/own_messages.h"

#include <utility>

#include "recovery/classify/pattern_set.h"

namespace relight::classify {

void ReadOwnMessage(const LineMatch& match, Findings& findings) {
  static const RE2* const kStatus =
      new RE2(R"((?-i)cudaError|CUDA_ERROR_|_STATUS_|nccl\w+Error)", PatternOptions());
  if (!RE2::PartialMatch(match.body(), *kStatus)) return;
  if (auto clue = match.FindClue()) findings.Add(*std::move(clue));
}

}  // namespace relight::classify
