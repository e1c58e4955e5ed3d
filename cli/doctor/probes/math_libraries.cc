// A cuBLAS product and a cuDNN convolution on the first GPU. The inputs are small integers, so the
// right result is exact in any order of summation, also in TF32.
#include <cublas_v2.h>
#include <cudnn.h>
#include <link.h>

#include <filesystem>

#include "cli/doctor/binary/library_name.h"
#include "cli/doctor/probes/probes.h"
#include "cli/doctor/probes/vendor_library.h"

namespace relight::doctor {
namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;
// With less, these libraries fail in ways that look like a broken installation.
constexpr size_t kNeededBytes = 512 << 20;

std::vector<float> SmallIntegers(size_t count, size_t period) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>(i % period) - 3;
  return values;
}

absl::Status Multiply(const VendorLibrary& driver, const VendorLibrary& cublas) {
  constexpr int kSide = 128;
  const std::vector<float> a = SmallIntegers(kSide * kSide, 7);
  const std::vector<float> b = SmallIntegers(kSide * kSide, 11);
  std::vector<float> c(a.size());
  ASSIGN_OR_RETURN(float* gpu_a, Upload(driver, a));
  ASSIGN_OR_RETURN(float* gpu_b, Upload(driver, b));
  ASSIGN_OR_RETURN(float* gpu_c, Upload(driver, c));

  cublasHandle_t handle = nullptr;
  RETURN_IF_ERROR(VENDOR_CALL(cublas, cublasCreate, &handle));
  RETURN_IF_ERROR(VENDOR_CALL(cublas, cublasSgemm, handle, CUBLAS_OP_N, CUBLAS_OP_N, kSide, kSide,
                              kSide, &kOne, gpu_a, kSide, gpu_b, kSide, &kZero, gpu_c, kSide));
  for (int i = 0; i < kSide * kSide; ++i) {
    for (int k = 0; k < kSide; ++k) c[i] += a[k * kSide + i % kSide] * b[i / kSide * kSide + k];
  }
  return ExpectOnGpu(driver, gpu_c, c);
}

// One image, with as many filters as channels and no padding.
constexpr int kChannels = 8;
constexpr int kIn = 16;
constexpr int kFilter = 3;
constexpr int kOut = kIn - kFilter + 1;

std::vector<float> ConvolveOnCpu(const std::vector<float>& x, const std::vector<float>& w) {
  constexpr int kTaps = kChannels * kFilter * kFilter;
  std::vector<float> y(kChannels * kOut * kOut);
  for (int i = 0; i < kChannels * kOut * kOut; ++i) {
    for (int tap = 0; tap < kTaps; ++tap) {
      const int channel = tap / (kFilter * kFilter);
      const int row = i / kOut % kOut + tap / kFilter % kFilter;
      const int column = i % kOut + tap % kFilter;
      y[i] += x[(channel * kIn + row) * kIn + column] * w[i / (kOut * kOut) * kTaps + tap];
    }
  }
  return y;
}

absl::StatusOr<cudnnTensorDescriptor_t> DescribeImage(const VendorLibrary& cudnn, int side) {
  cudnnTensorDescriptor_t image = nullptr;
  RETURN_IF_ERROR(VENDOR_CALL(cudnn, cudnnCreateTensorDescriptor, &image));
  RETURN_IF_ERROR(VENDOR_CALL(cudnn, cudnnSetTensor4dDescriptor, image, CUDNN_TENSOR_NCHW,
                              CUDNN_DATA_FLOAT, 1, kChannels, side, side));
  return image;
}

absl::Status Convolve(const VendorLibrary& driver, const VendorLibrary& cudnn) {
  const std::vector<float> x = SmallIntegers(kChannels * kIn * kIn, 7);
  const std::vector<float> w = SmallIntegers(kChannels * kChannels * kFilter * kFilter, 5);
  const std::vector<float> y = ConvolveOnCpu(x, w);
  const std::vector<char> workspace(1 << 20);
  ASSIGN_OR_RETURN(float* gpu_x, Upload(driver, x));
  ASSIGN_OR_RETURN(float* gpu_w, Upload(driver, w));
  ASSIGN_OR_RETURN(float* gpu_y, Upload(driver, std::vector<float>(y.size())));
  ASSIGN_OR_RETURN(char* gpu_workspace, Upload(driver, workspace));

  cudnnHandle_t handle = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t convolution = nullptr;
  RETURN_IF_ERROR(VENDOR_CALL(cudnn, cudnnCreate, &handle));
  ASSIGN_OR_RETURN(auto* const input, DescribeImage(cudnn, kIn));
  ASSIGN_OR_RETURN(auto* const output, DescribeImage(cudnn, kOut));
  RETURN_IF_ERROR(VENDOR_CALL(cudnn, cudnnCreateFilterDescriptor, &filter));
  RETURN_IF_ERROR(VENDOR_CALL(cudnn, cudnnSetFilter4dDescriptor, filter, CUDNN_DATA_FLOAT,
                              CUDNN_TENSOR_NCHW, kChannels, kChannels, kFilter, kFilter));
  RETURN_IF_ERROR(VENDOR_CALL(cudnn, cudnnCreateConvolutionDescriptor, &convolution));
  RETURN_IF_ERROR(VENDOR_CALL(cudnn, cudnnSetConvolution2dDescriptor, convolution, 0, 0, 1, 1, 1, 1,
                              CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  RETURN_IF_ERROR(VENDOR_CALL(cudnn, cudnnConvolutionForward, handle, &kOne, input, gpu_x, filter,
                              gpu_w, convolution, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
                              gpu_workspace, workspace.size(), &kZero, output, gpu_y));
  return ExpectOnGpu(driver, gpu_y, y);
}

// The copy that the binary loads or, with no binary, the first that the loader would find.
std::string ChooseCopy(const Facts& known, std::string_view family) {
  std::vector<std::string> paths;
  if (known.programs().empty()) {
    for (const Copy& copy : known.copies()) paths.push_back(copy.path());
  } else {
    paths.assign(known.programs(0).loaded().begin(), known.programs(0).loaded().end());
  }
  for (const std::string& path : paths) {
    const auto name = ParseLibraryName(path);
    if (name && name->main && name->family == family) return path;
  }
  return "";
}

int AddLoaded(dl_phdr_info* library, size_t /*size*/, void* trial) {
  std::error_code error;
  const std::string path = std::filesystem::canonical(library->dlpi_name, error);
  if (ParseLibraryName(path)) static_cast<Trial*>(trial)->add_loaded(path);
  return 0;
}

using Work = absl::Status (*)(const VendorLibrary& driver, const VendorLibrary& library);

void Try(std::string_view family, Trial::Kind kind, const char* error_namer, Work work,
         const Request& request, Facts& facts) {
  const std::string path = ChooseCopy(request.known(), family);
  const bool has_binary = !request.known().programs().empty();
  if (path.empty() && has_binary) return;
  Trial& trial = *facts.add_trials();
  trial.set_kind(kind);
  trial.set_subject(path);
  trial.set_presumed(!has_binary && !request.command().empty());
  if (path.empty()) return trial.set_result(Trial::ABSENT);

  RunTrial(facts, trial, [&]() -> absl::Status {
    size_t free = 0;
    size_t total = 0;
    ASSIGN_OR_RETURN(const VendorLibrary driver, OpenDriver());
    RETURN_IF_ERROR(UseGpu(driver, 0));
    RETURN_IF_ERROR(VENDOR_CALL(driver, cuMemGetInfo, &free, &total));
    if (free < kNeededBytes) return absl::ResourceExhaustedError("the GPU's memory is full");
    ASSIGN_OR_RETURN(const VendorLibrary library, VendorLibrary::Open(path, error_namer));
    return work(driver, library);
  });
  dl_iterate_phdr(AddLoaded, &trial);
}

}  // namespace

void ProbeCublas(const Request& request, Facts& facts) {
  Try(kCublas, Trial::PRODUCT, "cublasGetStatusName", Multiply, request, facts);
}

void ProbeCudnn(const Request& request, Facts& facts) {
  Try(kCudnn, Trial::CONVOLUTION, "cudnnGetErrorString", Convolve, request, facts);
}

}  // namespace relight::doctor
