// A cuBLAS product and a cuDNN convolution on the first GPU. The inputs are small integers, so the
// right result is exact in any order of summation, also in TF32. The libraries' functions are
// declared here, so that the command builds without their headers.
#include <link.h>

#include <filesystem>

#include "cli/doctor/binary/library_name.h"
#include "cli/doctor/probes/probes.h"
#include "cli/doctor/probes/vendor_library.h"

namespace relight::doctor {
namespace {

using Handle = void*;  // Of a library, or a descriptor.

// Constants of the libraries' enums.
constexpr int kNoTranspose = 0;
constexpr int kNchw = 0;
constexpr int kFloat = 0;
constexpr int kCrossCorrelation = 1;
constexpr int kImplicitGemm = 0;

using Sgemm = int(Handle, int transpose_a, int transpose_b, int m, int n, int k, const float* alpha,
                  const float* a, int stride_a, const float* b, int stride_b, const float* beta,
                  float* c, int stride_c);
using SetTensor = int(Handle, int layout, int type, int n, int c, int h, int w);
using SetFilter = int(Handle, int type, int layout, int k, int c, int h, int w);
using SetConvolution = int(Handle, int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h,
                           int dilation_w, int mode, int type);
using ConvolutionForward = int(Handle, const void* alpha, Handle input, const void* x,
                               Handle filter, const void* w, Handle convolution, int algorithm,
                               void* workspace, size_t workspace_bytes, const void* beta,
                               Handle output, void* y);

constexpr float kOne = 1;
constexpr float kZero = 0;
// With less, these libraries fail in ways that look like a broken installation.
constexpr size_t kNeededBytes = 512 << 20;

std::vector<float> SmallIntegers(size_t count, size_t period) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>(i % period) - 3;
  return values;
}

absl::StatusOr<Handle> Create(const VendorLibrary& library, const char* function) {
  Handle handle = nullptr;
  RETURN_IF_ERROR(library.Call<int(Handle*)>(function, &handle));
  return handle;
}

absl::Status Multiply(const VendorLibrary& driver, const VendorLibrary& cublas) {
  constexpr int kSide = 128;
  const std::vector<float> a = SmallIntegers(kSide * kSide, 7);
  const std::vector<float> b = SmallIntegers(kSide * kSide, 11);
  std::vector<float> c(a.size());
  ASSIGN_OR_RETURN(float* gpu_a, Upload(driver, a));
  ASSIGN_OR_RETURN(float* gpu_b, Upload(driver, b));
  ASSIGN_OR_RETURN(float* gpu_c, Upload(driver, c));

  ASSIGN_OR_RETURN(Handle handle, Create(cublas, "cublasCreate_v2"));
  RETURN_IF_ERROR(cublas.Call<Sgemm>("cublasSgemm_v2", handle, kNoTranspose, kNoTranspose, kSide,
                                     kSide, kSide, &kOne, gpu_a, kSide, gpu_b, kSide, &kZero, gpu_c,
                                     kSide));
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

absl::StatusOr<Handle> DescribeImage(const VendorLibrary& cudnn, int side) {
  ASSIGN_OR_RETURN(Handle image, Create(cudnn, "cudnnCreateTensorDescriptor"));
  RETURN_IF_ERROR(cudnn.Call<SetTensor>("cudnnSetTensor4dDescriptor", image, kNchw, kFloat, 1,
                                        kChannels, side, side));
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

  ASSIGN_OR_RETURN(Handle handle, Create(cudnn, "cudnnCreate"));
  ASSIGN_OR_RETURN(Handle input, DescribeImage(cudnn, kIn));
  ASSIGN_OR_RETURN(Handle output, DescribeImage(cudnn, kOut));
  ASSIGN_OR_RETURN(Handle filter, Create(cudnn, "cudnnCreateFilterDescriptor"));
  RETURN_IF_ERROR(cudnn.Call<SetFilter>("cudnnSetFilter4dDescriptor", filter, kFloat, kNchw,
                                        kChannels, kChannels, kFilter, kFilter));
  ASSIGN_OR_RETURN(Handle convolution, Create(cudnn, "cudnnCreateConvolutionDescriptor"));
  RETURN_IF_ERROR(cudnn.Call<SetConvolution>("cudnnSetConvolution2dDescriptor", convolution, 0, 0,
                                             1, 1, 1, 1, kCrossCorrelation, kFloat));
  RETURN_IF_ERROR(cudnn.Call<ConvolutionForward>(
      "cudnnConvolutionForward", handle, &kOne, input, gpu_x, filter, gpu_w, convolution,
      kImplicitGemm, gpu_workspace, workspace.size(), &kZero, output, gpu_y));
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
