// Reads a checkpoint with no Run, as for inference or to start another run from it.
//
//   relight::Checkpoint checkpoint("runs/mnist");
//   checkpoint.Read("weights", weights, {rows, columns});
#ifndef RELIGHT_CHECKPOINT_HPP_
#define RELIGHT_CHECKPOINT_HPP_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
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

  // A tensor, into device, managed or host memory. Its shape is given as to Run::Track, or only
  // the number of its elements.
  template <typename T>
  void Read(const std::string& name, T* data, const internal::Shape& shape) {
    if constexpr (!internal::CheckStorable<T>()) {
      return;
    } else if constexpr (internal::DTypeOf<T>() >= 0) {
      Read(name, data, static_cast<relight_dtype>(internal::DTypeOf<T>()), shape);
    } else {
      internal::Shape bytes = shape;
      if (bytes.size() == 1) {
        bytes[0] *= static_cast<int64_t>(sizeof(T));
      } else {
        bytes.push_back(sizeof(T));
      }
      Read(name, data, RELIGHT_U8, bytes);
    }
  }
  void Read(const std::string& name, void* data, relight_dtype dtype,
            const internal::Shape& shape) {
    Fill({sizeof(relight_tensor), name.c_str(), data, dtype, 0, shape.data(), shape.size(), nullptr,
          nullptr});
  }
  template <typename T, typename Count, typename = std::enable_if_t<internal::kIsCount<Count>>>
  void Read(const std::string& name, T* data, const Count& count) {
    Read(name, data, internal::Shape{count});
  }
  template <typename Count, typename = std::enable_if_t<internal::kIsCount<Count>>>
  void Read(const std::string& name, void* data, relight_dtype dtype, const Count& count) {
    Read(name, data, dtype, internal::Shape{count});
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

  // A plain variable or an array; or a vector or string, which gets the entry's length.
  template <typename T>
  void Read(const std::string& name, T& value) {
    using Element = std::remove_all_extents_t<T>;
    if constexpr (std::is_array_v<T> && internal::DTypeOf<Element>() >= 0) {
      // Tracked as a variable, it was saved as bytes.
      if (!IsBytes(name)) {
        return Read(name, reinterpret_cast<Element*>(&value), sizeof(T) / sizeof(Element));
      }
    }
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

  bool IsBytes(const std::string& name) const {
    const auto found = entries_.find(name);
    return found != entries_.end() && found->second.dtype == RELIGHT_U8;
  }

  void Fill(const relight_tensor& into) {
    internal::ThrowIfFailed(relight_checkpoint_read(handle_.get(), &into));
  }

  template <typename Container>
  void ReadResizing(const std::string& name, Container& values) {
    Container read;
    if (const auto found = entries_.find(name); found != entries_.end()) {
      read.resize(found->second.count /
                  (IsBytes(name) ? sizeof(typename Container::value_type) : 1));
    }
    Read(name, read.data(), read.size());
    values.assign(read.begin(), read.end());
  }

  std::unique_ptr<relight_checkpoint, Closer> handle_;
  std::map<std::string, Entry> entries_;
};

}  // namespace relight

#endif  // RELIGHT_CHECKPOINT_HPP_
