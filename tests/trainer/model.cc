// The model for the CPU and, with `gpu` or gpu_in=ATTEMPT, for the stand-in driver. The soak's
// digests and tests/safety/release-0.1.0 depend on its entries and its arithmetic.
//
//   width=N, step_us=N, before_update=N    its size and pace
//   lockstep                               the host never runs ahead of the GPU
//   accumulate=N                           only each Nth step has an update
//   buffer=STEP, swap, reweigh             writes before the update: see WriteEarly and Stir
//   fault_validating=EPOCH                 between its inner loops
//   move_saved                             takes a rescued state entry by entry
//   extra, frozen=N, moments=N, grow_every=N, layers=N, numbers, clock    more entries
//   sparse, unseeded, noisy, random_base, forget=ENTRY      for `relight check` to find
//   unsharded, apart, large=RANK, slow=RANK                 as one of several ranks
//   table=rows|columns, table_rows=N, table_gap             shards with a place: see TrackTable
//   gpu_fault, wild, damage_gpu, allocate, crash_in_snapshot      faults, each =STEP
//   stray, stray_again, stray_layer        a finite write, once: in a step or its repeat, =STEP
//   kill_third=STEP                        in that step's third run
//   loss, spike=STEP, reject[_once]=STEP, guard=exit|throw       what it makes of its loss
#include "tests/trainer/model.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <random>

#include "tests/trainer/faults.h"
#include "tests/trainer/machine.h"
#include "tests/trainer/peers.h"

namespace relight::test {
namespace {

class HostModel : public Model {
 public:
  CUstream_st* stream() const override { return machine_.stream(); }
  void Stir(uint64_t value) override {
    counter_ = counter_ * 31 + value + random_();
    if (value == 2 && OnceAt("fault_validating", run_->step() / 10)) FaultOnGpu("check");
    if (Has("reweigh") && value == 1) machine_.Queue([this] { weights_[0] += 1; });
  }
  void Wait() const override { machine_.Synchronize(); }
  std::string Digest() const override { return run_->Digest(); }

  void Track(Run& run) override {
    run_ = &run;
    run.Track("weights", weights_, {width_}, replicated_);
    run.Track("tied", weights_, {width_}, replicated_);
    run.Track("odd \"bytes\"/ü", odd_, {odd_bytes_}, Has("unsharded") ? RELIGHT_RANK_LOCAL : 0);
    run.Track("empty", weights_, {0, 4}, replicated_);
    run.Track("mask", mask_, {2}, replicated_);
    run.Track("random", random_);
    run.Track("counter", counter_);
    run.Track("history", history_);
    if (Has("extra")) run.Track("extra", Floats(1), {1});
    if (Has("clock")) run.Track("clock", clock_);
    if (Has("ranks")) TrackWhatOnlyRanksHave();
    if (Has("frozen")) {
      base_ = Floats(width_);
      run.Track("base", base_, {width_}, RELIGHT_FROZEN | replicated_);
      if (!Has("fill_once") || run.Saved().empty()) std::fill_n(base_, width_, Number("frozen"));
      if (Has("random_base")) base_[2] = getpid();
    }
    // All are tracked as frozen, yet `thawing` of them begin to change, `thaw_every` steps apart.
    for (int64_t i = 0; i < Number("layers", 0); ++i) {
      const int64_t width = Number("layer_width", width_);
      run.Track("layer" + std::to_string(i), layers_.emplace_back(Floats(width)), {width},
                (Has("maybe") ? RELIGHT_MAYBE_FROZEN : RELIGHT_FROZEN) | replicated_);
    }
    if (Has("numbers")) TrackNumbers();
    if (Has("table")) TrackTable();
    if (Has("moments") && !Has("never_ask")) {
      const auto saved = run.Saved();
      if (saved.count("moments") != 0) MakeMoments(saved.at("moments").shape[0]);
    }
    if (Has("forget")) run.Untrack(Text("forget"));
    if (Has("buffer")) run.Track("buffer", buffer_ = Floats(width_), {width_});
    if (Has("move_saved") && !run.Saved().empty()) {
      run.MoveSaved("weights");
      run.MoveSaved("tied");
      Print("pieces " + std::to_string(Mappings("fake-gpu-memory").size()));
    }
  }

  void Step(int64_t input) override {
    if (Has("lockstep")) Wait();
    WriteEarly();
    PlantGpuFaults(run_->step());
    if (Has("moments") && (moments_ == nullptr || input % Number("grow_every", 16) == 0)) {
      MakeMoments(moment_count_ + Number("moments"));
    }
    WriteStray(run_->step());
    if (Has("loss")) JudgeLoss(run_->step());
    Stir(input);
    clock_ = getpid();
    if (Has("numbers")) ChangeNumbers(input);
    if (Has("table")) {
      machine_.Queue([this] { std::for_each_n(table_, table_size_, [](auto& cell) { ++cell; }); });
    }
    for (int64_t i = 0; i < Number("thawing", 0); ++i) {
      if (input < Number("thaw_from", 0) + i * Number("thaw_every", 0)) break;
      machine_.Queue(
          [layer = layers_[i], nan = OnceAt("layer_nan", input)] { layer[7] += nan ? NAN : 1; });
    }
    history_.push_back(static_cast<int32_t>(counter_));
    if (history_.size() > 40) history_.resize(counter_ % 20);

    // Ranks that are `apart` communicate only when Relight has them.
    const uint64_t own = counter_ % 1000;
    const uint64_t shared = Has("apart") ? input : SumOfPeers(run_->step(), own);
    const int64_t pause = Number("slow") == own_rank ? 2000 : Number("step_us", 0);
    machine_.Queue([pause] { usleep(pause); });
    if ((run_->step() + 1) % Number("accumulate", 1) != 0) return;
    if (Has("before_update") && input % Number("before_update") != 1) run_->BeforeUpdate();
    const int64_t first = Has("sparse") ? width_ - 1 : 0;
    machine_.Queue([this, own, shared, first, moments = moments_, count = moment_count_] {
      for (int64_t i = first; i < width_; ++i) {
        weights_[i] = weights_[i] * 0.999F + static_cast<float>(shared + i % 7) +
                      (base_ != nullptr ? base_[i] : 0);
      }
      for (int64_t i = 0; i < odd_bytes_; ++i) odd_[i] = odd_[i] * 3 + own + i;
      for (int64_t i = 0; i < count; ++i) moments[i] += weights_[0];
    });
  }

 private:
  float* Floats(int64_t count) const {
    return static_cast<float*>(machine_.Allocate(count * sizeof(float)));
  }

  void WriteStray(int64_t step) {
    if (OnceAt("stray", step) || (IsRepeat() && OnceAt("stray_again", step))) {
      machine_.Queue([this] { weights_[1] += 1000; });
    }
    if (At("kill_third", step) && ++visits_ == 3 && FirstTime("kill_third")) raise(SIGKILL);
    if (Has("noisy")) Stir(std::random_device()());
    if (OnceAt("stray_layer", step)) machine_.Queue([this] { layers_[0][1] += 1; });
  }

  // The two weights stay equal unless something goes wrong.
  void JudgeLoss(int64_t step) {
    Wait();
    const double loss = (At("spike", step) ? 50 : 1) + std::abs(weights_[1] - weights_[8]);
    run_->Metric("loss", loss);
    if (At("reject", step) || OnceAt("reject_once", step)) RejectStep("the loss is too high");
    if (!std::isnan(loss) || !Has("guard")) return;
    Print("loss is NaN");
    if (Text("guard") == "exit") std::exit(1);
    throw std::runtime_error("loss is NaN");
  }

  // As a forward pass may. The pause lets a copy that overlaps the step read what was written.
  void WriteEarly() {
    const bool writes_buffer = buffer_ != nullptr && run_->step() >= Number("buffer");
    if (writes_buffer) machine_.Queue([this] { buffer_[5] += 1; });
    if (Has("swap")) machine_.Queue([this] { swapped_ = std::exchange(weights_[3], -1); });
    if (writes_buffer || Has("swap")) usleep(2000);
    if (Has("swap")) machine_.Queue([this] { weights_[3] = swapped_; });
  }

  void TrackWhatOnlyRanksHave() {
    if (Has("frozen"))
      run_->Track("own_base", &own_base_, {1}, RELIGHT_RANK_LOCAL | RELIGHT_FROZEN);
    auto save = [this] {
      if (OnceAt("crash_in_snapshot", run_->step())) raise(SIGSEGV);
      return blob_;
    };
    run_->Track("blob", save, [this](std::string_view bytes) { blob_ = bytes; });
  }

  // Each cell holds its number in the whole plus the steps done, and in "frozen_table" only that
  // number. After a restore it prints how many are wrong, and what its engines draw next.
  void TrackTable() {
    const std::vector<int64_t> whole = {Number("table_rows", 7), 3};
    Shard shard(whole, {0, 0}, whole);
    const size_t cut = Text("table") == "columns" ? 1 : 0;
    const int64_t each = (whole[cut] + Number("ranks") - 1) / Number("ranks");
    shard.offset[cut] = std::min(own_rank * each, whole[cut]);
    shard.shape[cut] = std::min(each - (Has("table_gap") ? 1 : 0), whole[cut] - shard.offset[cut]);
    table_size_ = shard.shape[0] * shard.shape[1];
    table_ = static_cast<int64_t*>(machine_.Allocate(2 * table_size_ * sizeof(int64_t) + 1));
    int64_t* const frozen = table_ + table_size_;
    run_->TrackShard("table", table_, shard);
    run_->TrackShard("frozen_table", frozen, shard, RELIGHT_FROZEN);
    run_->Track("common_random", common_random_);

    const auto number = [shard](int64_t i) {
      return (shard.offset[0] + i / shard.shape[1]) * 3 + shard.offset[1] + i % shard.shape[1];
    };
    const bool is_new = run_->Saved().empty();
    for (int64_t i = 0; i < table_size_; ++i) table_[i] = frozen[i] = is_new ? number(i) : -1;
    run_->OnRestore([this, frozen, number](int64_t step) {
      int64_t wrong = 0;
      for (int64_t i = 0; i < table_size_; ++i) {
        wrong += table_[i] != number(i) + step || frozen[i] != number(i) ? 1 : 0;
      }
      Print("wrong " + std::to_string(wrong));
      Print("own_draw " + std::to_string(std::mt19937_64(random_)()));
      Print("common_draw " + std::to_string(std::minstd_rand(common_random_)()));
    });
  }

  void TrackNumbers() {
    run_->Track("array", array_);
    run_->Track("best", best_);
    if (Has("allow_nan")) return run_->Track("vector", vector_, RELIGHT_ALLOW_NON_FINITE);
    run_->Track("vector", vector_);
  }

  void ChangeNumbers(int64_t input) {
    vector_.push_back(vector_.back() + 1);
    array_[1][1] += 1;
    best_ = INFINITY;
    if (OnceAt("nan_in_vector", input)) vector_.back() = NAN;
    if (OnceAt("nan_in_array", input)) array_[1][1] = NAN;
  }

  // Like an optimizer's state, it appears at the first step. It also moves and grows.
  void MakeMoments(int64_t count) {
    float* moved = Floats(count);
    machine_.Queue(
        [moved, old = moments_, kept = moment_count_] { std::copy_n(old, kept, moved); });
    moments_ = moved;
    moment_count_ = count;
    run_->Track("moments", moments_, {count});
  }

  void PlantGpuFaults(int64_t step) const {
    if (OnceAt("damage_gpu", step)) {
      Wait();
      for (const auto& buffer : Mappings("fake-gpu-memory")) buffer.first[5] ^= 1;
      FaultOnGpu("check");
    }
    if (OnceAt("wild", step)) {
      machine_.Queue([this] { weights_[9] += 1; });
      FaultOnGpu("check");
    }
    if (OnceAt("gpu_fault", step)) FaultOnGpu(Text("reaction"));
    if (At("allocate", step)) {
      Wait();  // So that a snapshot has been committed by then.
      machine_.Allocate(Number("allocate_bytes"));
    }
  }

  void FaultOnGpu(const std::string& reaction) const {
    relight_scope_enter(stream(), "forward");
    relight_scope_enter(stream(), "attention");
    machine_.QueueIllegalAccess();
    relight_scope_leave(stream());
    relight_scope_leave(stream());
    const int error = machine_.Synchronize();
    if (reaction == "exit") std::exit(1);
    if (reaction == "abort") std::abort();
    if (reaction == "throw") throw std::runtime_error("my own check failed");
    if (reaction == "check")
      relight_call_failed(RELIGHT_API_CUDA_RUNTIME, error, nullptr, "sync()", "a.cu", 7);
    if (reaction == "library")
      relight_call_failed(RELIGHT_API_CUBLAS, 13, "FAILED", "gemm()", "a.cu", 8);
    while (true) pause();
  }

  const Machine machine_{Has("gpu") || Number("gpu_in") == AttemptNumber()};
  Run* run_ = nullptr;
  const uint32_t replicated_ = Has("ranks") ? RELIGHT_REPLICATED : 0;
  const int64_t width_ = Number("width", 1000);
  const int64_t odd_bytes_ = Number("large") == own_rank ? 4'000'001 : 1001;
  float* const weights_ = Floats(width_);
  uint8_t* const odd_ = static_cast<uint8_t*>(machine_.Allocate(odd_bytes_ + 3)) + 3;
  float mask_[2] = {-INFINITY, 0};
  std::mt19937_64 random_ = std::mt19937_64(Has("unseeded") ? getpid() : 7 + own_rank);
  uint64_t counter_ = 0;
  std::vector<int32_t> history_;

  int clock_ = 0;
  float own_base_ = own_rank;
  std::string blob_ = std::string(own_rank + 1, 'x');
  float* base_ = nullptr;
  float* buffer_ = nullptr;
  float swapped_ = 0;
  int visits_ = 0;
  std::vector<float*> layers_;
  std::vector<double> vector_ = std::vector<double>(3);
  float array_[2][2] = {};
  float best_ = 0;
  float* moments_ = nullptr;
  int64_t moment_count_ = 0;
  int64_t* table_ = nullptr;
  int64_t table_size_ = 0;
  std::minstd_rand common_random_{5};  // NOLINT(*-random-generator-seed)
};

}  // namespace

std::unique_ptr<Model> NewModel() { return std::make_unique<HostModel>(); }

}  // namespace relight::test
