// Relight for C++17. Header-only, over the C ABI; it needs no CUDA header.
//
//   relight::Supervise(argc, argv);
//   relight::Run run("runs/mnist", stream);
//   run.Track("weights", weights, {rows, columns});
//   for (int64_t step : run.Steps(100'000)) TrainStep(step);
#ifndef RELIGHT_RELIGHT_HPP_
#define RELIGHT_RELIGHT_HPP_

#include <array>
#include <complex>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "relight/addresses.hpp"
#include "relight/engines.hpp"
#include "relight/relight.h"
#include "relight/shape.hpp"
#include "relight/unwind.hpp"

struct CUstream_st;
struct __half;         // NOLINT(*-reserved-identifier)
struct __nv_bfloat16;  // NOLINT(*-reserved-identifier)

namespace relight {

// Left uncaught, it ends the program with its message and exit code.
class Error : public std::runtime_error {
 public:
  Error(int exit_code, const std::string& message)
      : std::runtime_error(message), exit_code_(exit_code) {}
  int exit_code() const { return exit_code_; }

 private:
  int exit_code_;
};

namespace internal {

[[noreturn]] inline void Exit(int exit_code, const char* message) {
  std::fprintf(stderr, "relight: %s\n", message);
  std::fflush(nullptr);
  std::_Exit(exit_code);
}

inline std::terminate_handler previous_terminate_handler = nullptr;

[[noreturn]] inline void Terminate() {
  if (stop_exit_code != 0) std::exit(stop_exit_code);  // As at a thread that is still joinable.
  relight_probe("an uncaught exception");
  relight_give_up();
  try {
    if (std::current_exception()) throw;
  } catch (const Error& error) {
    Exit(error.exit_code(), error.what());
  } catch (...) {  // NOLINT(bugprone-empty-catch): the previous handler describes it.
  }
  if (previous_terminate_handler != nullptr) previous_terminate_handler();
  std::abort();
}

inline void ExitPlainlyOnUncaughtError() {
  [[maybe_unused]] static const auto once = previous_terminate_handler =
      std::set_terminate(Terminate);
}

inline void UnwindIfStopped(int code) {
  if (code == 75 || code == 130) UnwindAndExit(code);
}

inline void ThrowIfFailed(int code) {
  if (code == 0) return;
  UnwindIfStopped(code);
  ExitPlainlyOnUncaughtError();
  throw Error(code, relight_last_error());
}

template <typename T>
constexpr int32_t DTypeOf() {  // -1 if T is no number.
  if constexpr (std::is_same_v<T, float>) return RELIGHT_F32;
  if constexpr (std::is_same_v<T, double>) return RELIGHT_F64;
  if constexpr (std::is_same_v<T, __half>) return RELIGHT_F16;
  if constexpr (std::is_same_v<T, __nv_bfloat16>) return RELIGHT_BF16;
  if constexpr (std::is_integral_v<T>) {
    if (sizeof(T) > 8) return -1;
    const int32_t is_signed = std::is_signed_v<T> ? 1 : 0;
    return std::is_same_v<T, bool> ? RELIGHT_BOOL : 2 * __builtin_ctz(sizeof(T)) + is_signed;
  }
  return -1;
}

// The floating-point type that T is, or is an array of. -1 if there is none.
template <typename T>
inline constexpr int32_t kFloatsIn =
    DTypeOf<T>() >= RELIGHT_F16 && DTypeOf<T>() <= RELIGHT_F64 ? DTypeOf<T>() : -1;
template <typename T, size_t kCount>
inline constexpr int32_t kFloatsIn<T[kCount]> = kFloatsIn<T>;
template <typename T, size_t kCount>
inline constexpr int32_t kFloatsIn<std::array<T, kCount>> = kFloatsIn<T>;
template <typename T>
inline constexpr int32_t kFloatsIn<std::complex<T>> = kFloatsIn<T>;

// Gives false after its one message, so that the caller can leave out what would add more.
template <typename T>
constexpr bool CheckStorable() {
  if constexpr (std::is_const_v<T>) {
    static_assert(kNever<T>, "a restore must be able to write it, so it cannot be const");
  } else if constexpr (DTypeOf<T>() >= 0) {  // NOLINT(bugprone-branch-clone): T may be incomplete.
    return true;
  } else if constexpr (std::is_void_v<T>) {
    static_assert(kNever<T>, "a void* needs a dtype, such as RELIGHT_F32, before its shape");
  } else if constexpr (!std::is_trivially_copyable_v<T>) {
    static_assert(kNever<T>, "give Track a save and a load function");
  } else if constexpr (HoldsAddress<T>()) {
    static_assert(
        kNever<T>,
        "this would save an address. Track what it points at, with a pointer and a shape");
  } else {
    return true;
  }
  return false;
}

// A range of indices for a range-for. It must be looped over once, where it is made.
class Loop {
 public:
  using Advance = std::function<bool(int64_t& index)>;
  struct End {};
  struct Iterator {
    Loop* loop;
    int64_t operator*() const { return loop->index_; }
    void operator++() { loop->Next(); }
    bool operator!=(End) const { return loop->in_body_; }
  };

  Loop(Advance advance, std::function<int()> on_break,
       std::function<void()> on_exception = relight_give_up)
      : advance_(std::move(advance)),
        on_break_(std::move(on_break)),
        on_exception_(std::move(on_exception)) {}
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() noexcept(false) {
    // A range-for shows a `break` only here. An exception leaves the step half done.
    if (!in_body_) return;
    if (std::uncaught_exceptions() > exceptions_) {
      on_exception_();
    } else if (const int code = on_break_()) {
      UnwindIfStopped(code);
      Exit(code, relight_last_error());
    }
  }

  Iterator begin() {
    Next();
    return {this};
  }
  End end() const { return {}; }

 private:
  void Next() {
    in_body_ = false;
    in_body_ = advance_(index_);
  }

  Advance advance_;
  std::function<int()> on_break_;
  std::function<void()> on_exception_;
  int64_t index_ = 0;
  bool in_body_ = false;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace internal

// Call it first in main. Returns only in a worker; a no-op under `relight run`. Under a debugger or
// a profiler, or with RELIGHT_SUPERVISE=0, it says so and returns: the program runs in place.
inline void Supervise(int argc, char** argv) {
  internal::ThrowIfFailed(relight_supervise(argc, argv));
  internal::ExitPlainlyOnUncaughtError();
}

// Whether a Run in `dir` will resume from saved state. For a log, see log.hpp.
inline bool WillResume(const std::string& dir) {
  int resumes = 0;
  internal::ThrowIfFailed(relight_will_resume(dir.c_str(), &resumes));
  return resumes != 0;
}

// Whether this process waits to take over. It may do a throwaway step to warm up before the loop.
inline bool IsStandby() { return relight_is_standby() != 0; }

// Whether --audit is running this step again. A repeat may leave out its output.
inline bool IsRepeat() { return relight_is_repeat() != 0; }

// Declares the step under way bad, as for a loss that is NaN. The run goes back to an earlier
// state.
[[noreturn]] inline void RejectStep(const std::string& reason = "") {
  const int code = relight_reject_step(reason.c_str());
  internal::ExitPlainlyOnUncaughtError();
  throw Error(code, relight_last_error());
}

// While one lives, no silence counts as a hang.
class NoHangTimeout {
 public:
  NoHangTimeout() { relight_suspend_hang_timeout(); }
  NoHangTimeout(const NoHangTimeout&) = delete;
  NoHangTimeout& operator=(const NoHangTimeout&) = delete;
  ~NoHangTimeout() { relight_resume_hang_timeout(); }
};

struct Options {
  // Describes the configuration. State saved under another fingerprint is refused.
  std::string fingerprint;
  // Options of `relight run`, by flag name. Flags and the environment beat them.
  std::map<std::string, std::string> settings;

  // For one rank of a job: replaces each value with its least over all ranks, or throws. If `ranks`
  // is 0, both numbers come from the launcher's variables.
  std::function<void(int64_t* values, size_t count)> minimum = nullptr;
  int rank = 0;
  int ranks = 0;

  Options& Set(const std::string& name, std::string value) {
    settings[name] = std::move(value);
    return *this;
  }
  template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Options& Set(const std::string& name, Number value) {
    return Set(name, std::to_string(value));
  }
};

struct SavedEntry {
  relight_dtype dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t> whole_shape = {};  // Of a shard that has a place.
};

// A training run that resumes by itself. Methods throw Error. Tracked memory is borrowed, and must
// outlive the loop.
class Run {
 public:
  // For a CPU trainer, or one on CUDA's legacy default stream.
  explicit Run(const std::string& dir, const Options& options = {}) {
    Open(dir, nullptr, false, options);
  }
  Run(const std::string& dir, CUstream_st* stream, const Options& options = {}) {
    Open(dir, stream, stream != nullptr, options);
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() { relight_run_close(run_); }

  // Names another stream that writes tracked state.
  void AddStream(CUstream_st* stream) { Check(relight_add_stream(run_, stream)); }

  // A tensor in device, managed or host memory. In the loop, call it again when the address or
  // shape changes.
  template <typename T>
  void Track(const std::string& name, T* data, const internal::Shape& shape, uint32_t flags = 0) {
    if constexpr (!internal::CheckStorable<T>()) {
      return;
    } else if constexpr (internal::DTypeOf<T>() >= 0) {
      Track(name, data, static_cast<relight_dtype>(internal::DTypeOf<T>()), shape, flags);
    } else {
      internal::Shape bytes = shape;
      bytes.push_back(sizeof(T));
      Track(name, data, RELIGHT_U8, bytes, flags);
      ScanFloats<T>(name, flags);
    }
  }
  void Track(const std::string& name, void* data, relight_dtype dtype, const internal::Shape& shape,
             uint32_t flags = 0) {
    const relight_tensor tensor{sizeof tensor, name.c_str(), data,    dtype,  flags,
                                shape.data(),  shape.size(), nullptr, nullptr};
    Check(relight_track(run_, &tensor));
  }
  template <typename T>
  void Track(const std::string&, T*, const internal::Shape&, relight_dtype) {
    static_assert(internal::kNever<T>, "A dtype is no flag. The dtype comes before the shape");
  }
  void Track(const std::string&, void*, relight_dtype, const internal::Shape&,
             relight_dtype) = delete;

  // The same with a count for the shape. Flags are then given by name, or `rows, columns` would
  // pass for a count and flags.
  template <typename T, typename Count, typename Flags = internal::Flags,
            typename = std::enable_if_t<internal::kIsCount<Count> && internal::kIsFlags<Flags>>>
  void Track(const std::string& name, T* data, const Count& count, Flags flags = {}) {
    Track(name, data, internal::Shape{count}, flags);
  }
  template <typename Count, typename Flags = internal::Flags,
            typename = std::enable_if_t<internal::kIsCount<Count> && internal::kIsFlags<Flags>>>
  void Track(const std::string& name, void* data, relight_dtype dtype, const Count& count,
             Flags flags = {}) {
    Track(name, data, dtype, internal::Shape{count}, flags);
  }

  // A shard that says where it lies, so that any number of ranks can load it.
  template <typename T>
  void TrackShard(const std::string& name, T* data, const Shard& shard, uint32_t flags = 0) {
    if constexpr (!internal::CheckStorable<T>()) {
      return;
    } else if constexpr (internal::DTypeOf<T>() >= 0) {
      TrackShard(name, data, static_cast<relight_dtype>(internal::DTypeOf<T>()), shard, flags);
    } else {
      Shard bytes = shard;
      bytes.shape.push_back(sizeof(T));
      bytes.offset.push_back(0);
      bytes.whole_shape.push_back(sizeof(T));
      TrackShard(name, data, RELIGHT_U8, bytes, flags);
      ScanFloats<T>(name, flags);
    }
  }
  void TrackShard(const std::string& name, void* data, relight_dtype dtype, const Shard& shard,
                  uint32_t flags = 0) {
    const size_t rank = shard.shape.size();
    if (rank == 0 || shard.offset.size() != rank || shard.whole_shape.size() != rank) {
      throw Error(64, "cannot track '" + name +
                          "': its shape, offset and whole shape need a number for each dimension");
    }
    const relight_tensor tensor{sizeof tensor,
                                name.c_str(),
                                data,
                                dtype,
                                flags,
                                shard.shape.data(),
                                rank,
                                shard.whole_shape.data(),
                                shard.offset.data()};
    Check(relight_track(run_, &tensor));
  }

  // A plain variable, such as a counter, a struct or a random engine; or a vector or string, whose
  // length may change. Vectors and arrays of floating-point numbers are scanned for NaN.
  template <typename T>
  void Track(const std::string& name, T& value) {
    TrackVariable(name, value, 0);
  }
  // The same with RELIGHT_ALLOW_NON_FINITE. A template, so that a shape is never taken for it.
  template <typename T, typename Flag,
            typename = std::enable_if_t<std::is_same_v<Flag, internal::Flag>>>
  void Track(const std::string& name, T& value, Flag flag) {
    if (flag != RELIGHT_ALLOW_NON_FINITE) {
      throw Error(64, "cannot track '" + name + "': that flag needs a pointer and a shape");
    }
    TrackVariable(name, value, flag);
  }

  // Anything else, as bytes.
  void Track(const std::string& name, std::function<std::string()> save,
             std::function<void(std::string_view)> load) {
    auto keep_and_view = [save = std::move(save), bytes = std::string()]() mutable {
      bytes = save();
      return std::string_view(bytes);
    };
    TrackBlob(name, std::move(keep_and_view), std::move(load));
  }

  // Being const, it is the worst match for any call.
  void Track(internal::Anything, internal::WrongCall, internal::Anything = {},
             internal::Anything = {}, internal::Anything = {}) const {}

  void Untrack(const std::string& name) {
    Check(relight_untrack(run_, name.c_str()));
    engines_.Remove(name);
  }

  // For adapters, before Track. It lets `object` have a name again that it had before, or whose
  // last object has said by `is_gone` that the trainer no longer has it.
  void Claim(const std::string& name, const void* object, std::function<bool()> is_gone = nullptr) {
    Owner& owner = owners_[name];
    if (owner.object == object || (owner.is_gone && owner.is_gone())) {
      relight_untrack(run_, name.c_str());  // It fails if the trainer has done so.
    }
    owner = {object, std::move(is_gone)};
  }

  // For adapters: has a tracked generator seeded anew on a new rank, as an engine of <random> is.
  void NoteGenerator(const std::string& name, std::function<uint64_t()> hash_of_state,
                     std::function<void(std::seed_seq&)> seed) {
    if (minimum_) engines_.Add(name, std::move(hash_of_state), std::move(seed));
  }

  // Before the loop: the entries of the state that will be restored, so that their destinations can
  // be made. Empty in a new run.
  std::map<std::string, SavedEntry> Saved() {
    size_t count = 0;
    Check(relight_saved_count(run_, &count));
    std::map<std::string, SavedEntry> entries;
    for (size_t i = 0; i < count; ++i) {
      relight_tensor entry{};
      entry.size = sizeof entry;
      Check(relight_saved_entry(run_, i, &entry));
      entries[entry.name] = {static_cast<relight_dtype>(entry.dtype),
                             {entry.shape, entry.shape + entry.rank}};
      if (entry.whole_shape == nullptr) continue;
      entries[entry.name].whole_shape.assign(entry.whole_shape, entry.whole_shape + entry.rank);
    }
    return entries;
  }
  void ReadSaved(const std::string& name, void* host_memory, size_t length) {
    Check(relight_saved_read(run_, name.c_str(), host_memory, length));
  }

  // Optional, after tracking each destination that is made from Saved(). See relight_saved_move.
  void MoveSaved(const std::string& name) { Check(relight_saved_move(run_, name.c_str())); }

  // Runs after saved state is restored, to rebuild what derives from it, and before a repeat. When
  // an epoch loop resumes mid-epoch it runs twice: before the epoch's first line, and before the
  // batch.
  void OnRestore(std::function<void(int64_t step)> hook) {
    Check(relight_on_restore(run_, CallHook, &hooks_.emplace_back(Hook{this, std::move(hook)})));
  }
  // From the restore hooks on: whether the saved job lacked this rank, which is then a copy of
  // another. Tracked generators of <random> and LibTorch are seeded anew; seed any other here.
  bool IsNewRank() {
    const Ranks now = GetRanks();
    return now.saved > 0 && now.own >= now.saved && !IsRepeat();
  }
  // Runs in place of a step that --skip-budget leaves out, to move the data on.
  void OnSkip(std::function<void(int64_t step)> hook) {
    Check(relight_on_skip(run_, CallHook, &hooks_.emplace_back(Hook{this, std::move(hook)})));
  }

  // The steps that are left of 0 to total - 1. After a `break` or a `return`, the next command
  // goes on from a whole step before it.
  internal::Loop Steps(int64_t total) {
    auto advance = [this, total, first = true](int64_t& step) mutable {
      int more = 0;
      BeforeRestore();
      Check(std::exchange(first, false) ? relight_restore(run_, total, &step, &more)
                                        : relight_step_done(run_, &step, &more));
      if (total == 0 && step > 0)
        throw Error(65, "the loop has no steps, but its run has done some");
      if (total == 0) Check(relight_finish(run_, 0));  // To the C ABI, 0 is "unknown".
      return more != 0 && total != 0;
    };
    return {advance, Leaving()};
  }

  // for (int64_t epoch : run.Epochs(10)) {
  //   Shuffle(epoch);
  //   for (int64_t batch : run.Batches(count)) TrainStep(batch);
  //   Validate();
  // }
  // The code around the inner loop takes effect on tracked state exactly once an epoch.
  internal::Loop Epochs(int64_t total) { return {Advancing(relight_next_epoch, total), Leaving()}; }
  internal::Loop Batches(int64_t total) {
    return {Advancing(relight_next_batch, total), Leaving(),
            [this] { relight_abandon_batches(run_); }};
  }
  // For data of unknown length. `fetch` runs first in each step, and says whether that batch
  // exists.
  internal::Loop BatchesWhile(std::function<bool(int64_t batch)> fetch) {
    auto advance = [next = Advancing(relight_next_batch, INT64_MAX),
                    end = Advancing(relight_next_batch, -1), fetch = std::move(fetch)](
                       int64_t& batch) { return next(batch) && (fetch(batch) || end(batch)); };
    return {advance, Leaving(), [this] { relight_abandon_batches(run_); }};
  }

  // For a trainer that owns its loop. Both give the step to do next.
  //   for (int64_t step = run.Restore(total); step < total; step = run.StepDone()) TrainStep(step);
  // Finish, after the last StepDone, marks the run as finished before its total or without one.
  int64_t Restore(int64_t total = 0) {
    int64_t step = 0;
    int more = 0;
    BeforeRestore();
    Check(relight_restore(run_, total, &step, &more));
    finished_ = more == 0;
    return finished_ && step < total ? total : step;
  }
  int64_t StepDone() {
    int64_t step = 0;
    int more = 0;
    Check(relight_step_done(run_, &step, &more));
    finished_ = more == 0;
    return step;
  }
  // With `mid_step`, as before a `break` at the end of a step, the step under way counts as done.
  void Finish(bool mid_step = false) {
    Check(relight_finish(run_, mid_step));
    finished_ = true;
  }
  // Whether such a loop has nothing left to do.
  bool finished() const { return finished_; }

  // For the C ABI.
  relight_run* handle() { return run_; }

  int64_t step() const { return relight_step(run_); }

  // Optional, in every step: the GPU work queued so far in this step only reads tracked state.
  void BeforeUpdate() { Check(relight_before_update(run_)); }
  // Asks for a checkpoint at the next step boundary.
  void Save() { Check(relight_save(run_)); }
  // Records a measurement, for the journal and for --keep-best.
  void Metric(const std::string& name, double value) {
    Check(relight_metric(run_, name.c_str(), value));
  }

  // A checksum over all tracked state, in hex. Waits for the stream.
  std::string Digest() {
    uint64_t digest = 0;
    Check(relight_digest(run_, &digest));
    char hex[17];
    std::snprintf(hex, sizeof hex, "%016llx", static_cast<unsigned long long>(digest));
    return hex;
  }

 private:
  struct Blob {
    Run* run;
    std::function<std::string_view()> save;
    std::function<void(std::string_view)> load;
  };
  struct Owner {
    const void* object = nullptr;
    std::function<bool()> is_gone;
  };
  struct Hook {
    Run* run;
    std::function<void(int64_t)> call;
  };

  struct Ranks {
    int32_t own = 0;
    int32_t count = 0;
    int32_t saved = 0;
  };

  Ranks GetRanks() {
    Ranks ranks;
    Check(relight_ranks(run_, &ranks.own, &ranks.count, &ranks.saved));
    return ranks;
  }

  void Open(const std::string& dir, void* stream, bool uses_cuda, const Options& options) {
    std::vector<std::string> settings;
    std::vector<const char*> pointers;
    settings.reserve(options.settings.size());
    pointers.reserve(options.settings.size());
    for (const auto& [name, value] : options.settings) {
      pointers.push_back(settings.emplace_back(name).append("=").append(value).c_str());
    }
    minimum_ = options.minimum;
    const relight_run_options c_options{sizeof c_options,
                                        dir.c_str(),
                                        stream,
                                        uses_cuda,
                                        options.fingerprint.c_str(),
                                        pointers.data(),
                                        pointers.size(),
                                        minimum_ ? CallMinimum : nullptr,
                                        this,
                                        options.rank,
                                        options.ranks,
                                        nullptr,
                                        nullptr,
                                        0};
    internal::ExitPlainlyOnUncaughtError();
    Check(relight_run_open(&c_options, &run_));
    relight_return_stop(run_);
    if (!minimum_) return;
    OnRestore([this](int64_t) {
      const Ranks now = GetRanks();
      if (now.count > now.saved && !IsRepeat()) engines_.SetApart(now.own, now.saved, minimum_);
    });
  }

  void BeforeRestore() {
    if (!std::exchange(loop_has_begun_, true)) engines_.NoteSeeds();
  }

  void Check(int code) {
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
    internal::ThrowIfFailed(code);
  }

  // Exceptions must not cross the C ABI. Check throws them again on this side.
  template <typename Function>
  int Guarded(Function function) noexcept {
    try {
      function();
      return 0;
    } catch (...) {
      thrown_ = std::current_exception();
      return 1;
    }
  }

  static int CallMinimum(void* user, int64_t* values, size_t count) {
    try {
      static_cast<Run*>(user)->minimum_(values, count);
      return 0;
    } catch (const std::exception& error) {
      std::fprintf(stderr, "relight: the ranks' collective failed: %s\n", error.what());
    } catch (...) {  // NOLINT(bugprone-empty-catch): the library reports the failure.
    }
    return 1;
  }

  static int CallHook(void* user, int64_t step) {
    auto& hook = *static_cast<Hook*>(user);
    return hook.run->Guarded([&] { hook.call(step); });
  }

  std::function<int()> Leaving() {
    return [this] { return relight_leave_loop(run_, 1); };
  }

  internal::Loop::Advance Advancing(int (*next)(relight_run*, int64_t, int64_t*, int*),
                                    int64_t total) {
    return [this, next, total](int64_t& index) {
      int more = 0;
      BeforeRestore();
      Check(next(run_, total, &index, &more));
      return more != 0;
    };
  }

  template <typename T>
  void ScanFloats(const std::string& name, uint32_t flags) {
    constexpr int32_t kFloats = internal::kFloatsIn<T>;
    if (kFloats < 0) return;
    const bool allowed = (flags & (RELIGHT_ALLOW_NON_FINITE | RELIGHT_PLAIN_VALUE)) != 0;
    Check(relight_scan_as(run_, name.c_str(), allowed ? int32_t{RELIGHT_U8} : kFloats));
  }

  template <typename T>
  void TrackVariable(const std::string& name, T& value, uint32_t flags) {
    if constexpr (internal::CheckStorable<T>()) Track(name, &value, {}, RELIGHT_PLAIN_VALUE);
    if constexpr (internal::kIsEngine<T>) {
      if (minimum_) engines_.Add(name, value);
    }
    // One number may well be infinite, as the best loss so far is.
    if constexpr (internal::DTypeOf<T>() < 0) ScanFloats<T>(name, flags);
  }
  template <typename T>
  void TrackVariable(const std::string& name, std::vector<T>& values, uint32_t flags) {
    if constexpr (std::is_same_v<T, bool>) {
      static_assert(internal::kNever<T>, "use a std::vector<char>, which has bytes to save");
    } else if constexpr (internal::CheckStorable<T>()) {
      TrackResizable(name, values);
    }
    ScanFloats<T>(name, flags);
  }
  void TrackVariable(const std::string& name, std::string& text, uint32_t /*flags*/) {
    TrackResizable(name, text);
  }

  template <typename Container>
  void TrackResizable(const std::string& name, Container& values) {
    using Element = typename Container::value_type;
    Claim(name, &values);
    auto save = [&values] {
      return std::string_view(reinterpret_cast<const char*>(values.data()),
                              values.size() * sizeof(Element));
    };
    auto load = [&values, name](std::string_view bytes) {
      if (bytes.size() % sizeof(Element) != 0) {
        throw Error(65, "'" + name + "' was saved with elements of another size");
      }
      values.resize(bytes.size() / sizeof(Element));
      if (!bytes.empty())
        std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    };
    TrackBlob(name, save, load);
  }

  void TrackBlob(const std::string& name, std::function<std::string_view()> save,
                 std::function<void(std::string_view)> load) {
    Blob& kept = blobs_[name] = {this, std::move(save), std::move(load)};
    auto call_save = [](void* user, const void** data, size_t* length) {
      auto& blob = *static_cast<Blob*>(user);
      return blob.run->Guarded([&] {
        const std::string_view bytes = blob.save();
        *data = bytes.data();
        *length = bytes.size();
      });
    };
    auto call_load = [](void* user, const void* data, size_t length) {
      auto& blob = *static_cast<Blob*>(user);
      return blob.run->Guarded([&] { blob.load({static_cast<const char*>(data), length}); });
    };
    Check(relight_track_blob(run_, name.c_str(), call_save, call_load, &kept));
  }

  relight_run* run_ = nullptr;
  std::map<std::string, Blob> blobs_;
  std::map<std::string, Owner> owners_;
  std::list<Hook> hooks_;
  internal::Engines engines_;
  std::function<void(int64_t*, size_t)> minimum_;
  std::exception_ptr thrown_;
  bool loop_has_begun_ = false;
  bool finished_ = false;
};

}  // namespace relight

#endif  // RELIGHT_RELIGHT_HPP_
