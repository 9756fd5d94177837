#pragma once
#include "gpu.h"
#include <cuda_runtime_api.h>

/* Keeps an error for cudaGetLastError. */
__attribute__((visibility("hidden"))) cudaError_t noted(int error);
