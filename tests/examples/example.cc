#include "tests/examples/example.h"

#include <algorithm>
#include <random>

namespace relight::test {
namespace {

using fashion_mnist::kBatchSize;
using fashion_mnist::kClasses;
using fashion_mnist::kPixels;
using fashion_mnist::kSide;

void WriteImages(const std::string& prefix, int first_seed, int batches) {
  std::string pixels, labels;
  for (int i = 0; i < batches; ++i) {
    const fashion_mnist::Batch batch = StripedBatch(first_seed + i);
    pixels.append(std::begin(batch.pixels), std::end(batch.pixels));
    labels.append(std::begin(batch.labels), std::end(batch.labels));
  }
  const uint32_t count = labels.size();
  WriteFile(prefix + "-images-idx3-ubyte", Idx({count, kSide, kSide}, pixels));
  WriteFile(prefix + "-labels-idx1-ubyte", Idx({count}, labels));
}

}  // namespace

std::string Idx(const std::vector<uint32_t>& shape, const std::string& content) {
  std::string bytes = {0, 0, 8, static_cast<char>(shape.size())};
  for (const uint32_t length : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(length >> shift);
  }
  return bytes + content;
}

fashion_mnist::Batch StripedBatch(int seed) {
  std::mt19937 random(seed);
  fashion_mnist::Batch batch;
  for (uint8_t& pixel : batch.pixels) pixel = random() % 128;
  for (int image = 0; image < kBatchSize; ++image) {
    batch.labels[image] = random() % kClasses;
    uint8_t* row = &batch.pixels[image * kPixels + (4 + 2 * batch.labels[image]) * kSide];
    std::for_each(row, row + kSide, [](uint8_t& pixel) { pixel += 128; });
  }
  return batch;
}

void WriteStripes(const std::string& folder, int batches) {
  WriteImages(folder + "/train", 1, batches);
  WriteImages(folder + "/t10k", 0, 1);
}

}  // namespace relight::test
