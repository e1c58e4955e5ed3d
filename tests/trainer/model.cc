#include "tests/trainer/model.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "tests/trainer/faults.h"

namespace {

constexpr int64_t kOddBytes = 1001;

}  // namespace

Model::Model(const Flags& flags, const Machine& machine, relight::Run& run)
    : flags_(flags),
      machine_(machine),
      run_(run),
      width_(flags.Number("width", 1000)),
      weights_(static_cast<float*>(machine.Allocate(width_ * sizeof(float)))),
      odd_(static_cast<uint8_t*>(machine.Allocate(kOddBytes + 3)) + 3),
      mask_{-INFINITY, 0} {
  run.Track("weights", weights_, {width_});
  run.Track("tied", weights_, {width_});
  run.Track("odd \"bytes\"/ü", odd_, {kOddBytes});
  run.Track("empty", weights_, {0, 4});
  run.Track("mask", mask_, {2});
  run.Track("random", random_);
  run.Track("counter", counter_);
  run.Track("history", history_);
  if (flags.Has("extra")) run.Track("extra", static_cast<float*>(machine.Allocate(4)), {1});
  if (flags.Has("frozen")) {
    base_ = static_cast<float*>(machine.Allocate(width_ * sizeof(float)));
    run.Track("base", base_, {width_}, RELIGHT_FROZEN);
    if (!flags.Has("fill_once") || run.Saved().empty())
      std::fill_n(base_, width_, flags.Number("frozen"));
  }
  TrackLayers();
  if (flags.Has("numbers")) TrackNumbers();
  if (flags.Has("moments") && !flags.Has("never_ask")) {
    const auto saved = run.Saved();
    if (saved.count("moments") != 0) MakeMoments(saved.at("moments").shape[0]);
  }
}

// All are tracked as frozen, yet one after another begins to change, `thaw_every` steps apart.
void Model::TrackLayers() {
  for (int64_t i = 0; i < flags_.Number("layers", 0); ++i) {
    layers_.push_back(static_cast<float*>(machine_.Allocate(width_ * sizeof(float))));
    run_.Track("layer" + std::to_string(i), layers_.back(), {width_},
               flags_.Has("maybe") ? RELIGHT_MAYBE_FROZEN : RELIGHT_FROZEN);
  }
}

void Model::TrackNumbers() {
  run_.Track("array", array_);
  run_.Track("best", best_);
  if (flags_.Has("allow_nan")) return run_.Track("vector", vector_, RELIGHT_ALLOW_NON_FINITE);
  run_.Track("vector", vector_);
}

void Model::ChangeNumbers(int64_t input) {
  vector_.push_back(vector_.back() + 1);
  array_[1][1] += 1;
  best_ = INFINITY;
  if (input != 20 || !flags_.Has("nan_in") || !FirstTime(flags_, "nan_in")) return;
  if (flags_.Text("nan_in") == "vector") vector_.back() = NAN;
  if (flags_.Text("nan_in") == "array") array_[1][1] = NAN;
}

// Like an optimizer's state, it appears at the first step. It also moves and grows.
void Model::MakeMoments(int64_t count) {
  auto* moved = static_cast<float*>(machine_.Allocate(count * sizeof(float)));
  machine_.Queue([moved, old = moments_, kept = moment_count_] { std::copy_n(old, kept, moved); });
  moments_ = moved;
  moment_count_ = count;
  run_.Track("moments", moments_, {count});
}

void Model::Step(int64_t input) {
  if (flags_.Has("moments") && (moments_ == nullptr || input % 16 == 0)) {
    MakeMoments(moment_count_ + flags_.Number("moments"));
  }
  Stir(input);
  if (flags_.Has("numbers")) ChangeNumbers(input);
  for (int64_t i = 0; i < flags_.Number("thawing", 0); ++i) {
    if (input < flags_.Number("thaw_from", 0) + i * flags_.Number("thaw_every", 0)) break;
    const bool nan = input == flags_.Number("layer_nan", -2) && FirstTime(flags_, "layer_nan");
    machine_.Queue([layer = layers_[i], nan] { layer[7] += nan ? NAN : 1; });
  }
  history_.push_back(static_cast<int32_t>(counter_));
  if (history_.size() > 40) history_.resize(counter_ % 20);

  machine_.Queue([pause = flags_.Number("step_us", 0)] { usleep(pause); });
  if (flags_.Has("before_update") && input % flags_.Number("before_update") != 1)
    run_.BeforeUpdate();
  machine_.Queue([this, noise = counter_ % 1000, moments = moments_, count = moment_count_] {
    for (int64_t i = 0; i < width_; ++i) {
      weights_[i] = weights_[i] * 0.999F + static_cast<float>(noise + i % 7) +
                    (base_ != nullptr ? base_[i] : 0);
    }
    for (int64_t i = 0; i < kOddBytes; ++i) odd_[i] = odd_[i] * 3 + noise + i;
    for (int64_t i = 0; i < count; ++i) moments[i] += weights_[0];
  });
}
