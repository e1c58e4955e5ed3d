// The C ABI for reading a checkpoint.
#include <utility>

#include "base/exit_code.h"
#include "base/status_macros.h"
#include "runtime/c_api.h"
#include "runtime/reading/read_only_checkpoint.h"

struct relight_checkpoint {
  relight::ReadOnlyCheckpoint contents;
};

namespace {

// As `relight inspect` exits.
int CodeOfReading(absl::FunctionRef<absl::Status()> call) {
  const auto judged = [call] {
    const absl::Status status = call();
    return absl::IsUnavailable(status) ? relight::EnvironmentError(status.message()) : status;
  };
  return relight::CodeOf(judged, relight::kExitBadCheckpoint);
}

}  // namespace

int relight_checkpoint_open(const char* path, relight_checkpoint** checkpoint) {
  return CodeOfReading([&]() -> absl::Status {
    if (!path || !checkpoint) return relight::MisuseError("an argument is null");
    ASSIGN_OR_RETURN(auto opened, relight::ReadOnlyCheckpoint::Open(path));
    *checkpoint = new relight_checkpoint{std::move(opened)};
    return absl::OkStatus();
  });
}

void relight_checkpoint_close(relight_checkpoint* checkpoint) { delete checkpoint; }

int64_t relight_checkpoint_step(const relight_checkpoint* checkpoint) {
  return checkpoint == nullptr ? 0 : checkpoint->contents.step();
}

size_t relight_checkpoint_count(const relight_checkpoint* checkpoint) {
  return checkpoint == nullptr ? 0 : checkpoint->contents.entries().size();
}

int relight_checkpoint_entry(const relight_checkpoint* checkpoint, size_t index,
                             relight_tensor* entry) {
  return CodeOfReading([&]() -> absl::Status {
    RETURN_IF_ERROR(relight::Sized(entry, "relight_tensor").status());
    if (index >= relight_checkpoint_count(checkpoint)) {
      return relight::MisuseError(absl::StrCat("the checkpoint has no entry number ", index));
    }
    const relight::pb::Entry& found = *checkpoint->contents.entries()[index];
    relight_tensor described{};
    described.size = entry->size;
    described.name = found.name().c_str();
    described.dtype = found.dtype();
    if (found.kind() == relight::pb::Entry::VALUE) described.flags = RELIGHT_PLAIN_VALUE;
    described.shape = reinterpret_cast<const int64_t*>(found.shape().data());
    described.rank = found.shape_size();
    std::memcpy(entry, &described, std::min(entry->size, sizeof described));
    return absl::OkStatus();
  });
}

int relight_checkpoint_read(relight_checkpoint* checkpoint, const relight_tensor* into) {
  return CodeOfReading([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const relight_tensor known, relight::Sized(into, "relight_tensor"));
    if (!checkpoint || !known.name) return relight::MisuseError("an argument is null");
    return checkpoint->contents.Read(known);
  });
}
