#include <array>
#include <optional>
#include <random>

#include "bench/training/worker/model.h"
#include "bench/training/worker/worker.h"

namespace relight::bench {
namespace {

constexpr int64_t kLeftFreeByBallast = 768 << 20;
constexpr int kStepsAfterLastFault = 3;
constexpr double kMostWaitForStandby = 10;
constexpr double kFaultJitterSeconds = 1;  // Spans several snapshots.

double RandomShare() {
  std::random_device device;
  return std::uniform_real_distribution<>()(device);
}

class Event {
 public:
  Event() { RELIGHT_CHECK(cudaEventCreate(&event_)); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { cudaEventDestroy(event_); }

  void Queue(const Stream& stream) { RELIGHT_CHECK(cudaEventRecord(event_, stream)); }

  // Waits for this event.
  double SecondsSince(const Event& earlier) const {
    float milliseconds = 0;
    RELIGHT_CHECK(cudaEventSynchronize(event_));
    RELIGHT_CHECK(cudaEventElapsedTime(&milliseconds, earlier.event_, event_));
    return milliseconds * 1e-3;
  }

 private:
  cudaEvent_t event_ = nullptr;
};

// The host runs one step ahead of the GPU, as in a trainer that logs the previous step's loss.
class Trainer {
 public:
  Trainer(const Job& job, const std::string& folder)
      : job_(job), folder_(folder), model_(stream_, job.model) {}

  void Train() {
    if (job_.time_copies) PrepareCopies();
    if (!job_.with_relight) {
      for (int64_t step = 0; step < job_.steps; ++step) Step(step);
      return;
    }
    run_.emplace(folder_ + "/run", stream_);
    model_.Track(*run_);
    if (IsStandby()) Rehearse();
    for (const int64_t step : run_->Steps(job_.steps)) Step(step);
  }

 private:
  struct StepEvents {
    Event begin, copy, end;
  };

  void Log(Record::Kind kind, int64_t step, double value = 0) const {
    AppendRecord(folder_, kind, step, value);
  }
  StepEvents& EventsOf(int64_t step) { return events_[step % events_.size()]; }

  void Copy(void* destination) {
    RELIGHT_CHECK(cudaMemcpyAsync(destination, model_.state(), job_.model.state_bytes(),
                                  cudaMemcpyDefault, stream_));
  }

  void PrepareCopies() {
    copy_ = Allocate(job_.model.state_bytes() / sizeof(float));
    if (job_.model.width != kSmall.width) return;  // Pinning the large state takes too long.
    void* pinned = nullptr;
    RELIGHT_CHECK(cudaMallocHost(&pinned, job_.model.state_bytes()));
    StepEvents& events = EventsOf(0);
    for (int i = 0; i < 7; ++i) {
      events.copy.Queue(stream_);
      Copy(pinned);
      events.end.Queue(stream_);
      Log(Record::kPinnedCopy, i, events.end.SecondsSince(events.copy));
    }
    RELIGHT_CHECK(cudaFreeHost(pinned));
  }

  // One layer loads every kernel, and takes little of the GPU from the worker that trains.
  void Rehearse() {
    model_.LoadBatch(0);
    model_.Forward(1);
    model_.BackwardAndUpdate(0, nullptr, 1);
    stream_.Synchronize();
    Log(Record::kStandbyReady, 0);
  }

  void TakeBallast(int64_t step) {
    size_t free = 0;
    size_t total = 0;
    RELIGHT_CHECK(cudaMemGetInfo(&free, &total));
    const int64_t bytes = job_.ballast_bytes != 0 ? job_.ballast_bytes : free - kLeftFreeByBallast;
    ballast_ = Allocate(bytes / sizeof(float));
    Log(Record::kBallast, step, bytes);
  }

  bool FaultIsDue(int64_t step) const {
    const int count = faults_.size();
    if (count == job_.faults || step < first_step_ + kStepsAfterLastFault) return false;
    if (count == 0 && step < job_.first_fault_step) return false;
    const double last = count == 0 ? began_ : faults_.back().time;
    const double due =
        count == 0 ? began_ : faults_.front().time + count * job_.fault_seconds + jitter_seconds_;
    const double late = Now() - due;
    if (late < 0) return false;
    if (!job_.standby || late > kMostWaitForStandby) return true;
    const std::vector<Record> ready = ReadRecords(folder_, Record::kStandbyReady);
    return !ready.empty() && ready.back().time > last && ready.back().time < Now() - 0.1;
  }

  void Fault(int64_t step, double share) {
    stream_.Synchronize();  // So that it fires when it is recorded.
    Log(Record::kFault, step, share);
    WriteToWildAddress(stream_);
    const cudaError_t status = cudaStreamSynchronize(stream_);
    Log(Record::kFaultSeen, step);
    RELIGHT_CHECK(status);
  }

  void LogFinished(int64_t step) {
    if (step < first_step_) return;
    const StepEvents& events = EventsOf(step);
    if (step == first_step_) {
      return Log(Record::kFirstStep, step, events.end.SecondsSince(events.begin));
    }
    const Event& previous_end = EventsOf(step - 1).end;
    Log(Record::kStep, step, events.end.SecondsSince(previous_end));
    Log(Record::kBoundary, step, events.begin.SecondsSince(previous_end));
    if (copy_ != nullptr) Log(Record::kDeviceCopy, step, events.end.SecondsSince(events.copy));
  }

  void Step(int64_t step) {
    if (IsRepeat()) {
      Log(Record::kRepeat, step);
      model_.LoadBatch(step);
      model_.Forward();
      return model_.BackwardAndUpdate(step, &*run_);
    }
    StepEvents& events = EventsOf(step);
    events.begin.Queue(stream_);
    model_.LoadBatch(step);
    if (first_step_ == kNever) {
      stream_.Synchronize();
      Log(Record::kFirstKernel, step);
      first_step_ = step;
      began_ = Now();
      faults_ = ReadRecords(folder_, Record::kFault);
    }
    if (job_.ballast_at != kNever && step >= job_.ballast_at && !ballast_) TakeBallast(step);
    if (FaultIsDue(step)) {
      model_.AfterEachLayer([this, step, at = RandomShare()](double share) {
        if (share >= at) Fault(step, share);
      });
    }
    model_.Forward();
    model_.BackwardAndUpdate(step, run_ ? &*run_ : nullptr);
    if (copy_ != nullptr) {
      // Here it meets the same clocks and caches as the snapshot that follows it.
      events.copy.Queue(stream_);
      Copy(copy_);
    }
    events.end.Queue(stream_);
    LogFinished(step - 1);

    const bool past_faults = job_.faults > 0 && static_cast<int>(faults_.size()) == job_.faults &&
                             step == first_step_ + kStepsAfterLastFault;
    if (past_faults || step + 1 == job_.steps) Log(Record::kDone, step + 1, model_.Checksum());
  }

  const Job& job_;
  const std::string& folder_;
  Stream stream_{cudaStreamNonBlocking};
  Model model_;
  std::optional<Run> run_;
  std::array<StepEvents, 3> events_;
  float* copy_ = nullptr;
  float* ballast_ = nullptr;
  int64_t first_step_ = kNever;  // Of this process.
  double began_ = 0;
  const double jitter_seconds_ = kFaultJitterSeconds * (RandomShare() - 0.5);
  std::vector<Record> faults_;  // Of earlier processes.
};

}  // namespace

void Train(const Job& job, const std::string& folder) { Trainer(job, folder).Train(); }

}  // namespace relight::bench
