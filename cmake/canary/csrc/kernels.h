#pragma once

#include <cstdint>

// Each launches on `stream` and returns CUDA's error code.

// values[i] *= factor
int launch_scale(float* values, int64_t count, float factor, void* stream);

// result (16 x 8) = a (16 x 64) times b (8 x 64) transposed. a and b hold two FP4 numbers a byte.
int launch_fp4_tile(const uint32_t* a, const uint32_t* b, float* result, void* stream);
