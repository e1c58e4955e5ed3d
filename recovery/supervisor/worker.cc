#include "recovery/supervisor/worker.h"

#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/status_macros.h"

namespace relight {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(60);

}  // namespace

Worker::Worker(Surroundings& around, uint32_t& connections, bool standby)
    : around_(around), connection_count_(connections), standby_(standby) {}

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(Surroundings& around, Launch launch,
                                                      uint32_t& connections, bool standby) {
  std::unique_ptr<Worker> worker(new Worker(around, connections, standby));
  Worker* const self = worker.get();
  ASSIGN_OR_RETURN(self->connections_.emplace_back(), Connection::Create());
  ASSIGN_OR_RETURN(self->listener_, Listener::Create());
  self->new_connections_ = around.loop.OnReadable(self->listener_.fd(), [self] { self->Accept(); });
  launch.environment[kSocketVariable] = self->listener_.name();

  const auto tap = [self](int stream, std::string_view bytes) {
    self->classifier_.Feed(stream, bytes);
    if (self->connections_[0]->session().greeted) self->last_output_.Append(bytes);
  };
  ASSIGN_OR_RETURN(self->relay_,
                   OutputRelay::Create(around.loop, around.console, launch, tap, standby));

  // How long the rest may outlive the main process depends on why it ended: see KillAfter.
  launch.linger = absl::InfiniteDuration();
  ProcessTree::Callbacks callbacks;
  callbacks.on_exit = [self](const Exit&) {
    self->exit_ns_ = MonotonicNanos();
    self->ReadMessages();
    self->outlived_wrapper_ = self->Lead().connected();
  };
  callbacks.on_gone = [self](bool stuck) { self->MarkGone(stuck); };
  ASSIGN_OR_RETURN(self->tree_, ProcessTree::Start(around.loop, launch, std::move(callbacks)));
  return worker;
}

void Worker::Accept() {
  absl::StatusOr<Channel> channel = listener_.Accept();
  if (!channel.ok()) return;
  const absl::StatusOr<Connection*> connection = FreeConnection();
  if (!connection.ok())
    return around_.console.Say("cannot serve a process: ", connection.status().message());
  (*connection)->Connect(around_.loop, *std::move(channel), ++connection_count_);
}

absl::StatusOr<Connection*> Worker::FreeConnection() {
  ReadMessages();
  for (const auto& connection : connections_) {
    if (!connection->connected() && connection->session().ranks <= 1) return connection.get();
  }
  ASSIGN_OR_RETURN(auto connection, Connection::Create());
  return connections_.emplace_back(std::move(connection)).get();
}

void Worker::ReadMessages() {
  for (const auto& connection : connections_) connection->ReadMessages();
}

bool Worker::connected() const {
  return absl::c_any_of(connections_,
                        [](const auto& connection) { return connection->connected(); });
}

std::vector<Connection*> Worker::Trainers() const {
  std::vector<Connection*> trainers;
  for (const auto& connection : connections_) {
    if (connection->session().ranks > 0) trainers.push_back(connection.get());
  }
  absl::c_sort(trainers,
               [](Connection* a, Connection* b) { return a->session().rank < b->session().rank; });
  return trainers;
}

bool Worker::HasRanks() const {
  return absl::c_any_of(connections_,
                        [](const auto& connection) { return connection->session().ranks > 1; });
}

bool Worker::SpansMachines() const {
  const std::vector<Connection*> trainers = Trainers();
  return absl::c_any_of(trainers, [&](const Connection* connection) {
    return connection->session().restored &&
           connection->session().ranks > static_cast<int>(trainers.size());
  });
}

std::optional<RankFailure> Worker::FirstFailure() const {
  return HasRanks() ? relight::FirstFailure(Trainers(), killed_ns_) : std::nullopt;
}

Connection& Worker::Lead() const {
  if (connections_.size() == 1) return *connections_[0];
  if (const std::optional<RankFailure> failure = FirstFailure()) return *failure->connection;
  const auto standing = [](const std::unique_ptr<Connection>& connection) {
    const Connection::SessionState& session = connection->session();
    return std::tuple(session.fault.has_value(), session.leaving.has_value(), session.ranks > 0,
                      session.refusal && !session.restored, -session.rank);
  };
  return **absl::c_max_element(
      connections_, [&](const auto& a, const auto& b) { return standing(a) < standing(b); });
}

std::optional<Exit> Worker::Outcome() const {
  const std::optional<RankFailure> failure = FirstFailure();
  if (!failure) return exit();
  return Exit{failure->connection->ExitCode().value_or(1), 0, ""};
}

void Worker::CatchUp() {
  ReadMessages();
  relay_->Drain();
}

void Worker::TakeOver() {
  standby_ = false;
  relay_->Release();
}

void Worker::KillAfter(absl::Duration delay) {
  const absl::Duration due = Since(0) + delay;
  if (gone_ || killed() || due >= kill_due_) return;
  kill_due_ = due;
  if (delay <= absl::ZeroDuration()) return Kill();
  deadline_ = around_.loop.After(delay, [this] { Kill(); });
}

void Worker::Kill() {
  killed_ns_ = MonotonicNanos();
  tree_->Kill();
  // Later than the tree's own patience, which runs only while the main process lives.
  deadline_ = around_.loop.After(kPatience + absl::Seconds(1), [this] { MarkGone(true); });
}

void Worker::MarkGone(bool stuck) {
  if (std::exchange(gone_, true)) return;
  deadline_ = {};
  new_connections_ = {};
  CatchUp();
  if (stuck) {
    around_.console.Say(
        "some of the command's processes are stuck in the kernel a minute after "
        "SIGKILL, and may still hold GPU memory. See `dmesg`.");
  }
}

bool Worker::BehindWrapper() const {
  return session().greeted && Lead().pid() != tree_->main_pid();
}

bool Worker::Vanished() const {
  if (FirstFailure()) return !Lead().ExitCode() && progress().left_ns == 0;
  const Connection::SessionState& said = session();
  return BehindWrapper() && !outlived_wrapper_ && said.restored && !said.finished &&
         !said.leaving && !Lead().ExitCode();
}

bool Worker::JustPrinted(std::string_view text) const {
  return last_output_.tail().find(text) != std::string_view::npos;
}

}  // namespace relight
