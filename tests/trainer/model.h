// State of every kind, in which any step that is lost or done twice shows.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "relight/relight.hpp"
#include "tests/trainer/flags.h"
#include "tests/trainer/machine.h"

class Model {
 public:
  Model(const Flags& flags, const Machine& machine, relight::Run& run);

  void Step(int64_t input);
  // Changes only what is on the host.
  void Stir(uint64_t value) { counter_ = counter_ * 31 + value + random_(); }

 private:
  void MakeMoments(int64_t count);
  void TrackLayers();
  void TrackNumbers();
  void ChangeNumbers(int64_t input);

  const Flags& flags_;
  const Machine& machine_;
  relight::Run& run_;
  int64_t width_;
  float* weights_;
  uint8_t* odd_;
  float* base_ = nullptr;
  std::vector<float*> layers_;
  std::vector<double> vector_ = std::vector<double>(3);
  float array_[2][2] = {};
  float best_ = 0;
  float* moments_ = nullptr;
  int64_t moment_count_ = 0;
  float mask_[2];
  std::mt19937_64 random_{7};  // NOLINT(bugprone-random-generator-seed): runs must be equal.
  uint64_t counter_ = 0;
  std::vector<int32_t> history_;
};
