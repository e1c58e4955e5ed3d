#include "recovery/process/helper.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "recovery/process/head_and_tail.h"
#include "recovery/process/pipe.h"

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

class Helper::Capture {
 public:
  static absl::StatusOr<std::unique_ptr<Capture>> Create(EventLoop& loop) {
    auto capture = std::make_unique<Capture>();
    ASSIGN_OR_RETURN(capture->pipe_, Pipe::Plain());
    capture->watch_ = loop.OnReadable(capture->pipe_.ours.get(), [self = capture.get()] {
      self->pipe_.ReadSome([self](std::string_view bytes) { self->kept_.Append(bytes); });
    });
    return capture;
  }

  int theirs() const { return pipe_.theirs.get(); }

  std::string Finish() {
    pipe_.Drain([this](std::string_view bytes) { kept_.Append(bytes); });
    watch_ = {};
    return kept_.Text();
  }

 private:
  Pipe pipe_;
  HeadAndTail kept_{256 << 10, 256 << 10};
  EventLoop::Watch watch_;
};

absl::Status HelperResult::Reply(google::protobuf::MessageLite& reply) const {
  if (channel.Receive(reply).ok()) return absl::OkStatus();
  return status.ok() ? absl::InternalError("exited without a reply") : status;
}

absl::StatusOr<std::unique_ptr<Helper>> Helper::Start(EventLoop& loop, const HelperJob& job,
                                                      Done done) {
  std::unique_ptr<Helper> helper(new Helper(loop, std::move(done)));
  ASSIGN_OR_RETURN(helper->output_, Capture::Create(loop));
  ASSIGN_OR_RETURN(helper->errors_, Capture::Create(loop));
  ASSIGN_OR_RETURN(const UniqueFd input, FileWith(job.input));

  Launch launch;
  launch.argv = job.argv;
  launch.program = job.program;
  launch.environment = job.environment;
  launch.overlay = job.overlay;
  launch.group = job.shielded ? Launch::Group::kShielded : Launch::Group::kDetached;
  launch.patience = absl::Seconds(2);  // One that hangs on a dead mount may never go.
  launch.descriptors = {{STDIN_FILENO, input.get()},
                        {STDOUT_FILENO, helper->output_->theirs()},
                        {STDERR_FILENO, helper->errors_->theirs()}};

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

Helper::Helper(EventLoop& loop, Done done) : loop_(loop), done_(std::move(done)) {}

Helper::~Helper() = default;

void Helper::SetTimeLimit(absl::Duration limit) {
  if (tree_->exit()) return;
  deadline_ = loop_.After(limit, [this, limit] {
    exceeded_ = limit;
    tree_->Kill();
  });
}

void Helper::Finish() {
  HelperResult result{absl::OkStatus(), *tree_->exit(), output_->Finish(), errors_->Finish(),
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
