/* Device memory is address space that is never touched, so a model's weights cost nothing. */
#include "gpu.h"
#include <pthread.h>
#include <sys/mman.h>

/* Larger copies and fills are skipped: the host reads back only small values. */
enum { LARGEST_ON_DEVICE = 64 << 10, LARGEST_WITH_HOST = 1 << 20, ALIGNMENT = 2 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Region *regions; /* Sorted by address. */
static size_t count, room;

static size_t first_after(const char *pointer) {
  size_t low = 0, high = count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (regions[middle].start <= pointer) low = middle + 1;
    else high = middle;
  }
  return low;
}

static char *map_aligned(size_t size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char *mapped = mmap(NULL, size + ALIGNMENT, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (mapped == MAP_FAILED) return NULL;
  madvise(mapped, size + ALIGNMENT, MADV_NOHUGEPAGE);
  madvise(mapped, size + ALIGNMENT, MADV_DONTDUMP);
  size_t lead = -(uintptr_t)mapped % ALIGNMENT;
  if (lead) munmap(mapped, lead);
  return mapped + lead;
}

int gpu_allocate(void **pointer, size_t size, Kind kind) {
  *pointer = NULL;
  if (!size) return 0;
  if (kind == DEVICE_MEMORY && gpu_ask("allocate %d %zu", gpu_device, size).number[0])
    return OUT_OF_MEMORY;
  if (!(*pointer = map_aligned(size))) {
    gpu_missing("address space: this machine refuses to overcommit memory");
    return OUT_OF_MEMORY;
  }
  pthread_mutex_lock(&lock);
  if (count == room) regions = realloc(regions, (room = room * 2 + 64) * sizeof *regions);
  size_t place = first_after(*pointer);
  memmove(regions + place + 1, regions + place, (count++ - place) * sizeof *regions);
  regions[place] = (Region){*pointer, size, kind, gpu_device};
  pthread_mutex_unlock(&lock);
  return 0;
}

int gpu_free(void *pointer) {
  if (!pointer) return 0;
  pthread_mutex_lock(&lock);
  size_t after = first_after(pointer);
  Region region = after ? regions[after - 1] : (Region){0};
  if (region.start == pointer)
    memmove(regions + after - 1, regions + after, (count-- - after) * sizeof *regions);
  pthread_mutex_unlock(&lock);
  if (region.start != pointer) return INVALID_VALUE;
  munmap(pointer, region.size);
  if (region.kind == DEVICE_MEMORY) gpu_tell("released %d %zu", region.device, region.size);
  return 0;
}

Region gpu_region_of(const void *pointer) {
  pthread_mutex_lock(&lock);
  size_t after = first_after(pointer);
  Region region = after ? regions[after - 1] : (Region){0};
  pthread_mutex_unlock(&lock);
  return (const char *)pointer < region.start + region.size ? region : (Region){0};
}

static int on_device(const void *pointer) { return gpu_region_of(pointer).kind >= DEVICE_MEMORY; }

int gpu_copy(void *to, const void *from, size_t size, void *stream) {
  gpu_enqueue(stream);
  int to_device = on_device(to), from_device = on_device(from);
  if (size <= (to_device && from_device ? LARGEST_ON_DEVICE : LARGEST_WITH_HOST))
    memmove(to, from, size);
  if (from_device && !to_device) gpu_observe(OBSERVE_READ);
  return 0;
}

int gpu_fill(void *to, int value, size_t size, void *stream) {
  gpu_enqueue(stream);
  if (size <= LARGEST_ON_DEVICE) memset(to, value, size);
  return 0;
}

int gpu_memory(size_t *free, size_t *total) {
  Answer answer = gpu_ask("memory %d", gpu_device);
  if (free) *free = answer.number[0];
  if (total) *total = answer.number[1];
  return 0;
}
