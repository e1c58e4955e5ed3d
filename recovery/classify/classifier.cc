#include "recovery/classify/classifier.h"

#include <array>
#include <optional>

#include "base/message.h"
#include "proto/json.h"
#include "recovery/classify/findings.h"
#include "recovery/classify/line_reader.h"
#include "recovery/classify/line_splitter.h"

namespace relight {
namespace {

struct Stream {
  classify::LineSplitter splitter;
  classify::LineReader reader;
};

Verdict ToVerdict(const std::optional<classify::Clue>& clue, pb::FailureKind otherwise) {
  if (!clue) return {otherwise, "", std::string(AdviceFor(otherwise))};
  return {clue->kind, Printable(ValidUtf8(clue->evidence)),
          std::string(clue->advice.empty() ? AdviceFor(clue->kind) : clue->advice), clue->passing};
}

}  // namespace

struct LogClassifier::State {
  std::array<Stream, 2> streams;
  classify::Findings findings;

  // The findings if both streams ended here.
  classify::Findings AtEnd() const {
    classify::Findings all = findings;
    for (const Stream& stream : streams) {
      const std::string_view partial = stream.splitter.partial();
      if (!partial.empty()) classify::LineReader(stream.reader).Read(partial, all);
    }
    return all;
  }
};

LogClassifier::LogClassifier() : state_(std::make_unique<State>()) {}
LogClassifier::LogClassifier(LogClassifier&&) noexcept = default;
LogClassifier& LogClassifier::operator=(LogClassifier&&) noexcept = default;
LogClassifier::~LogClassifier() = default;

void LogClassifier::Feed(int stream, std::string_view bytes) {
  Stream& from = state_->streams.at(stream);
  from.splitter.Feed(bytes, [&](auto line) { from.reader.Read(line, state_->findings); });
}

bool LogClassifier::SawStickyError() const { return state_->AtEnd().HasStickyError(); }

Verdict LogClassifier::Explain() const {
  return ToVerdict(state_->AtEnd().RootCause(/*failed=*/false), pb::NO_FAILURE);
}

Verdict LogClassifier::ExplainFailure() const {
  return ToVerdict(state_->AtEnd().RootCause(/*failed=*/true), pb::USER_ERROR);
}

}  // namespace relight
