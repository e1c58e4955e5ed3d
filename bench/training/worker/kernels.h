// Each function queues one kernel. Matrices are column-major, with a column for each example.
#pragma once

#include <cstdint>

#include "relight/cuda.hpp"

namespace relight::bench {

// Uniform within `spread` of `center`.
void FillRandom(const Stream& stream, float* values, int64_t count, uint32_t seed, float spread,
                float center = 0);
void AddBiasAndTanh(const Stream& stream, float* values, const float* bias, int rows, int columns);
// Of the squared error against a tenth of the input.
void LossGradient(const Stream& stream, float* gradient, const float* output, const float* input,
                  int64_t count);
void TanhGradient(const Stream& stream, float* gradient, const float* output, int64_t count);

struct Parameter {
  float* values;
  float* mean;
  float* variance;
  float* gradient;
  int64_t count;
};
void Adam(const Stream& stream, const Parameter& parameter, int64_t step);

void AddChecksum(const Stream& stream, const float* values, int64_t count, uint32_t* sum);
void Spin(const Stream& stream, int64_t cycles);
void WriteToWildAddress(const Stream& stream);

}  // namespace relight::bench
