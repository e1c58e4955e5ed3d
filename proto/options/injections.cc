#include "proto/options/injections.h"

#include <array>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "proto/options/values.h"

namespace relight {
namespace {

constexpr size_t kMaxInjections = 2000;  // They must fit in one Plan.
constexpr std::array<std::string_view, 10> kKinds = {"illegal_address",
                                                     "illegal_instruction",
                                                     "misaligned_address",
                                                     "device_assert",
                                                     "oom",
                                                     "hang",
                                                     "nan",
                                                     "flip",
                                                     "segv",
                                                     "kill"};

absl::StatusOr<pb::Injection> ParseInjection(const std::string_view text) {
  const auto error = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat("'", text, "' ", why...));
  };
  std::pair<std::string_view, std::string_view> kind_and_place =
      absl::StrSplit(text, absl::MaxSplits('@', 1));
  auto& [kind, place] = kind_and_place;
  const bool marked_last = absl::ConsumeSuffix(&place, "!");
  std::pair<std::string_view, std::string_view> step_and_rank =
      absl::StrSplit(place, absl::MaxSplits(':', 1));
  const bool marked_step = absl::ConsumeSuffix(&step_and_rank.first, "!");

  const int64_t step = ParseWholeNumber(step_and_rank.first).value_or(-1);
  int rank = 0;
  if (step < 0 || (absl::StrContains(place, ':') &&
                   (!absl::SimpleAtoi(step_and_rank.second, &rank) || rank < 0))) {
    return error("is not KIND@STEP, KIND@STEP! or KIND@STEP:RANK");
  }
  if (!absl::c_linear_search(kKinds, kind)) {
    return error("has no known kind; the kinds are ", absl::StrJoin(kKinds, ", "));
  }

  pb::Injection injection;
  injection.set_kind(std::string(kind));
  injection.set_step(step);
  if (absl::StrContains(place, ':')) injection.set_rank(rank);
  injection.set_every_time(marked_last || marked_step);
  return injection;
}

}  // namespace

absl::StatusOr<std::vector<pb::Injection>> ParseInjections(std::string_view list) {
  std::vector<pb::Injection> injections;
  for (std::string_view text : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    if (injections.size() == kMaxInjections) {
      return absl::InvalidArgumentError(absl::StrCat("more than ", kMaxInjections, " faults"));
    }
    ASSIGN_OR_RETURN(pb::Injection injection, ParseInjection(absl::StripAsciiWhitespace(text)));
    injection.set_index(injections.size());
    injections.push_back(std::move(injection));
  }
  return injections;
}

}  // namespace relight
