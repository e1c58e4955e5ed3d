// Reads a checkpoint with no Run, as for inference or to start another run from it.
//
//   relight::Checkpoint checkpoint("runs/mnist");
//   checkpoint.Read("weights", weights, rows * columns);
#ifndef RELIGHT_CHECKPOINT_HPP_
#define RELIGHT_CHECKPOINT_HPP_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "relight/relight.hpp"

namespace relight {

// It changes no file and takes no lock. Methods throw Error. For one thread at a time.
class Checkpoint {
 public:
  struct Entry {
    relight_dtype dtype;  // RELIGHT_U8 for a struct, a vector or a blob.
    std::vector<int64_t> shape;
    size_t count;  // Of elements.
  };

  // A checkpoint's folder, or the newest that verifies in a run directory, a mirror or an address.
  explicit Checkpoint(const std::string& path) {
    relight_checkpoint* opened = nullptr;
    internal::ThrowIfFailed(relight_checkpoint_open(path.c_str(), &opened));
    handle_.reset(opened);
    for (size_t i = 0; i < relight_checkpoint_count(opened); ++i) {
      relight_tensor found{};
      found.size = sizeof found;
      internal::ThrowIfFailed(relight_checkpoint_entry(opened, i, &found));
      Entry& entry = entries_[found.name] = {
          static_cast<relight_dtype>(found.dtype), {found.shape, found.shape + found.rank}, 1};
      for (const int64_t length : entry.shape) entry.count *= static_cast<size_t>(length);
    }
  }

  // The number of steps that were done.
  int64_t step() const { return relight_checkpoint_step(handle_.get()); }
  // Shards are listed as their whole.
  const std::map<std::string, Entry>& entries() const { return entries_; }

  // A tensor of `count` elements, into device, managed or host memory.
  template <typename T>
  void Read(const std::string& name, T* data, size_t count) {
    if constexpr (internal::DTypeOf<T>() >= 0) {
      Read(name, data, static_cast<relight_dtype>(internal::DTypeOf<T>()), count);
    } else {
      internal::CheckStorable<T>();
      Read(name, data, RELIGHT_U8, count * sizeof(T));
    }
  }
  void Read(const std::string& name, void* data, relight_dtype dtype, size_t count) {
    const auto length = static_cast<int64_t>(count);
    Fill({sizeof(relight_tensor), name.c_str(), data, dtype, 0, &length, 1, nullptr, nullptr});
  }

  // One piece of a tensor, however many ranks saved it.
  template <typename T>
  void ReadShard(const std::string& name, T* data, const Shard& shard) {
    static_assert(internal::DTypeOf<T>() >= 0, "name the dtype, before the shard");
    ReadShard(name, data, static_cast<relight_dtype>(internal::DTypeOf<T>()), shard);
  }
  void ReadShard(const std::string& name, void* data, relight_dtype dtype, const Shard& shard) {
    const size_t rank = shard.shape.size();
    if (rank == 0 || shard.offset.size() != rank || shard.whole_shape.size() != rank) {
      internal::ExitPlainlyOnUncaughtError();
      throw Error(64, "cannot read '" + name + "': a shard needs three numbers for each dimension");
    }
    Fill({sizeof(relight_tensor), name.c_str(), data, dtype, 0, shard.shape.data(), rank,
          shard.whole_shape.data(), shard.offset.data()});
  }

  // A plain variable; or a vector or string, which gets the entry's length.
  template <typename T>
  void Read(const std::string& name, T& value) {
    Read(name, &value, 1);
  }
  template <typename T>
  void Read(const std::string& name, std::vector<T>& values) {
    ReadResizing(name, values);
  }
  void Read(const std::string& name, std::string& text) { ReadResizing(name, text); }

 private:
  struct Closer {
    void operator()(relight_checkpoint* open) const { relight_checkpoint_close(open); }
  };

  void Fill(const relight_tensor& into) {
    internal::ThrowIfFailed(relight_checkpoint_read(handle_.get(), &into));
  }

  template <typename Container>
  void ReadResizing(const std::string& name, Container& values) {
    Container read;
    if (const auto found = entries_.find(name); found != entries_.end()) {
      const bool is_bytes = found->second.dtype == RELIGHT_U8;
      read.resize(found->second.count / (is_bytes ? sizeof(typename Container::value_type) : 1));
    }
    Read(name, read.data(), read.size());
    values.assign(read.begin(), read.end());
  }

  std::unique_ptr<relight_checkpoint, Closer> handle_;
  std::map<std::string, Entry> entries_;
};

}  // namespace relight

#endif  // RELIGHT_CHECKPOINT_HPP_
