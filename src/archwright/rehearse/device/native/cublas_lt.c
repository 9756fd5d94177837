/* cuBLASLt. It offers one algorithm, which needs no workspace, for every product. */
#include "gpu.h"

enum { HEURISTIC_RESULT_BYTES = 96 };

int cublasLtCreate(void **handle) { return SET(handle, gpu_handle()); }
int cublasLtMatmulDescCreate(void **description) { return SET(description, gpu_handle()); }
int cublasLtMatrixLayoutCreate(void **layout) { return SET(layout, gpu_handle()); }
int cublasLtMatmulPreferenceCreate(void **preference) { return SET(preference, gpu_handle()); }
int cublasLtMatmulDescDestroy(void *description) { return free(description), 0; }
int cublasLtMatrixLayoutDestroy(void *layout) { return free(layout), 0; }
int cublasLtMatmulPreferenceDestroy(void *preference) { return free(preference), 0; }
size_t cublasLtGetVersion(void) { return LIBRARY_VERSION; }
int cublasLtGetProperty(int part, int *value) {
  return SET(value, ((int[]){LIBRARY_VERSION / 10000, LIBRARY_VERSION / 100 % 100, 0})[part % 3]);
}

int cublasLtMatmulAlgoCheck(void *handle, void *operation, void *a, void *b, void *c, void *d,
                            void *algorithm, void *result) {
  return memset(result, 0, HEURISTIC_RESULT_BYTES), 0;
}

int cublasLtMatmulAlgoConfigGetAttribute(void *algorithm, int attribute, void *value, size_t size,
                                         size_t *written) {
  memset(value, 0, size);
  return written ? SET(written, size) : 0;
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int wanted, void *results,
                                   int *found) {
  memset(results, 0, HEURISTIC_RESULT_BYTES);
  return SET(found, 1);
}
