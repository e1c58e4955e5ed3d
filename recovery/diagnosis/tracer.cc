// librelight_trace.so, which the CUDA driver loads into a program through CUDA_INJECTION64_PATH.
// With CUDA_LAUNCH_BLOCKING=1 each kernel ends before its launch returns, so the first call to see
// a fault is the launch of the kernel that caused it, or follows that launch directly.
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "recovery/diagnosis/cupti.h"
#include "recovery/diagnosis/records.h"

namespace relight {
namespace {

constexpr size_t kMaxKeptBytes = 256 << 20;

bool IsKernelFault(int result) {
  return result == 700 || result == 702 || result == 710 || (result >= 714 && result <= 719);
}

bool Has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Not buffered: the program may abort right after its fault.
void Record(const std::string& lines) {
  const char* directory = std::getenv(records::kDirectoryVariable);
  if (directory == nullptr) return;
  const std::string path =
      std::string(directory) + "/" + records::kTrace + std::to_string(getpid());
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  if (file < 0) return;
  [[maybe_unused]] const ssize_t written = write(file, (lines + "\n").data(), lines.size() + 1);
  close(file);
}

class Tracer {
 public:
  Tracer() {
    void* subscriber = nullptr;
    if (api_.subscribe == nullptr || api_.enable_domain == nullptr) {
      Record(std::string(records::kUnable) +
             "found neither a compute-sanitizer that works here nor CUPTI (libcupti.so). Install "
             "the CUDA toolkit, or put CUPTI's folder on LD_LIBRARY_PATH");
    } else if (const int error = api_.subscribe(&subscriber, OnEvent, this); error != 0) {
      Record(std::string(records::kUnable) + "CUPTI would not trace the program (its error " +
             std::to_string(error) + "). Turn other profilers off, or install compute-sanitizer");
    } else {
      for (const cupti::Domain domain : {cupti::kDriverApi, cupti::kRuntimeApi, cupti::kResource}) {
        api_.enable_domain(1, subscriber, domain);
      }
      Record(records::kWatching);
    }
  }

 private:
  static void OnEvent(void* self, cupti::Domain domain, uint32_t id, const void* data) {
    auto& tracer = *static_cast<Tracer*>(self);
    if (domain != cupti::kResource) {
      tracer.OnCall(domain, *static_cast<const cupti::Call*>(data));
    } else if (id == cupti::kModuleLoaded) {
      tracer.Keep(*static_cast<const cupti::Resource*>(data)->module);
    }
  }

  // CUPTI lends a cubin only for the length of the callback.
  void Keep(const cupti::Module& module) {
    const std::string_view cubin(module.cubin, module.size);
    if (!Has(cubin, ".debug_line")) return;
    const std::lock_guard lock(mutex_);
    if (kept_bytes_ + cubin.size() > kMaxKeptBytes) return;
    kept_bytes_ += cubin.size();
    cubins_.emplace_back(cubin);
  }

  void OnCall(cupti::Domain domain, const cupti::Call& call) {
    if (call.function == nullptr) return;
    const bool graph = Has(call.function, "GraphLaunch");
    const bool kernel =
        Has(call.function, "LaunchKernel") || Has(call.function, "LaunchCooperativeKernel");
    // Not all of the runtime's other functions return an error code.
    if (domain == cupti::kRuntimeApi && !graph && !kernel) return;
    const bool faulted =
        call.returning != 0 && call.result != nullptr && IsKernelFault(*call.result);
    if (!graph && !kernel && !faulted) return;

    const std::lock_guard lock(mutex_);
    if (reported_) return;
    // On return too, since another thread may have launched in the meantime.
    if (graph || (kernel && call.kernel != nullptr)) {
      last_was_graph_ = graph;
      last_kernel_ = graph ? "" : call.kernel;
    }
    if (!faulted) return;
    reported_ = true;
    Report(*call.result);
  }

  void Report(int error) {
    Record(records::kError + std::to_string(error));
    if (last_was_graph_) Record(records::kGraph);
    if (last_kernel_.empty()) return;
    Record(records::kKernel + last_kernel_);
    if (api_.find_source == nullptr) return;
    // Newest first: a kernel compiled at run time may reuse an older one's name.
    for (auto cubin = cubins_.rbegin(); cubin != cubins_.rend(); ++cubin) {
      if (Has(*cubin, ".text." + last_kernel_ + '\0') && RecordFirstLine(*cubin)) return;
    }
  }

  bool RecordFirstLine(const std::string& cubin) const {
    cupti::SourceQuery query{};
    query.size = sizeof(query);
    query.cubin = cubin.data();
    query.cubin_size = cubin.size();
    query.function = last_kernel_.c_str();
    if (api_.find_source(&query) != 0 || query.file == nullptr) return false;
    const bool relative = query.file[0] != '/' && query.directory != nullptr && *query.directory;
    Record(records::kBegins + (relative ? std::string(query.directory) + "/" : "") + query.file +
           ":" + std::to_string(query.line));
    std::free(query.file);
    std::free(query.directory);
    return true;
  }

  const cupti::Api api_ = cupti::Open();
  std::mutex mutex_;
  std::vector<std::string> cubins_;  // Those with line information.
  size_t kept_bytes_ = 0;
  std::string last_kernel_;
  bool last_was_graph_ = false;
  bool reported_ = false;
};

}  // namespace
}  // namespace relight

// The driver calls this from cuInit.
extern "C" int InitializeInjection() {
  // Never destroyed: CUDA is still called while the program exits.
  [[maybe_unused]] static auto* const tracer = new relight::Tracer;
  return 1;
}
