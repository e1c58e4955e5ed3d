#include "recovery/workers/worker.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/status_macros.h"
#include "recovery/launch/python_startup.h"
#include "recovery/stacks/request.h"

namespace relight {

absl::StatusOr<std::shared_ptr<Worker>> Worker::Start(EventLoop& loop, Console& console,
                                                      FileThread& files, Launch launch,
                                                      std::optional<Launch> rank_server,
                                                      uint32_t& connections, bool standby) {
  std::shared_ptr<Worker> worker(new Worker(loop, console, files, connections, standby));
  Worker* const self = worker.get();
  ASSIGN_OR_RETURN(self->connections_.emplace_back(), Connection::Create());
  ASSIGN_OR_RETURN(self->listener_, Listener::Create());
  self->new_connections_ = loop.OnReadable(self->listener_.fd(), [self] { self->Accept(); });
  launch.environment[kSocketVariable] = self->listener_.name();
  self->roll_.OpenFor(launch);
  self->stack_file_.OpenFor(launch);

  const auto tap = [self](int stream, std::string_view bytes) {
    self->log_.Append(bytes);
    self->classifier_.Feed(stream, bytes);
    self->last_output_.Append(bytes);
  };
  ASSIGN_OR_RETURN(self->relay_, OutputRelay::Create(loop, console, launch, tap, standby));

  if (rank_server) RETURN_IF_ERROR(self->StartRankServer(*std::move(rank_server), launch));

  // How long the rest may outlive the main process depends on why it ended: see KillAfter.
  launch.linger = absl::InfiniteDuration();
  ProcessTree::Callbacks callbacks;
  callbacks.on_exit = [self](const Exit&) {
    self->exit_ns_ = MonotonicNanos();
    self->ReadMessages();
    self->outlived_wrapper_ = self->Lead().connected();
  };
  callbacks.on_gone = [self](bool stuck) { self->OnGone(stuck); };
  ASSIGN_OR_RETURN(self->tree_, ProcessTree::Start(loop, launch, std::move(callbacks)));
  return worker;
}

absl::Status Worker::StartRankServer(Launch server, Launch& launch) {
  // Only the server keeps it open, so a rank that finds none goes on as a plain process.
  ASSIGN_OR_RETURN(const Listener listener, Listener::Create());
  launch.environment[kRanksVariable] = listener.name();
  server.descriptors[STDIN_FILENO] = listener.fd();
  server.linger = absl::InfiniteDuration();
  ASSIGN_OR_RETURN(
      ranks_, ProcessTree::Start(loop_, server, {nullptr, [this](bool stuck) { OnGone(stuck); }}));
  return absl::OkStatus();
}

TreeUsage Worker::Usage() const {
  const TreeUsage own = tree_->Usage();
  const TreeUsage ranks = ranks_ != nullptr ? ranks_->Usage() : TreeUsage();
  return {own.cpu + ranks.cpu, own.io_bytes + ranks.io_bytes, own.processes + ranks.processes};
}

void Worker::Accept() {
  absl::StatusOr<Channel> channel = listener_.Accept();
  if (!channel.ok()) return;
  const absl::StatusOr<Connection*> connection = FreeConnection();
  if (!connection.ok())
    return console_.Say("cannot serve a process: ", connection.status().message());
  (*connection)->Connect(loop_, *std::move(channel), ++connection_count_);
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
  if (!HasRanks()) return std::nullopt;
  std::vector<RankState> ranks;
  for (const Connection* trainer : Trainers()) ranks.push_back(trainer->AsRank());
  return relight::FirstFailure(ranks, killed_ns_);
}

Connection& Worker::Lead() const {
  if (connections_.size() == 1) return *connections_[0];
  if (const std::optional<RankFailure> failure = FirstFailure()) return *Trainers()[failure->index];
  const auto precedence = [](const std::unique_ptr<Connection>& connection) {
    const Connection::SessionState& session = connection->session();
    return std::tuple(session.fault.has_value(), session.leaving.has_value(), session.ranks > 0,
                      session.refusal && !session.restored, -session.rank);
  };
  return **absl::c_max_element(
      connections_, [&](const auto& a, const auto& b) { return precedence(a) < precedence(b); });
}

AttemptOutcome Worker::Outcome() const {
  const Connection& lead = Lead();
  const RankState trainer = lead.AsRank();
  const TrainerReport& report = trainer.report;
  AttemptOutcome outcome;
  outcome.exit = exit();
  outcome.launch_signal = exit() ? exit()->signal : 0;
  outcome.trainer_exit_code = trainer.exit_code;
  outcome.ended_ns = exit() ? exit_ns_ : MonotonicNanos();
  outcome.has_ranks = HasRanks();
  outcome.behind_wrapper = lead.session().greeted && lead.pid() != tree_->main_pid();
  outcome.vanished = outcome.behind_wrapper && !outlived_wrapper_ && report.restored &&
                     !report.finished && !report.leaving && !trainer.exit_code;
  outcome.hides_failure =
      outcome.behind_wrapper &&
      absl::c_any_of(connections_, [](const auto& one) { return one->FailedAfterLoop(); });
  if (FirstFailure()) {
    outcome.exit = Exit{trainer.exit_code.value_or(1), 0, ""};
    outcome.failed_rank = lead.session().rank;
    outcome.ended_ns = trainer.closed_ns.value_or(outcome.ended_ns);
    outcome.vanished = !trainer.exit_code && trainer.left_ns == 0;
  }
  const std::optional<int64_t> vanished_ns = outcome.vanished ? trainer.closed_ns : std::nullopt;
  outcome.oom_killer_fired =
      exit() && tree_->OomKillerExplains(vanished_ns.value_or(outcome.ended_ns));
  outcome.report = report;
  outcome.steps_done = lead.StepsDone();
  outcome.host_step = lead.progress().host_step;
  outcome.total_steps = lead.progress().total_steps;
  outcome.between_loops = lead.progress().phase == SharedProgress::kBetweenLoops;
  outcome.scopes = ActiveScopes(lead.progress());
  outcome.printed_sticky_error = classifier_.SawStickyError();
  outcome.explained = classifier_.Explain();
  outcome.explained_as_failure = classifier_.ExplainFailure();
  return outcome;
}

void Worker::DrainOutput() {
  relay_->Drain();
  log_.Flush();
}

void Worker::CatchUp() {
  ReadMessages();
  DrainOutput();
}

void Worker::TakeOver() {
  standby_ = false;
  relay_->Release();
}

void Worker::KillAfter(absl::Duration delay) {
  const absl::Duration due = Since(0) + delay;
  if (gone() || killed() || due >= kill_due_) return;
  kill_due_ = due;
  if (delay <= absl::ZeroDuration()) return Kill();
  deadline_ = loop_.After(delay, [this] { Kill(); });
}

std::vector<Descendant> Worker::Processes() const {
  std::vector<Descendant> processes = tree_->Processes();
  if (ranks_ != nullptr) absl::c_copy(ranks_->Processes(), std::back_inserter(processes));
  return processes;
}

bool Worker::IsPaused() const {
  // Where the trainers are known, a helper process that stays stopped is a hang like any other.
  const auto counts = [&](const Descendant& process) {
    return !connected() || process.state == 't' ||
           absl::c_any_of(connections_, [&](const auto& one) { return one->pid() == process.pid; });
  };
  return stack_file_.ShowsPrompt() || absl::c_any_of(Processes(), [&](const Descendant& process) {
           return counts(process) && process.IsSuspended();
         });
}

void Worker::KillAsHung(const std::function<bool()>& cut_short) {
  deadline_ = {};
  killed_ns_ = std::min(killed_ns_, MonotonicNanos());
  std::set<pid_t> with_library;
  for (const auto& connection : connections_) {
    if (connection->connected()) with_library.insert(connection->pid());
  }
  hung_stacks_ = RequestStacks(loop_, stack_file_, Processes(), with_library, cut_short);
  for (ProcessStacks& process : hung_stacks_) AddProgress(process);
  Kill();
}

void Worker::AddProgress(ProcessStacks& process) const {
  for (const Connection* trainer : Trainers()) {
    if (trainer->pid() != process.pid) continue;
    if (HasRanks()) process.rank = trainer->session().rank;
    process.step = trainer->StepsDone();
    process.scope = ActiveScopes(trainer->progress());
  }
}

std::vector<ProcessStacks> Worker::Stacks(bool crashed) const {
  if (!hung_stacks_.empty()) return hung_stacks_;
  if (!crashed && session().fault) return {};  // It aborted over what it had reported.
  const bool is_known = Lead().session().restored || (exit() && exit()->signal != 0);
  ProcessStacks trainer =
      stack_file_.Read(Lead().session().restored ? Lead().pid() : tree_->main_pid());
  if (!trainer.crashed() && crashed && (!is_known || Lead().session().finished)) {
    if (auto crashes = stack_file_.Crashes(); !crashes.empty()) return crashes;
  }
  // A program that has enabled Python's fault handler itself gets that stack in its output.
  if (crashed && trainer.python.empty() && absl::StrContains(last_output_.tail(), kPythonCrash)) {
    ReadPythonStacks(last_output_.tail(), trainer);
  }
  if (!trainer.crashed()) return {};
  AddProgress(trainer);
  return {trainer};
}

void Worker::Kill() {
  deadline_ = {};
  killed_ns_ = std::min(killed_ns_, MonotonicNanos());
  tree_->Kill();
  if (ranks_ != nullptr) ranks_->Kill();
}

void Worker::OnGone(bool stuck) {
  if (tree_->gone()) {
    deadline_ = {};
    new_connections_ = {};
    if (!gone()) ranks_->Kill();
  }
  if (gone()) CatchUp();
  if (stuck) {
    console_.Say(
        "some of the command's processes are stuck in the kernel a minute after "
        "SIGKILL, and may still hold GPU memory. See `dmesg`.");
  }
}

bool Worker::JustPrinted(std::string_view text) const {
  return connections_[0]->session().greeted &&
         last_output_.tail().find(text) != std::string_view::npos;
}

}  // namespace relight
