#include "recovery/supervisor/helper_call.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/error.h"

namespace relight {
namespace {

pb::HelperReply ErrorReply(const absl::Status& status) {
  pb::HelperReply reply;
  reply.set_error(absl::StrCat("the helper process ", status.message()));
  return reply;
}

}  // namespace

void HelperCall::Start(const pb::HelperRequest& request, const std::vector<int>& descriptors,
                       absl::Duration limit, Done done) {
  HelperJob job;
  job.argv = {"relight", kHelperCommand};
  job.request = &request;
  job.descriptors = descriptors;
  job.time_limit = limit;
  started_ns_ = MonotonicNanos();
  auto helper = Helper::Start(around_.loop, job, [this, done](const HelperResult& result) {
    helper_.reset();
    pb::HelperReply reply;
    if (const absl::Status status = result.Reply(reply); !status.ok()) reply = ErrorReply(status);
    for (const std::string& note : reply.notes()) around_.console.Say(note);
    done(reply);
  });
  if (helper.ok()) {
    helper_ = *std::move(helper);
    return;
  }
  const pb::HelperReply reply =
      ErrorReply(absl::InternalError(absl::StrCat("did not start: ", helper.status().message())));
  failed_start_ =
      around_.loop.After(absl::ZeroDuration(), [reply, done = std::move(done)] { done(reply); });
}

void HelperCall::Abort() {
  if (helper_ != nullptr) helper_->SetTimeLimit(absl::ZeroDuration());
}

absl::StatusOr<pb::HelperReply> CallHelper(Surroundings& around, const pb::HelperRequest& request,
                                           absl::Duration limit) {
  std::optional<pb::HelperReply> reply;
  HelperCall helper(around);
  helper.Start(request, {}, limit, [&](const pb::HelperReply& given) { reply = given; });
  around.Await([&] { return reply || around.stop.requested(); });
  if (!reply) return absl::CancelledError("the run was stopped");
  if (!reply->error().empty())
    return MakeError(static_cast<ErrorKind>(reply->error_kind()), reply->error());
  return *std::move(reply);
}

}  // namespace relight
