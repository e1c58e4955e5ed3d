// The model on one device.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "examples/fashion_mnist/model.h"

struct CUstream_st;

namespace fashion_mnist {

// Starts from InitialParameters. The same calls give the same bits in any process on one machine.
class Net {
 public:
  // Each has kParameterCount floats, in the device's memory.
  struct Arrays {
    float* parameters;
    float* gradients;
    float* adam_mean;
    float* adam_square;
  };

  virtual ~Net() = default;

  virtual std::string device_name() const = 0;
  virtual CUstream_st* stream() const = 0;  // Null on the CPU.
  virtual Arrays arrays() = 0;

  // These may only queue their work. Each uses the results of the one before.
  virtual void Forward(const Batch& batch, Dropout dropout) = 0;
  virtual void Backward() = 0;
  virtual void Update(const Adam& adam) = 0;

  // Waits for the latest Forward.
  virtual Logits ReadLogits() = 0;
};

struct Tensor {
  std::string name;
  float* data;
  std::vector<int64_t> shape;
};

// All that one step hands to the next: "conv1.weight", "adam.mean.conv1.weight" and so on.
std::vector<Tensor> StateOf(Net& net);

}  // namespace fashion_mnist
