/* What the stand-in libraries share. They decide nothing: archwright answers over a socket. */
#pragma once
#define _GNU_SOURCE
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The runtime and the driver use the same numbers for these. */
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, NOT_FOUND = 500,
       NOT_SUPPORTED = 801, CAPTURE_UNSUPPORTED = 900 };

/* Stores a result, and gives the status for success. */
#define SET(place, value) (*(place) = (value), 0)
#define CALLER __builtin_return_address(0)

/* channel.c */
enum { OBSERVE_FAULT = 1, OBSERVE_READ = 2 };
typedef struct { long long number[10]; } Answer;
Answer gpu_ask(const char *format, ...) __attribute__((format(printf, 1, 2)));
Answer gpu_send_module(const void *image, size_t size, const char *owner);
char *gpu_ask_text(const char *request);
void gpu_tell(const char *format, ...) __attribute__((format(printf, 1, 2)));
void gpu_flush(void);
void gpu_observe(int what);
int gpu_missing(const char *function);
const char *gpu_error_text(int error, int as_name);

/* device.c */
typedef struct { unsigned long long capture; int priority; } Stream;
typedef struct { unsigned long long capture; } Event;
typedef struct { long long nodes; } Graph;
extern __thread int gpu_device;
int gpu_count(void);
int gpu_attribute(int attribute);
const char *gpu_name(void);
void *gpu_handle(void);
void *gpu_driver_function(const char *name);
Stream *gpu_stream(void *handle);
unsigned long long gpu_capture_of(void *stream);
Graph *gpu_captured_graph(void);
int gpu_begin_capture(void *stream);
Graph *gpu_end_capture(void *stream);
int gpu_record(void *event, void *stream);
int gpu_wait(void *stream, void *event);
int gpu_synchronize(void *stream);
void gpu_enqueue(void *stream);

/* memory.c */
typedef enum { UNKNOWN_MEMORY, PINNED_MEMORY, DEVICE_MEMORY, RESERVED_MEMORY } Kind;
typedef struct { char *start; size_t size; Kind kind; int device; } Region;
int gpu_allocate(void **pointer, size_t size, Kind kind);
int gpu_free(void *pointer);
Region gpu_region_of(const void *pointer);
int gpu_copy(void *to, const void *from, size_t size, void *stream);
int gpu_fill(void *to, int value, size_t size, void *stream);
int gpu_memory(size_t *free, size_t *total);

/* kernels.c */
enum { PORTABLE_CLUSTER_SIZE = 8 };
typedef struct { const void *image; const void *caller; long long id; int kernels; } Module;
typedef struct {
  const void *stub;
  Module *module;
  const char *name;
  long long id;
  int registers, shared, local, max_threads, binary_version, ptx_version, max_dynamic_shared;
} Kernel;
typedef struct { unsigned grid[3], block[3], cluster[3], cooperative; size_t shared; } Shape;
int gpu_load(Module **module, const void *image, const void *caller);
int gpu_load_file(Module **module, const char *path, const void *caller);
int gpu_find_kernel(Kernel **kernel, Module *module, const char *name);
void gpu_register(const void *stub, Module *module, const char *name);
void *gpu_variable(Module *module, const char *name, size_t size);
Kernel *gpu_kernel(const void *stub_or_kernel);
int gpu_set_kernel_attribute(const void *function, int attribute, int value);
int gpu_launch(const void *function, const Shape *shape, void *stream);
int gpu_resident_blocks(const void *function, int threads, size_t shared);
int gpu_spare_shared(size_t *bytes, const void *function, int blocks, int threads);
int gpu_resident_clusters(const void *function, const Shape *shape);
