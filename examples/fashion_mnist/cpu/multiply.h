// The matrix product, where the CPU back end spends its time.
#pragma once

namespace fashion_mnist {

// Element (i, j) is data[i * row_stride + j * column_stride].
struct StridedMatrix {
  const float* data;
  int row_stride;
  int column_stride;
};

// c[m][n] += a[m][k] * b[k][n], on one thread and in a fixed order. `b` and `c` are row-major.
void MultiplyAdd(int m, int n, int k, StridedMatrix a, const float* b, float* c);

}  // namespace fashion_mnist
