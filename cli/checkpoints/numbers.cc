#include "cli/checkpoints/numbers.h"

#include <charconv>
#include <cmath>

#include "checkpoint/format/entries.h"

namespace relight {
namespace {

template <typename T>
T As(std::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

double Shortest(float value) {
  char text[32];
  double wide = value;
  std::from_chars(text, std::to_chars(text, text + sizeof text, value).ptr, wide);
  return wide;
}

// E4M3 has no infinity, and keeps only its largest bit pattern for NaN.
double SmallFloat(unsigned bits, int exponent_bits, int fraction_bits) {
  const int top = (1 << exponent_bits) - 1;
  const int one = 1 << fraction_bits;
  const int fraction = static_cast<int>(bits) & (one - 1);
  const int exponent = static_cast<int>(bits >> fraction_bits) & top;
  const double sign = (bits >> (exponent_bits + fraction_bits)) != 0 ? -1 : 1;
  if (exponent == top && exponent_bits != 4) return fraction == 0 ? sign * HUGE_VAL : NAN;
  if (exponent == top && fraction == one - 1) return NAN;
  const int scale = (exponent == 0 ? 1 : exponent) - top / 2 - fraction_bits;
  return Shortest(
      static_cast<float>(sign * std::ldexp(fraction + (exponent == 0 ? 0 : one), scale)));
}

Number Decode(pb::DType dtype, std::string_view bytes) {
  const auto bits = As<uint64_t>(bytes);
  switch (dtype) {
    case pb::BOOL:
      return bits != 0;
    case pb::I8:
      return int64_t{As<int8_t>(bytes)};
    case pb::I16:
      return int64_t{As<int16_t>(bytes)};
    case pb::I32:
      return int64_t{As<int32_t>(bytes)};
    case pb::I64:
      return As<int64_t>(bytes);
    case pb::F8_E4M3:
      return SmallFloat(bits, 4, 3);
    case pb::F8_E5M2:
      return SmallFloat(bits, 5, 2);
    case pb::F16:
      return SmallFloat(bits, 5, 10);
    case pb::BF16:
      return SmallFloat(bits, 8, 7);
    case pb::F32:
      return Shortest(As<float>(bytes));
    case pb::F64:
      return As<double>(bytes);
    default:
      return bits;
  }
}

}  // namespace

std::vector<Number> DecodeNumbers(pb::DType dtype, std::string_view bytes) {
  std::vector<Number> numbers;
  const size_t size = DTypeSize(dtype);
  for (; !bytes.empty(); bytes.remove_prefix(size))
    numbers.push_back(Decode(dtype, bytes.substr(0, size)));
  return numbers;
}

}  // namespace relight
