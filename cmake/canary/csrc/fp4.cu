#include "kernels.h"

// One block-scaled FP4 tensor-core product. ptxas takes this instruction only for 12.x with an
// `a` or `f` suffix, so the file fails to compile if the suffix is lost on the way.
__global__ void fp4_tile_kernel(const uint32_t* a, const uint32_t* b, float* result) {
  constexpr int words_per_row = 8;
  constexpr uint32_t unit_scales = 0x7f7f7f7f;
  const int row = threadIdx.x / 4, word = threadIdx.x % 4;
  const uint32_t* upper = a + row * words_per_row + word;
  const uint32_t* lower = upper + 8 * words_per_row;
  const uint32_t* column = b + row * words_per_row + word;
  float sums[4] = {};
  asm volatile(
      "mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, %10, {0, 0}, %10, {0, 0};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[4]), "r"(lower[4]), "r"(column[0]), "r"(column[4]),
        "r"(unit_scales));
  for (int i = 0; i < 4; ++i) result[(row + i / 2 * 8) * 8 + word * 2 + i % 2] = sums[i];
}

int launch_fp4_tile(const uint32_t* a, const uint32_t* b, float* result, void* stream) {
  fp4_tile_kernel<<<1, 32, 0, static_cast<cudaStream_t>(stream)>>>(a, b, result);
  return cudaGetLastError();
}
