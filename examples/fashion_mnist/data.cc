#include "examples/fashion_mnist/data.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "examples/fashion_mnist/idx.h"

namespace fashion_mnist {
namespace {

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string Variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::string DefaultFolder() {
  const std::string debian = "/usr/share/datasets/fashion-mnist";
  const std::string cache =
      Variable("XDG_CACHE_HOME", Variable("HOME") + "/.cache") + "/relight/fashion-mnist";
  return Variable("FASHION_MNIST_DIR", Exists(debian) && !Exists(cache) ? debian : cache);
}

// Every restart loads the data again, and a plain file loads many times faster.
std::string PlainOrZipped(const std::string& path) { return Exists(path) ? path : path + ".gz"; }

absl::StatusOr<Images> LoadImages(const std::string& prefix) {
  const std::string pixel_file = PlainOrZipped(prefix + "-images-idx3-ubyte");
  const std::string label_file = PlainOrZipped(prefix + "-labels-idx1-ubyte");
  absl::StatusOr<std::vector<uint8_t>> pixels = ReadIdx(pixel_file, {kSide, kSide});
  if (!pixels.ok()) return pixels.status();
  absl::StatusOr<std::vector<uint8_t>> labels = ReadIdx(label_file, {});
  if (!labels.ok()) return labels.status();

  const size_t count = pixels->size() / kPixels;
  if (count != labels->size()) {
    return absl::DataLossError(absl::StrCat(pixel_file, " has ", count, " images but ", label_file,
                                            " has ", labels->size(), " labels"));
  }
  if (count < kBatchSize) {
    return absl::InvalidArgumentError(
        absl::StrCat(pixel_file, " has ", count, " images but a batch takes ", kBatchSize));
  }
  if (const int label = *std::max_element(labels->begin(), labels->end()); label >= kClasses) {
    return absl::DataLossError(
        absl::StrCat(label_file, " has the label ", label, " but the last is ", kClasses - 1));
  }
  return Images{*std::move(pixels), *std::move(labels)};
}

absl::Status WithRemedy(const absl::Status& status) {
  return {status.code(), absl::StrCat(status.message(),
                                      ". Give --data a folder with Fashion-MNIST's four idx files; "
                                      "tools/setup/fashion_mnist.sh fetches one.")};
}

}  // namespace

Batch Images::Gather(const int32_t* indices) const {
  Batch batch;
  for (int i = 0; i < kBatchSize; ++i) {
    std::copy_n(&pixels[indices[i] * kPixels], kPixels, &batch.pixels[i * kPixels]);
    batch.labels[i] = labels[indices[i]];
  }
  return batch;
}

absl::StatusOr<Data> LoadData(std::string folder) {
  if (folder.empty()) folder = DefaultFolder();
  absl::StatusOr<Images> train = LoadImages(folder + "/train");
  if (!train.ok()) return WithRemedy(train.status());
  absl::StatusOr<Images> test = LoadImages(folder + "/t10k");
  if (!test.ok()) return WithRemedy(test.status());
  return Data{*std::move(train), *std::move(test)};
}

double Accuracy(Net& net, const Images& images) {
  int right = 0;
  for (int first = 0; first < images.size(); first += kBatchSize) {
    const int count = std::min(kBatchSize, images.size() - first);
    int32_t indices[kBatchSize] = {};  // Image 0 fills up the last batch.
    for (int i = 0; i < count; ++i) indices[i] = first + i;
    net.Forward(images.Gather(indices), Dropout::Off());
    const Logits logits = net.ReadLogits();
    for (int i = 0; i < count; ++i) {
      const float* row = &logits[i * kClasses];
      if (std::max_element(row, row + kClasses) - row == images.labels[first + i]) ++right;
    }
  }
  return static_cast<double>(right) / images.size();
}

}  // namespace fashion_mnist
