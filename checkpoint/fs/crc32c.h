// The checksum of everything on disk.
#pragma once

#include <cstdint>
#include <string_view>

namespace relight {

uint32_t Crc32c(std::string_view bytes);

}  // namespace relight
