#include "recovery/classify/traceback.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace relight::classify {
namespace {

constexpr uint64_t kLinesOfFrame = 4;
constexpr uint64_t kLinesOfLastFrame = 2;
constexpr uint64_t kLinesOfMessage = 12;
constexpr uint64_t kLinesOfTraceback = 400;

// IPython numbers its lines of source, and rich draws a box around them and the variables.
bool IsListing(const LineMatch& match) {
  static const LazyRE2 kNumbered = {R"(^(?:-+> *)?\d+ )", RE2::Latin1};
  return absl::StrContains(match.line(), "│") || RE2::PartialMatch(match.body(), *kNumbered);
}

bool IsLostConnection(const Clue& clue) {
  return clue.IsNetworkError() || absl::StrContains(clue.evidence, "FileNotFoundError");
}

}  // namespace

bool Traceback::Shows(const LineMatch& match, uint64_t number) {
  if (match.Has(kShared)) shared_memory_until_ = number + kLinesOfFrame;
  if (match.Has(kLocalPipe)) local_pipe_until_ = number + kLinesOfFrame;
  if (match.Has(kLocalWait)) local_wait_until_ = number + kLinesOfLastFrame;
  if (match.Has(kChain) || match.Has(kIgnored)) {
    next_exception_ = match.Has(kChain) ? NextException::kChained : NextException::kIgnored;
    next_exception_until_ = number + kLinesOfTraceback;
  }
  if (match.Has(kTraceback)) {
    frames_until_ = number + kLinesOfTraceback;
    network_message_until_ = 0;
    return false;
  }
  if (match.Has(kFrame)) source_line_ = number + 1;
  if (match.Has(kSource) || match.Has(kFrame)) return true;
  if (number <= frames_until_ && match.Has(kUncaught)) frames_until_ = 0;
  if (number <= frames_until_ && IsListing(match)) return true;
  // A frame need not have source, and another rank may print in between.
  return number == source_line_ && !match.Has(kException) &&
         absl::StrContains(match.line(), "  ") &&
         match.body().find_first_of("\"'#") != std::string_view::npos;
}

std::optional<Clue> Traceback::Weigh(Clue clue, const LineMatch& match, uint64_t number) {
  if (clue.kind == pb::STORAGE && !clue.passing && number <= shared_memory_until_) {
    clue.kind = pb::HOST_OOM;
    clue.advice = kSharedMemoryAdvice;
  }
  if (number <= local_pipe_until_ && IsLostConnection(clue)) {  // The other process knows why.
    clue = {pb::USER_ERROR, Rank::kExit, clue.evidence, {}, true};
  }
  if (number <= local_wait_until_ && absl::StartsWith(match.body(), "TimeoutError")) {
    clue = {pb::USER_ERROR, Rank::kFailure, clue.evidence, kLocalTimeoutAdvice, true};
  }
  // A server's answer may quote errors of its own.
  if (clue.kind == pb::USER_ERROR && number <= network_message_until_ && !match.Has(kUncaught)) {
    return std::nullopt;
  }
  if (clue.IsNetworkError() && clue.rank == Rank::kFailure) {
    network_message_until_ = number + kLinesOfMessage;
  }

  const bool follows = number <= next_exception_until_;
  const bool was_refused = follows && was_refused_;
  const bool was_network = follows && was_network_;
  if (match.Has(kException) || clue.IsNetworkError()) {
    was_network_ = was_network || clue.IsNetworkError();
  }
  if (match.Has(kException)) {
    next_exception_until_ = 0;
    was_refused_ = was_refused || match.Has(kRefused);
  }
  if (!follows || (clue.kind != pb::USER_ERROR && !clue.IsNetworkError())) return clue;
  // Libraries answer a refusal with advice to check the connection.
  if (next_exception_ == NextException::kIgnored || (was_refused && clue.passing)) {
    return std::nullopt;
  }
  // The program meant to survive the network's error, and a bug in its handler ended it.
  const bool is_cause = match.Has(kRefused) || (was_network && match.Has(kBug));
  if (clue.kind == pb::USER_ERROR && !is_cause) clue.rank = std::min(clue.rank, Rank::kAbort);
  return clue;
}

}  // namespace relight::classify
