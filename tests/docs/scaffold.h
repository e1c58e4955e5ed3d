/* Declares what the manual's C++ and C samples leave to the reader. */
#pragma once

#ifdef __cplusplus
#include <random>

#include "relight/cuda.hpp"

struct Model {
  explicit Model(cudaStream_t stream);
  float* weights;
  int64_t rows;
  int64_t columns;
  std::mt19937 rng;
};

struct Loader {
  std::string Serialize() const;
  void Parse(std::string_view bytes);
};

float* Allocate(const std::string& name, const std::vector<int64_t>& shape);
void CastToHalf(Model& model);
void Publish(const Model& model);
void Shuffle(std::vector<int>& order, std::mt19937& rng);
void Softmax(float* scores, int count);
void TrainStep(int64_t step);
void TrainStep(Model& model, int64_t step);
void TrainStep(const std::vector<int>& order, int64_t batch);

extern relight::Run run;
extern relight::Stream stream;
extern Model model;
extern Loader loader;
extern std::mt19937 rng;
extern std::vector<int> order;
extern int64_t total;
extern int count, blocks, shared_bytes;
extern float learning_rate, scale, *scores;
#else
#include "relight/relight.h"

void check(int code);
void train_step(int64_t step);

extern relight_run* run;
extern int64_t total;
#endif
