#include "examples/fashion_mnist/idx.h"

#include <endian.h>
#include <zlib.h>

#include <cerrno>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace fashion_mnist {
namespace {

constexpr uint32_t kUnsignedBytes = 0x800;  // The magic number, less the count of dimensions.
constexpr uint64_t kMostBytes = 1 << 30;

// What zlib has against the file so far, if anything.
absl::Status StreamStatus(gzFile file, const std::string& path) {
  int code = Z_OK;
  const char* text = gzerror(file, &code);  // It begins with the path.
  if (code == Z_OK) return absl::OkStatus();
  if (code == Z_ERRNO) return absl::UnavailableError(text);
  return absl::DataLossError(
      absl::StrCat(path, code == Z_BUF_ERROR ? " is truncated" : " is damaged: it fails to unzip"));
}

}  // namespace

absl::StatusOr<std::vector<uint8_t>> ReadIdx(const std::string& path,
                                             const std::vector<uint32_t>& item_shape) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> owner(gzopen(path.c_str(), "rbe"), gzclose);
  gzFile file = owner.get();
  if (file == nullptr) return absl::ErrnoToStatus(errno, path);
  auto fail = [&](const auto&... why) {
    const absl::Status cause = StreamStatus(file, path);
    return cause.ok() ? absl::DataLossError(absl::StrCat(path, why...)) : cause;
  };

  std::vector<uint32_t> header(2 + item_shape.size());  // The magic number, the count, the shape.
  if (gzfread(header.data(), sizeof(uint32_t), header.size(), file) != header.size()) {
    return fail(" is truncated: it ends within its header");
  }
  for (uint32_t& word : header) word = be32toh(word);
  if (header[0] != kUnsignedBytes + 1 + item_shape.size()) {
    return fail(" is not an idx file of bytes in ", 1 + item_shape.size(), " dimensions");
  }
  const std::vector<uint32_t> shape(header.begin() + 2, header.end());
  if (shape != item_shape) {
    return fail(" holds items of ", absl::StrJoin(shape, "x"), ", not ",
                absl::StrJoin(item_shape, "x"));
  }
  uint64_t size = header[1];
  for (const uint32_t length : shape) size *= length;
  if (size > kMostBytes) return fail(" is damaged: its header promises ", header[1], " items");

  std::vector<uint8_t> bytes(size);
  const size_t read = gzfread(bytes.data(), 1, size, file);
  if (read != size) return fail(" is truncated: it has ", read, " of ", size, " bytes");
  // Only an attempt to read past the end makes zlib compare its checksum.
  if (gzgetc(file) != -1) return fail(" is damaged: it goes on after its ", header[1], " items");
  if (absl::Status status = StreamStatus(file, path); !status.ok()) return status;
  return bytes;
}

}  // namespace fashion_mnist
