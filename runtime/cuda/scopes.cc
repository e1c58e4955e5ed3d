#include "runtime/cuda/scopes.h"

#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "proto/progress/shared_progress.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/host_mapping.h"
#include "runtime/link/link.h"

namespace relight {
namespace {

std::atomic<SharedProgress*> marked_progress = nullptr;

class Scopes {
 public:
  static Scopes& Get() {
    static auto& scopes = *new Scopes;
    return scopes;
  }

  void Enter(CUstream stream, std::string_view name) {
    const std::lock_guard lock(mutex_);
    Cell* cell = CellOf(stream);
    if (cell == nullptr) return;
    cell->open.push_back(Number(cell->open.empty() ? 0 : cell->open.back(), name));
    Mark(*cell);
  }

  void Leave(CUstream stream) {
    const std::lock_guard lock(mutex_);
    Cell* cell = CellOf(stream);
    if (cell == nullptr || cell->open.empty()) return;
    cell->open.pop_back();
    Mark(*cell);
  }

 private:
  struct Cell {
    CUstream stream;
    std::vector<uint32_t> open;
  };

  // The supervisor's SharedProgress lets it name the scope of a worker that could not report.
  Scopes()
      : progress_(Link::Current() != nullptr ? Link::Current()->progress()
                                             : *new SharedProgress{}) {
    marked_progress = &progress_;
  }

  Cell* CellOf(CUstream stream) {
    for (Cell& cell : cells_) {
      if (cell.stream == stream) return &cell;
    }
    if (cells_.size() < SharedProgress::kStreams) return &cells_.emplace_back(Cell{stream, {}});
    for (Cell& cell : cells_) {
      if (!cell.open.empty()) continue;
      cell.stream = stream;
      return &cell;
    }
    return nullptr;
  }

  uint32_t Number(uint32_t parent, std::string_view name) {
    auto& siblings = children_[parent];
    if (const auto known = siblings.find(name); known != siblings.end()) return known->second;
    if (count_ + 1 == SharedProgress::kScopes) return parent;
    const uint32_t number = ++count_;
    const std::string path =
        parent == 0 ? std::string(name) : absl::StrCat(paths_[parent], "/", name);
    // The innermost names say most. The cut falls between characters.
    size_t from = path.size() - std::min<size_t>(path.size(), SharedProgress::kScopeNameBytes - 1);
    while (from < path.size() && (path[from] & 0xc0) == 0x80) ++from;
    paths_[number] = path.substr(from);
    std::memcpy(progress_.scope_names[number], paths_[number].c_str(), paths_[number].size() + 1);
    return siblings[name] = number;
  }

  void Mark(const Cell& cell) {
    CUcontext context = CurrentContext();
    if (context == nullptr) return;
    // After cudaDeviceReset the old address would fault.
    if (const uint64_t id = ContextId(context); id != context_id_) {
      const InContext relaxed(context);
      marks_ = ShareWithGpu(progress_.stream_scopes);
      context_id_ = id;
    }
    if (marks_ == 0) return;
    // A memset holds the stream for less than cuStreamWriteValue32 does, which without its memory
    // barrier would overtake the kernel before it.
    // An error is left for the trainer's own next call, which says more.
    cu().cuMemsetD32Async(marks_ + (&cell - cells_.data()) * sizeof(uint32_t),
                          cell.open.empty() ? 0 : cell.open.back(), 1, cell.stream);
  }

  std::mutex mutex_;
  SharedProgress& progress_;
  std::vector<Cell> cells_;
  std::array<absl::flat_hash_map<std::string, uint32_t>, SharedProgress::kScopes> children_;
  std::array<std::string, SharedProgress::kScopes> paths_;
  uint32_t count_ = 0;
  uint64_t context_id_ = 0;
  CUdeviceptr marks_ = 0;
};

}  // namespace

void EnterScope(CUstream stream, std::string_view name) { Scopes::Get().Enter(stream, name); }
void LeaveScope(CUstream stream) { Scopes::Get().Leave(stream); }

std::string FaultedScope() {
  const SharedProgress* progress = marked_progress;
  return progress == nullptr ? "" : ActiveScopes(*progress);
}

}  // namespace relight
