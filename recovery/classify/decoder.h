// Undoes the encoding that a log was saved in.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace relight::classify {

using TextSink = absl::FunctionRef<void(std::string_view)>;

// Turns UTF-16 code units into UTF-8, joining surrogate pairs.
class Utf16Units {
 public:
  void Append(uint32_t unit, std::string& out);

 private:
  uint32_t high_surrogate_ = 0;
};

// Removes a byte order mark and decodes UTF-16 behind one. Also drops NULs, which is enough to read
// UTF-16 that has no mark or was appended to other text. Invalid UTF-8 passes through.
class Decoder {
 public:
  void Feed(std::string_view bytes, TextSink sink);

 private:
  enum class Encoding { kUnknown, kBytes, kUtf16Little, kUtf16Big };

  void Decode(std::string_view bytes, TextSink sink);

  Encoding encoding_ = Encoding::kUnknown;
  std::string head_;  // What may yet become a mark.
  int first_half_ = -1;
  Utf16Units units_;
};

}  // namespace relight::classify
