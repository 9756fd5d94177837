/* What NVRTC compiles for 12.x is lowered: asking for the machine code gives Hopper's.
 * ARCHWRIGHT_LOWER names a program that reads PTX and writes that code. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "real.h"

enum { COMPILATION_FAILED = 6 };
#define NVRTC(name) REAL("libnvrtc.so.13", name)
int nvrtcGetPTXSize(void *program, size_t *size);
int nvrtcGetPTX(void *program, char *text);

/* The program's PTX if it is for 12.x, or else NULL. */
static char *ptx_to_lower(void *program) {
  size_t size = 0;
  if (NVRTC(nvrtcGetPTXSize)(program, &size) || size < 2) return NULL;
  char *text = malloc(size);
  if (!NVRTC(nvrtcGetPTX)(program, text) && strstr(text, "\n.target sm_12")) return text;
  free(text);
  return NULL;
}

/* A caller asks for the size, and then for the code. */
static __thread struct {
  char *ptx, *code;
  size_t size;
} last;

/* Takes over `ptx`, and leaves its machine code in `last`. */
static int lower(char *ptx) {
  int known = last.ptx && !strcmp(ptx, last.ptx);
  free(last.ptx);
  last.ptx = ptx;
  if (known && last.size) return 0;
  char path[] = "/tmp/archwright-XXXXXX", command[64], block[4096];
  FILE *source = fdopen(mkstemp(path), "w");
  if (!source) return COMPILATION_FAILED;
  fputs(ptx, source);
  fclose(source);
  snprintf(command, sizeof command, "\"$ARCHWRIGHT_LOWER\" < %s", path);
  free(last.code);
  FILE *code = open_memstream(&last.code, &last.size), *output = popen(command, "r");
  for (size_t n; output && (n = fread(block, 1, sizeof block, output));) fwrite(block, 1, n, code);
  fclose(code);
  if (!output || pclose(output)) last.size = 0;
  unlink(path);
  return last.size ? 0 : COMPILATION_FAILED;
}

int nvrtcGetCUBINSize(void *program, size_t *size) {
  int error = NVRTC(nvrtcGetCUBINSize)(program, size);
  char *ptx = error || !*size ? NULL : ptx_to_lower(program);
  if (ptx && !(error = lower(ptx))) *size = last.size;
  return error;
}

int nvrtcGetCUBIN(void *program, char *code) {
  char *ptx = ptx_to_lower(program);
  if (!ptx) return NVRTC(nvrtcGetCUBIN)(program, code);
  int error = lower(ptx);
  if (!error) memcpy(code, last.code, last.size);
  return error;
}
