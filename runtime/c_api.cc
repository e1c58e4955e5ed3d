// The C ABI: checks what callers pass, and turns each Status into a code and a message.
#include "runtime/c_api.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <exception>
#include <memory>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "base/version.h"
#include "checkpoint/format/record.h"
#include "proto/json.h"
#include "relight/relight.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/scopes.h"
#include "runtime/link/in_place.h"
#include "runtime/link/leave.h"
#include "runtime/link/supervise.h"
#include "runtime/run/loop.h"

struct relight_run {
  relight_run(std::unique_ptr<relight::Run> opened, bool is_interpreted)
      : run(std::move(opened)), loop(*run, is_interpreted), link(relight::Link::Current()) {}

  // A forked child has the memory, but none of the threads or mappings.
  bool inherited() const { return link != relight::Link::Current(); }

  std::unique_ptr<relight::Run> run;
  relight::Loop loop;
  relight::Link* link;
  bool returns_stop = false;
};

namespace relight {
namespace {

thread_local std::string last_error;
std::atomic<relight_run*> open_run = nullptr;
std::set<std::string> dirs_said_to_resume;  // Until their runs are opened.

bool IsStop(int code) { return code == kExitStopped || code == kExitInterrupted; }

int Fail(int code, std::string_view message) {
  last_error = message;
  Link* link = Link::Current();
  // For a rank that the error ends with no exit handler, which would pass for a crash.
  if (link != nullptr) link->progress().exit_code = code;
  // No restart would mend these, however the trainer goes on to exit.
  if (link != nullptr && code != 1 && code != kExitUsage && !IsStop(code)) {
    pb::FromWorker note;
    note.mutable_refusal()->set_exit_code(code);
    note.mutable_refusal()->set_message(ValidUtf8(last_error.substr(0, 10'000)));
    link->Note(note);
  }
  return code;
}

template <typename Function>
absl::Status StatusOf(Function function) {
  try {
    return function();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory (std::bad_alloc)");
  }
}

template <typename Function>
int Guarded(Function function) {
  const absl::Status status = StatusOf(function);
  return status.ok() ? 0 : Fail(ExitCodeFor(status, 1), status.message());
}

// Refuses a null among `needed`.
template <typename Function>
int WithRun(relight_run* run, std::initializer_list<const void*> needed, Function function) {
  return Guarded([&]() -> absl::Status {
    if (run == nullptr || std::count(needed.begin(), needed.end(), nullptr) > 0) {
      return MisuseError("an argument is null");
    }
    RETURN_IF_ERROR(RunOf(run).status());
    return function();
  });
}

// For the calls that move the loop on, which a run that has stopped refuses.
template <typename Function>
int InLoop(relight_run* run, std::initializer_list<const void*> needed, Function function) {
  const int code = WithRun(run, needed, [&]() -> absl::Status {
    RETURN_IF_ERROR(run->run->stop());
    return function();
  });
  if (!IsStop(code) || run->returns_stop) return code;
  relight_run_close(run);
  std::exit(code);
}

// Whether the loop's scope is left by a forked child, or on the way out after a stop.
bool IsOnlyUnwinding(const relight_run* run) {
  return run != nullptr && (run->inherited() || !run->run->stop().ok());
}

absl::StatusOr<std::string> Text(const char* text, const char* what) {
  if (text == nullptr) return std::string();
  if (ValidUtf8(text) != text)
    return MisuseError(absl::StrCat(what, " is not UTF-8: ", ValidUtf8(text)));
  return std::string(text);
}

absl::StatusOr<RunSpec> SpecOf(const relight_run_options* given) {
  ASSIGN_OR_RETURN(const relight_run_options options, Sized(given, "relight_run_options"));
  RunSpec spec;
  spec.stream = options.stream;
  spec.uses_cuda = options.uses_cuda != 0 || options.stream != nullptr;
  ASSIGN_OR_RETURN(spec.group, Group::From(options));
  ASSIGN_OR_RETURN(spec.dir, Text(options.dir, "the run directory's name"));
  ASSIGN_OR_RETURN(spec.fingerprint, Text(options.fingerprint, "the fingerprint"));
  for (size_t i = 0; options.settings != nullptr && i < options.setting_count; ++i) {
    ASSIGN_OR_RETURN(const std::string setting, Text(options.settings[i], "a setting"));
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(setting, absl::MaxSplits('=', 1));
    spec.settings[parts.first] = parts.second;
  }
  spec.program = options.program == nullptr
                     ? Program::OfThisProcess()
                     : Program{Crc32c(options.program),
                               {options.arguments, options.arguments + options.argument_count},
                               true};
  spec.was_said_to_resume = dirs_said_to_resume.count(spec.dir) > 0;
  return spec;
}

bool IsARunOpen() {
  const relight_run* run = open_run;
  return run != nullptr && !run->inherited();
}

// The merged options of a run that is yet to be opened, and whether it has state.
absl::StatusOr<pb::ToWorker::Opened> Preview(const RunSpec& spec) {
  pb::ToWorker::Opened opened;
  if (IsARunOpen()) {  // The link serves that run.
    ASSIGN_OR_RETURN(const bool has_state, open_run.load()->run->WillResume(spec.dir));
    opened.set_has_state(has_state);
    opened.mutable_options()->set_dir(spec.dir);
    return opened;
  }
  ASSIGN_OR_RETURN(Link * link, Link::Get());
  ASSIGN_OR_RETURN(opened, OpenDirectory(*link, spec, /*preview=*/true));
  // A standby must leave alone what the worker beside it is writing.
  if (link->standby()) opened.set_has_state(true);
  return opened;
}

absl::Status Give(const Loop::Next& next, int64_t otherwise, int64_t* index, int* more) {
  RETURN_IF_ERROR(next.status());
  *index = next->value_or(otherwise);
  *more = next->has_value();
  return absl::OkStatus();
}

Trainer::Hook HookOf(relight_hook_fn hook, void* user) {
  return [=](int64_t step) {
    if (hook(user, step) == 0) return absl::OkStatus();
    return absl::UnknownError(absl::StrCat("the trainer's hook failed at step ", step));
  };
}

void CheckOpenRunOnExit() {
  if (IsARunOpen()) open_run.load()->run->CheckOnExit(/*may_call_trainer=*/true);
}

// As the loop begins, so that it runs before the destructors of all that is tracked.
void WatchExit(const relight_run& run) {
  if (!run.loop.is_interpreted() && run.run->auditor() == nullptr) std::atexit(CheckOpenRunOnExit);
}

absl::StatusOr<Auditor*> AuditorOf(relight_run* run) {
  if (run->run->auditor() == nullptr) return MisuseError("an audit needs a loop that has begun");
  return run->run->auditor();
}

void SuspendHangTimeout(int change) {
  Link* link = Link::Get().value_or(nullptr);
  if (link == nullptr) return;
  link->progress().last_boundary_ns = MonotonicNanos();
  link->progress().hang_timeout_suspensions += change;
}

}  // namespace

int CodeOf(absl::FunctionRef<absl::Status()> call, int otherwise) {
  const absl::Status status = StatusOf(call);
  if (status.ok()) return 0;
  last_error = status.message();
  return ExitCodeFor(status, otherwise);
}

absl::StatusOr<Run*> RunOf(relight_run* run) {
  if (run == nullptr) return MisuseError("an argument is null");
  if (run->inherited()) return MisuseError("a run cannot be used in a forked child");
  return run->run.get();
}

}  // namespace relight

using relight::Guarded;
using relight::InLoop;
using relight::WithRun;

const char* relight_version() { return relight::kVersion; }
const char* relight_last_error() { return relight::last_error.c_str(); }

int relight_supervise(int argc, char* const* argv) {
  return Guarded([&] { return relight::Supervise(argc, argv); });
}

int relight_choose_in_place(const char* tool, int* in_place) {
  return Guarded([&]() -> absl::Status {
    if (in_place == nullptr) return relight::MisuseError("an argument is null");
    ASSIGN_OR_RETURN(*in_place, relight::ChooseInPlace(absl::NullSafeStringView(tool)));
    return absl::OkStatus();
  });
}

int relight_will_resume(const char* dir, int* resumes) {
  return Guarded([&]() -> absl::Status {
    if (resumes == nullptr) return relight::MisuseError("an argument is null");
    relight::RunSpec spec;
    ASSIGN_OR_RETURN(spec.dir, relight::Text(dir, "the run directory's name"));
    ASSIGN_OR_RETURN(const auto opened, relight::Preview(spec));
    *resumes = opened.has_state();
    relight::dirs_said_to_resume.erase(spec.dir);
    if (!relight::IsARunOpen() && *resumes != 0) relight::dirs_said_to_resume.insert(spec.dir);
    return absl::OkStatus();
  });
}

int relight_is_standby() {
  const relight::Link* link = relight::Link::Get().value_or(nullptr);
  return link != nullptr && link->standby();
}

void relight_note_source(const char* path) {
  relight::Link* link = relight::Link::Current();
  if (link == nullptr || path == nullptr) return;
  relight::pb::FromWorker note;
  note.set_source_file(path);
  link->Note(note);
}

void relight_refuse(int exit_code, const char* message) {
  if (message != nullptr) relight::Fail(exit_code, message);
}

void relight_go_unprotected() {
  relight::pb::FromWorker note;
  note.mutable_unprotected();
  if (relight::Link* link = relight::Link::Current()) link->Note(note);
}

int relight_program_ended(int exit_code) {
  relight::ForgetStop();
  relight::Link* link = relight::Link::Current();
  return link == nullptr ? 0 : Guarded([&] { return link->ProgramEnded(exit_code == 0); });
}

void relight_suspend_hang_timeout() { relight::SuspendHangTimeout(1); }
void relight_resume_hang_timeout() { relight::SuspendHangTimeout(-1); }

int relight_run_open(const relight_run_options* options, relight_run** run) {
  return Guarded([&]() -> absl::Status {
    if (run == nullptr) return relight::MisuseError("an argument is null");
    if (relight::IsARunOpen()) {
      return relight::MisuseError(
          absl::StrCat("the run in ", relight::open_run.load()->run->options().dir(),
                       " is still open. A process has one run at a time: close that one first."));
    }
    ASSIGN_OR_RETURN(const relight::RunSpec spec, relight::SpecOf(options));
    ASSIGN_OR_RETURN(auto opened, relight::Run::Open(spec));
    relight::ForgetStop();
    relight::dirs_said_to_resume.erase(spec.dir);
    relight::open_run = *run = new relight_run(std::move(opened), spec.program.is_interpreted);
    return absl::OkStatus();
  });
}

int relight_run_preview(const relight_run_options* options, const char** dir, const char** mirror,
                        int* resumes) {
  return Guarded([&]() -> absl::Status {
    if (!dir || !mirror || !resumes) return relight::MisuseError("an argument is null");
    ASSIGN_OR_RETURN(const relight::RunSpec spec, relight::SpecOf(options));
    static auto& opened = *new relight::pb::ToWorker::Opened;
    ASSIGN_OR_RETURN(opened, relight::Preview(spec));
    const relight::pb::Options& merged = opened.options();
    *dir = merged.dir().c_str();
    *mirror = merged.mirror().c_str();
    *resumes = opened.has_state() && !(merged.has_resume_step() && merged.resume_step() == 0);
    return absl::OkStatus();
  });
}

void relight_run_close(relight_run* run) {
  if (run == nullptr || run->inherited()) return;
  relight::open_run = nullptr;
  if (const int code = Guarded([&] { return run->loop.Close(); })) {
    if (!relight::IsStop(code)) relight::SayText(relight::last_error);
    std::exit(code);  // Nobody else is left to act on it.
  }
  delete run;
}

void relight_return_stop(relight_run* run) {
  if (run != nullptr) run->returns_stop = true;
}

int relight_settle_seed(relight_run* run, uint32_t launched, int64_t saved) {
  return WithRun(run, {}, [&]() -> absl::Status {
    RETURN_IF_ERROR(run->run->Saved().status());
    return run->run->SettleSeed(launched,
                                saved < 0 ? std::nullopt : std::optional<uint32_t>(saved));
  });
}

int relight_ranks(relight_run* run, int32_t* rank, int32_t* ranks, int32_t* saved_ranks) {
  return WithRun(run, {rank, ranks, saved_ranks}, [&] {
    *rank = run->run->group().rank();
    *ranks = run->run->group().size();
    *saved_ranks = run->run->saved_ranks();
    return absl::OkStatus();
  });
}

int relight_allows_changes(const relight_run* run) {
  return run != nullptr && run->run->options().allow_changes();
}

int relight_add_stream(relight_run* run, void* stream) {
  return WithRun(run, {}, [&] {
    run->run->trainer().AddStream(stream);
    return absl::OkStatus();
  });
}

int relight_track(relight_run* run, const relight_tensor* tensor) {
  return WithRun(run, {}, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const relight_tensor known, relight::Sized(tensor, "relight_tensor"));
    if (known.name == nullptr) return relight::MisuseError("a tracked tensor needs a name");
    return run->run->trainer().Track(known);
  });
}

int relight_track_blob(relight_run* run, const char* name, relight_save_fn save,
                       relight_load_fn load, void* user) {
  return WithRun(run, {name},
                 [&] { return run->run->trainer().TrackBlob(name, {save, load, user}); });
}

int relight_scan_as(relight_run* run, const char* name, int32_t dtype) {
  return WithRun(run, {name}, [&] {
    return run->run->tracked().ScanAs(name, static_cast<relight::pb::DType>(dtype));
  });
}

int relight_untrack(relight_run* run, const char* name) {
  return WithRun(run, {name}, [&] { return run->run->tracked().Untrack(name); });
}

int relight_saved_count(relight_run* run, size_t* count) {
  return WithRun(run, {count}, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto* saved, run->run->PeekSaved());
    *count = saved->entries_size();
    return absl::OkStatus();
  });
}

int relight_saved_entry(relight_run* run, size_t index, relight_tensor* entry) {
  return WithRun(run, {entry}, [&]() -> absl::Status {
    RETURN_IF_ERROR(relight::Sized(entry, "relight_tensor").status());
    ASSIGN_OR_RETURN(const auto* saved, run->run->PeekSaved());
    if (index >= static_cast<size_t>(saved->entries_size())) {
      return relight::MisuseError(absl::StrCat("there is no saved entry number ", index));
    }
    const relight::pb::Entry& found = saved->entries(index);
    const auto of_place = [&](const auto& numbers) -> const int64_t* {
      static constexpr int64_t kOfAScalar = 0;  // An empty list may have no address.
      if (!found.has_place()) return nullptr;
      return numbers.empty() ? &kOfAScalar : reinterpret_cast<const int64_t*>(numbers.data());
    };
    const relight_tensor described = {
        entry->size,
        found.name().c_str(),
        nullptr,
        found.dtype(),
        found.kind() == relight::pb::Entry::VALUE ? uint32_t{RELIGHT_PLAIN_VALUE} : 0U,
        reinterpret_cast<const int64_t*>(found.shape().data()),
        static_cast<size_t>(found.shape_size()),
        of_place(found.place().whole_shape()),
        of_place(found.place().offset())};
    std::memcpy(entry, &described, std::min(entry->size, sizeof described));
    return absl::OkStatus();
  });
}

int relight_saved_read(relight_run* run, const char* name, void* data, size_t length) {
  return WithRun(run, {name, length == 0 ? name : data}, [&]() -> absl::Status {
    return run->run->ReadSaved(name, {static_cast<char*>(data), length});
  });
}

int relight_saved_move(relight_run* run, const char* name) {
  return WithRun(run, {name}, [&] { return run->run->MoveSaved(name); });
}

int relight_on_trim_cache(relight_run* run, relight_hook_fn hook, void* user) {
  return WithRun(run, {reinterpret_cast<void*>(hook)}, [&] {
    run->run->trainer().OnTrimCache(relight::HookOf(hook, user));
    return absl::OkStatus();
  });
}

int relight_on_restore(relight_run* run, relight_hook_fn hook, void* user) {
  return WithRun(run, {reinterpret_cast<void*>(hook)}, [&] {
    run->run->trainer().OnRestore(relight::HookOf(hook, user));
    return absl::OkStatus();
  });
}

int relight_on_skip(relight_run* run, relight_hook_fn hook, void* user) {
  return WithRun(run, {reinterpret_cast<void*>(hook)}, [&] {
    run->run->trainer().OnSkip(relight::HookOf(hook, user));
    return absl::OkStatus();
  });
}

int relight_on_refresh(relight_run* run, relight_hook_fn hook, void* user) {
  return WithRun(run, {reinterpret_cast<void*>(hook)}, [&] {
    run->run->tracked().OnRefresh(
        [run, call = relight::HookOf(hook, user)] { return call(run->loop.step()); });
    return absl::OkStatus();
  });
}

int relight_digest(relight_run* run, uint64_t* digest) {
  return WithRun(run, {digest}, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(*digest, run->run->trainer().Digest());
    return absl::OkStatus();
  });
}

int relight_restore(relight_run* run, int64_t total_steps, int64_t* step, int* more) {
  return InLoop(run, {step, more}, [&] {
    relight::WatchExit(*run);
    const relight::Loop::Next next = run->loop.FirstStep(total_steps);
    return relight::Give(next, run->loop.step(), step, more);
  });
}

int relight_step_done(relight_run* run, int64_t* step, int* more) {
  return InLoop(run, {step, more}, [&] {
    const relight::Loop::Next next = run->loop.StepDone();
    return relight::Give(next, run->loop.step(), step, more);
  });
}

int relight_finish(relight_run* run, int mid_step) {
  if (run != nullptr && run->inherited()) return 0;  // A forked child that leaves the loop's scope.
  return InLoop(run, {}, [&] { return run->loop.Finish(mid_step != 0); });
}

int relight_leave_loop(relight_run* run, int mid_step) {
  if (relight::IsOnlyUnwinding(run)) return 0;
  return InLoop(run, {}, [&] { return run->loop.Leave(mid_step != 0); });
}

int relight_next_epoch(relight_run* run, int64_t total_epochs, int64_t* epoch, int* more) {
  return InLoop(run, {epoch, more}, [&] {
    relight::WatchExit(*run);
    return relight::Give(run->loop.NextEpoch(total_epochs), total_epochs, epoch, more);
  });
}

int relight_next_batch(relight_run* run, int64_t total_batches, int64_t* batch, int* more) {
  return InLoop(run, {batch, more}, [&] {
    return relight::Give(run->loop.NextBatch(total_batches), total_batches, batch, more);
  });
}

int relight_leave_batches(relight_run* run) {
  if (relight::IsOnlyUnwinding(run)) return 0;
  return InLoop(run, {}, [&] { return run->loop.LeaveBatches(); });
}

void relight_abandon_batches(relight_run* run) {
  if (run != nullptr) run->loop.AbandonBatches();
}

int64_t relight_inner_loops(const relight_run* run) {
  return run == nullptr ? 0 : run->loop.inner_loops();
}

int64_t relight_loop_to_reenter(const relight_run* run) {
  return run == nullptr ? -1 : run->loop.loop_to_reenter();
}

int64_t relight_step(const relight_run* run) { return run == nullptr ? 0 : run->loop.step(); }

int relight_before_update(relight_run* run) {
  return WithRun(run, {}, [&] { return run->run->trainer().BeforeUpdate(); });
}

int relight_still_reads(const relight_run* run) {
  return run != nullptr && !run->inherited() &&
         run->run->trainer().device()->ReadsUnguardedMemory();
}

int relight_save(relight_run* run) {
  return WithRun(run, {}, [&] {
    run->run->AskForSave();
    return absl::OkStatus();
  });
}

int relight_metric(relight_run* run, const char* name, double value) {
  return WithRun(run, {name}, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const std::string checked, relight::Text(name, "a metric's name"));
    run->run->Metric(checked, value);
    return absl::OkStatus();
  });
}

int relight_is_repeat() {
  relight::Auditor* auditor =
      relight::IsARunOpen() ? relight::open_run.load()->run->auditor() : nullptr;
  return auditor != nullptr && auditor->is_repeat();
}

int relight_reject_step(const char* reason) {
  return Guarded([&] {
    if (!relight::IsARunOpen())
      return relight::MisuseError("no run is open, so no step can be rejected");
    return relight::open_run.load()->run->RejectStep(relight::ValidUtf8(reason ? reason : ""));
  });
}

void relight_give_up() { relight::CheckOpenRunOnExit(); }

int relight_audits(relight_run* run) {
  return run != nullptr && run->run->auditor() != nullptr && run->run->auditor()->is_on();
}

int relight_audit_ignore(relight_run* run, const char* prefix) {
  return WithRun(run, {prefix}, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(relight::Auditor * auditor, relight::AuditorOf(run));
    auditor->Ignore(prefix);
    return absl::OkStatus();
  });
}

int relight_audit_loss(relight_run* run, double loss) {
  return WithRun(run, {}, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(relight::Auditor * auditor, relight::AuditorOf(run));
    auditor->NoteMetric("loss", loss);
    return absl::OkStatus();
  });
}

int relight_audit_begin(relight_run* run, int may_span, int* repeats) {
  return WithRun(run, {repeats}, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(*repeats, run->loop.BeginAudit(may_span != 0));
    return absl::OkStatus();
  });
}

int relight_audit_end(relight_run* run, int* goes_back) {
  return WithRun(run, {goes_back}, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(*goes_back, run->loop.EndAudit());
    return absl::OkStatus();
  });
}

int relight_audit_changed(relight_run* run, const char* prefix) {
  relight::Auditor* auditor = run != nullptr ? run->run->auditor() : nullptr;
  return auditor == nullptr || prefix == nullptr || auditor->HasChanged(prefix);
}

int relight_audit_go_back(relight_run* run) {
  return WithRun(run, {}, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(relight::Auditor * auditor, relight::AuditorOf(run));
    return auditor->GoBack();
  });
}

int relight_call_failed(int32_t api, int32_t status, const char* status_name, const char* call,
                        const char* file, int32_t line) {
  constexpr size_t kLongestCall = 200;
  std::string_view text = call != nullptr ? call : "a call";
  const std::string where = relight::ValidUtf8(absl::StrCat(
      text.substr(0, kLongestCall), file != nullptr ? absl::StrCat(" at ", file, ":", line) : ""));
  relight::last_error =
      relight::JudgeFailure(static_cast<relight_api>(api), status, status_name, where);
  return 1;
}

void relight_probe(const char* noticed_by) {
  relight::Probe(relight::ValidUtf8(noticed_by != nullptr ? noticed_by : "a probe"));
}

void relight_scope_enter(void* stream, const char* name) {
  relight::EnterScope(static_cast<CUstream>(stream), name != nullptr ? name : "unnamed");
}

void relight_scope_leave(void* stream) { relight::LeaveScope(static_cast<CUstream>(stream)); }
