#include "recovery/process/helper.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace relight {
namespace {

// A file rather than a pipe, so that nobody waits on a helper that does not read it.
absl::StatusOr<UniqueFd> FileWith(std::string_view bytes) {
  UniqueFd file(memfd_create("input", MFD_CLOEXEC));
  if (!file.valid() ||
      pwrite(file.get(), bytes.data(), bytes.size(), 0) != static_cast<ssize_t>(bytes.size())) {
    return absl::ErrnoToStatus(errno, "cannot hold a helper's input");
  }
  return file;
}

}  // namespace

absl::Status Helper::Capture::Open(EventLoop& loop) {
  ASSIGN_OR_RETURN(pipe, Pipe::Plain());
  watch = loop.OnReadable(pipe.ours.get(), [this] {
    pipe.ReadSome([this](std::string_view bytes) { kept.Append(bytes); });
  });
  return absl::OkStatus();
}

std::string Helper::Capture::Finish() {
  pipe.Drain([this](std::string_view bytes) { kept.Append(bytes); });
  watch = {};
  return kept.Text();
}

absl::Status HelperResult::Reply(google::protobuf::MessageLite& reply,
                                 std::vector<UniqueFd>* descriptors) const {
  if (channel.Receive(reply, descriptors).ok()) return absl::OkStatus();
  return status.ok() ? absl::InternalError("exited without a reply") : status;
}

absl::StatusOr<std::unique_ptr<Helper>> Helper::Start(EventLoop& loop, const HelperJob& job,
                                                      Done done) {
  std::unique_ptr<Helper> helper(new Helper(loop, std::move(done)));
  RETURN_IF_ERROR(helper->output_.Open(loop));
  RETURN_IF_ERROR(helper->errors_.Open(loop));
  ASSIGN_OR_RETURN(const UniqueFd input, FileWith(job.input));

  Launch launch;
  launch.argv = job.argv;
  launch.program = job.program;
  launch.environment = job.environment;
  launch.overlay = job.overlay;
  launch.group = job.shielded ? Launch::Group::kShielded : Launch::Group::kDetached;
  launch.patience = absl::Seconds(2);  // One that hangs on a dead mount may never go.
  launch.descriptors = {{STDIN_FILENO, input.get()},
                        {STDOUT_FILENO, helper->output_.pipe.theirs.get()},
                        {STDERR_FILENO, helper->errors_.pipe.theirs.get()}};

  // The request and the reply each wait in the socket, so neither side waits for the other.
  Channel theirs;
  if (job.request != nullptr) {
    ASSIGN_OR_RETURN(std::tie(helper->channel_, theirs), Channel::Pair());
    fcntl(helper->channel_.fd(), F_SETFL, O_NONBLOCK);
    RETURN_IF_ERROR(helper->channel_.Send(*job.request, job.descriptors));
    launch.descriptors[kHelperChannelFd] = theirs.fd();
  }

  ProcessTree::Callbacks callbacks;
  callbacks.on_exit = [self = helper.get()](const Exit&) { self->deadline_ = {}; };
  callbacks.on_gone = [self = helper.get()](bool) { self->Finish(); };
  ASSIGN_OR_RETURN(helper->tree_, ProcessTree::Start(loop, launch, std::move(callbacks)));
  helper->SetTimeLimit(job.time_limit);
  return helper;
}

void Helper::SetTimeLimit(absl::Duration limit) {
  if (tree_->exit()) return;
  deadline_ = loop_.After(limit, [this, limit] {
    exceeded_ = limit;
    tree_->Kill();
  });
}

void Helper::Finish() {
  HelperResult result{absl::OkStatus(), *tree_->exit(), output_.Finish(), errors_.Finish(),
                      std::move(channel_)};
  if (result.exit.signal != 0 && exceeded_) {
    result.status = absl::DeadlineExceededError(
        absl::StrCat("did not finish within ",
                     absl::FormatDuration(absl::Trunc(*exceeded_, absl::Milliseconds(1)))));
  } else if (result.exit.code != 0) {
    result.status = absl::UnknownError(result.exit.Describe());
  }
  Done(std::move(done_))(std::move(result));
}

}  // namespace relight
