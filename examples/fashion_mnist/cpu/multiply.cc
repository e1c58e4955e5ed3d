#include "examples/fashion_mnist/cpu/multiply.h"

namespace fashion_mnist {
namespace {

// Eight floats at any address.
using Vector [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;
constexpr int kTileRows = 4;
constexpr int kTileColumns = 16;

// Does kRows rows of the product, keeping a tile's sums in registers.
template <int kRows>
[[gnu::always_inline]] inline void Rows(int n, int k, StridedMatrix a, const float* b, float* c) {
  int j = 0;
  for (; j + kTileColumns <= n; j += kTileColumns) {
    Vector sums[kRows][2] = {};
    for (int p = 0; p < k; ++p) {
      const Vector* from = reinterpret_cast<const Vector*>(b + p * n + j);
      for (int i = 0; i < kRows; ++i) {
        const float factor = a.data[i * a.row_stride + p * a.column_stride];
        sums[i][0] += factor * from[0];
        sums[i][1] += factor * from[1];
      }
    }
    for (int i = 0; i < kRows; ++i) {
      Vector* to = reinterpret_cast<Vector*>(c + i * n + j);
      to[0] += sums[i][0];
      to[1] += sums[i][1];
    }
  }
  for (; j < n; ++j) {
    for (int p = 0; p < k; ++p) {
      for (int i = 0; i < kRows; ++i) {
        c[i * n + j] += a.data[i * a.row_stride + p * a.column_stride] * b[p * n + j];
      }
    }
  }
}

}  // namespace

#ifndef __SANITIZE_THREAD__  // It is not yet set up when the loader picks a clone.
[[gnu::target_clones("fma", "default")]]
#endif
void MultiplyAdd(int m, int n, int k, StridedMatrix a, const float* b, float* c) {
  auto from_row = [a](int i) {
    return StridedMatrix{a.data + i * a.row_stride, a.row_stride, a.column_stride};
  };
  int i = 0;
  for (; i + kTileRows <= m; i += kTileRows) Rows<kTileRows>(n, k, from_row(i), b, c + i * n);
  for (; i < m; ++i) Rows<1>(n, k, from_row(i), b, c + i * n);
}

}  // namespace fashion_mnist
