/* The device's attributes, and its streams and events. Work is done as soon as it is enqueued. */
#include "gpu.h"
#include <dlfcn.h>

__thread int gpu_device;

int gpu_count(void) { return gpu_ask("count").number[0]; }

int gpu_attribute(int attribute) {
  static struct { int value, known; } cache[512];
  if (attribute < 0 || attribute >= 512) return 0;
  if (!cache[attribute].known) {
    cache[attribute].value = gpu_ask("attribute %d", attribute).number[0];
    __atomic_store_n(&cache[attribute].known, 1, __ATOMIC_RELEASE);
  }
  return cache[attribute].value;
}

const char *gpu_name(void) {
  static char *name;
  return name ? name : (name = gpu_ask_text("name"));
}

/* Zeroed room for any opaque object: a stream, an event or a library's handle. */
void *gpu_handle(void) { return calloc(1, 32); }

/* An old name is an alias of the newest version of its function. */
void *gpu_driver_function(const char *name) {
  static void *driver;
  if (!driver) driver = dlopen("libcuda.so.1", RTLD_NOW);
  return dlsym(driver, name);
}

/* Handles 0, 1 and 2 are the default streams. */
Stream *gpu_stream(void *handle) {
  static Stream default_stream;
  return (uintptr_t)handle <= 2 ? &default_stream : handle;
}

static unsigned long long last_capture, open_capture;
static Graph *captured;

unsigned long long gpu_capture_of(void *stream) {
  return gpu_stream(stream)->capture == open_capture ? open_capture : 0;
}

Graph *gpu_captured_graph(void) { return captured; }

int gpu_begin_capture(void *stream) {
  if (open_capture) return gpu_missing("two graph captures at once");
  captured = gpu_handle();
  gpu_stream(stream)->capture = open_capture = ++last_capture;
  return 0;
}

Graph *gpu_end_capture(void *stream) {
  if (!gpu_capture_of(stream)) return NULL;
  open_capture = 0;
  return captured;
}

int gpu_record(void *event, void *stream) {
  ((Event *)event)->capture = gpu_capture_of(stream);
  return 0;
}

/* A stream joins a capture by waiting for one of its events. */
int gpu_wait(void *stream, void *event) {
  if (open_capture && ((Event *)event)->capture == open_capture)
    gpu_stream(stream)->capture = open_capture;
  return 0;
}

int gpu_synchronize(void *stream) {
  gpu_flush();
  return gpu_capture_of(stream) ? CAPTURE_UNSUPPORTED : 0;
}

void gpu_enqueue(void *stream) {
  if (gpu_capture_of(stream)) captured->nodes++;
}
