// The Fashion-MNIST data set.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "examples/fashion_mnist/model.h"
#include "examples/fashion_mnist/net.h"

namespace fashion_mnist {

// At least one batch of labelled images.
struct Images {
  std::vector<uint8_t> pixels;
  std::vector<uint8_t> labels;

  int size() const { return labels.size(); }
  // The images at kBatchSize `indices`.
  Batch Gather(const int32_t* indices) const;
};

struct Data {
  Images train;
  Images test;
};

// An empty `folder` stands for $FASHION_MNIST_DIR or, failing that, the folder where
// tools/setup/fashion_mnist.sh or Debian's package has put the files.
absl::StatusOr<Data> LoadData(std::string folder);

// The share of `images` that `net` labels rightly.
double Accuracy(Net& net, const Images& images);

}  // namespace fashion_mnist
