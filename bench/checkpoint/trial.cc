#include "bench/checkpoint/trial.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>

#include "absl/strings/str_cat.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "base/unique_fd.h"
#include "checkpoint/snapshot/checksum.h"
#include "checkpoint/store/store.h"
#include "runtime/save/write_checkpoint.h"

namespace relight {
namespace {

constexpr uint64_t kPlainRequestBytes = 64 << 20;

uint64_t WordAt(uint64_t index) { return (index + 1) * 0x9e3779b97f4a7c15; }

uint64_t PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  uint64_t kilobytes = 0;
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  status >> kilobytes;
  return kilobytes * 1024;
}

// A snapshot of the state, with the sums that a save checks.
StateView ViewOf(char* data, Shape shape) {
  StateView view;
  for (int i = 0; i < shape.tensors; ++i) {
    pb::Entry& entry = *view.state.add_entries();
    entry.set_name(absl::StrCat("model.layers.", i, ".mlp.weight"));
    entry.set_dtype(pb::F32);
    entry.add_shape(shape.tensor_bytes / 4);
    Region& region = view.regions.emplace_back();
    region.data = data + i * shape.tensor_bytes;
    region.bytes = shape.tensor_bytes;
    region.sum = Checksum({region.data, region.bytes});
  }
  return view;
}

// Moves the whole pages among `bytes`. Without O_DIRECT on this file system, goes through the
// cache.
absl::Status Plain(const std::string& path, int flags, char* data, uint64_t bytes) {
  const UniqueFd fd(open(path.c_str(), flags & ~O_DIRECT, 0644));
  if (!fd.valid()) return absl::ErrnoToStatus(errno, path);
  fcntl(fd.get(), F_SETFL, flags & O_DIRECT);
  const bool writing = (flags & O_WRONLY) != 0;
  bytes -= bytes % kDirectAlignment;
  for (uint64_t done = 0; done < bytes;) {
    const size_t request = std::min(bytes - done, kPlainRequestBytes);
    const ssize_t moved =
        writing ? write(fd.get(), data + done, request) : read(fd.get(), data + done, request);
    if (moved <= 0) return absl::ErrnoToStatus(moved == 0 ? EIO : errno, path);
    done += moved;
  }
  return !writing || fsync(fd.get()) == 0 ? absl::OkStatus() : absl::ErrnoToStatus(errno, path);
}

void DropFromCache(const std::string& dir) {
  for (const auto& file : std::filesystem::recursive_directory_iterator(dir)) {
    const UniqueFd fd(open(file.path().c_str(), O_RDONLY));
    fsync(fd.get());
    posix_fadvise(fd.get(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

class Runner {
 public:
  Runner(const StateMemory& memory, Shape shape, const std::string& dir)
      : memory_(memory), shape_(shape), dir_(dir), store_(RealFileSystem(), dir) {}

  absl::StatusOr<Trial> Run(bool relight_first) {
    if (!relight_first) RETURN_IF_ERROR(PlainWrite());
    RETURN_IF_ERROR(Save());
    if (relight_first) RETURN_IF_ERROR(PlainWrite());
    // Not timed: a file's first read can be slower than later ones, beneath the page cache.
    RETURN_IF_ERROR(Plain(tensor_path_, O_RDONLY | O_DIRECT, memory_.data(), shape_.bytes()));
    if (!relight_first) RETURN_IF_ERROR(PlainReads());
    RETURN_IF_ERROR(Measure(trial_.verify, [&] { return Resume(&Checkpoint::Verify); }));
    RETURN_IF_ERROR(Restore(trial_.restore));
    if (relight_first) {
      RETURN_IF_ERROR(PlainReads());
      double untimed = 0;
      RETURN_IF_ERROR(Restore(untimed));  // The plain reads left the file's header in the state.
    }
    return trial_;
  }

 private:
  absl::Status Measure(double& seconds, const std::function<absl::Status()>& work) {
    DropFromCache(dir_);
    const int64_t start = MonotonicNanos();
    RETURN_IF_ERROR(work());
    seconds = static_cast<double>(MonotonicNanos() - start) / 1e9;
    return absl::OkStatus();
  }

  absl::Status PlainWrite() {
    const std::string path = dir_ + "/plain";
    RETURN_IF_ERROR(Measure(trial_.plain_write, [&] {
      return Plain(path, O_WRONLY | O_CREAT | O_DIRECT, memory_.data(), shape_.bytes());
    }));
    return RealFileSystem().Remove(path);
  }

  absl::Status PlainReads() {
    const auto read_with = [&](int flags) {
      return [&, flags] { return Plain(tensor_path_, flags, memory_.data(), shape_.bytes()); };
    };
    RETURN_IF_ERROR(Measure(trial_.plain_read, read_with(O_RDONLY)));
    return Measure(trial_.direct_read, read_with(O_RDONLY | O_DIRECT));
  }

  absl::Status Save() {
    StateView view = ViewOf(memory_.data(), shape_);
    RETURN_IF_ERROR(Measure(trial_.save,
                            [&] { return WriteCheckpoint(store_, {}, std::move(view), nullptr); }));
    ASSIGN_OR_RETURN(const Listing listing, store_.List({}));
    tensor_path_ = listing.candidates.at(0).tensor_path;
    return absl::OkStatus();
  }

  absl::Status Resume(const std::function<absl::Status(Checkpoint&)>& load) {
    ASSIGN_OR_RETURN(const Listing listing, store_.List({}));
    ASSIGN_OR_RETURN(Checkpoint checkpoint, store_.Open(listing.candidates.at(0)));
    return load(checkpoint);
  }

  absl::Status Restore(double& seconds) {
    const auto sink = [&](int entry, uint64_t offset, std::string_view bytes) {
      bytes.copy(memory_.data() + entry * shape_.tensor_bytes + offset, bytes.size());
      return absl::OkStatus();
    };
    memory_.Wipe(shape_.bytes());
    RETURN_IF_ERROR(Measure(seconds, [&] {
      return Resume([&](Checkpoint& checkpoint) { return checkpoint.reader.ReadAll(sink); });
    }));
    return memory_.IsIntact(shape_.bytes()) ? absl::OkStatus()
                                            : absl::DataLossError("the state came back changed");
  }

  const StateMemory& memory_;
  Shape shape_;
  std::string dir_;
  Store store_;
  std::string tensor_path_;
  Trial trial_;
};

}  // namespace

absl::StatusOr<StateMemory> StateMemory::Create(uint64_t bytes) {
  ASSIGN_OR_RETURN(AlignedBuffer buffer, AllocateAligned(bytes));
  auto* words = reinterpret_cast<uint64_t*>(buffer.get());
  for (uint64_t i = 0; i < bytes / 8; ++i) words[i] = WordAt(i);
  return StateMemory(std::move(buffer), bytes);
}

void StateMemory::Wipe(uint64_t bytes) const { std::memset(data(), 0, bytes); }

bool StateMemory::IsIntact(uint64_t bytes) const {
  const auto* words = reinterpret_cast<const uint64_t*>(data());
  uint64_t differences = 0;
  for (uint64_t i = 0; i < bytes / 8; ++i) differences |= words[i] ^ WordAt(i);
  return differences == 0;
}

absl::StatusOr<Trial> RunTrial(const StateMemory& memory, Shape shape, const std::string& dir,
                               int round) {
  RETURN_IF_ERROR(RealFileSystem().MakeDir(dir));
  std::ofstream("/proc/self/clear_refs")
      << "5";  // Resets the peak. Without it, it only reads high.
  auto trial = Runner(memory, shape, dir).Run(round % 2 == 1);
  if (trial.ok()) trial->extra_bytes = std::max(PeakResidentBytes(), memory.size()) - memory.size();
  std::error_code ignored;
  std::filesystem::remove_all(dir, ignored);
  return trial;
}

}  // namespace relight
