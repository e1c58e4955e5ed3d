#include "recovery/storage/helper_call.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "recovery/loop/steps.h"

namespace relight {
namespace {

pb::HelperReply ErrorReply(const absl::Status& status) {
  pb::HelperReply reply;
  reply.set_error(absl::StrCat("the helper process ", status.message()));
  return reply;
}

}  // namespace

void HelperCall::Start(const pb::HelperRequest& request, const std::vector<int>& descriptors,
                       absl::Duration limit, OnReply on_reply) {
  HelperJob job;
  job.argv = {"relight", kHelperCommand};
  job.request = &request;
  job.descriptors = descriptors;
  job.time_limit = limit;
  started_ns_ = MonotonicNanos();
  auto helper = Helper::Start(loop_, job, [this, on_reply](const HelperResult& result) {
    helper_.reset();
    pb::HelperReply reply;
    if (const absl::Status status = result.Reply(reply, &returned_); !status.ok())
      reply = ErrorReply(status);
    for (const std::string& note : reply.notes()) console_.Say(note);
    on_reply(reply);
  });
  if (helper.ok()) {
    helper_ = *std::move(helper);
    return;
  }
  const pb::HelperReply reply =
      ErrorReply(absl::InternalError(absl::StrCat("did not start: ", helper.status().message())));
  failed_start_ = loop_.After(absl::ZeroDuration(),
                              [reply, on_reply = std::move(on_reply)] { on_reply(reply); });
}

void HelperCall::Abort() {
  if (helper_ != nullptr) helper_->SetTimeLimit(absl::ZeroDuration());
}

void HelperCall::Ask(const pb::HelperRequest& request, absl::Duration limit,
                     std::function<bool()> give_up, const OnResult& on_result) {
  Start(request, {}, limit, [this, on_result](const pb::HelperReply& reply) {
    give_up_ = {};
    if (reply.error().empty()) return on_result(reply);
    on_result(MakeError(static_cast<ErrorKind>(reply.error_kind()), reply.error()));
  });
  give_up_ = loop_.When(std::move(give_up), [this, on_result] {
    helper_.reset();
    failed_start_ = {};
    on_result(absl::CancelledError("the run was stopped"));
  });
}

absl::StatusOr<pb::HelperReply> HelperCall::Wait(const pb::HelperRequest& request,
                                                 absl::Duration limit, const StopRequest& stop) {
  const auto stopped = [&] { return stop.requested(); };
  return RunToEnd<absl::StatusOr<pb::HelperReply>>(
      loop_, [&](const OnResult& done) { Ask(request, limit, stopped, done); });
}

}  // namespace relight
