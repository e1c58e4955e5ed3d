extern "C" __global__ void Scramble(unsigned* words) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  words[i] = ~words[i] + i;
}
