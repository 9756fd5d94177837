/* Modules, kernels and launches. Each new launch shape is judged once, and repeats are counted. */
#include "gpu.h"
#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>

enum { WRAPPER_MAGIC = 0x466243b1, MAX_DYNAMIC_SHARED = 8, KERNEL_SLOTS = 1 << 19 };
#define FATBIN_MAGIC 0xba55ed50u

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

/* The driver is given an image without its size: a fatbin, a cubin or PTX text. */
static size_t image_size(const char *image) {
  uint32_t magic;
  memcpy(&magic, image, sizeof magic);
  if (magic == FATBIN_MAGIC) return *(uint16_t *)(image + 6) + *(uint64_t *)(image + 8);
  if (memcmp(image, ELFMAG, SELFMAG)) return strlen(image);
  const Elf64_Ehdr *elf = (const Elf64_Ehdr *)image;
  size_t size = larger(elf->e_shoff + elf->e_shnum * elf->e_shentsize,
                       elf->e_phoff + elf->e_phnum * elf->e_phentsize);
  const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + elf->e_shoff);
  for (int i = 0; i < elf->e_shnum; i++)
    if (sections[i].sh_type != SHT_NOBITS && sections[i].sh_type < SHT_LOPROC)
      size = larger(size, sections[i].sh_offset + sections[i].sh_size);
  return size;
}

static int send(Module *module) {
  const char *image = module->image;
  if (*(const uint32_t *)image == WRAPPER_MAGIC) image = ((const char *const *)image)[1];
  Dl_info library = {0};
  const char *owner = dladdr(module->caller, &library) ? library.dli_fname : "";
  const char *slash = strrchr(owner, '/');
  Answer answer = gpu_send_module(image, image_size(image), slash ? slash + 1 : "generated code");
  module->kernels = answer.number[2];
  module->id = answer.number[1];
  return answer.number[0];
}

int gpu_load(Module **module, const void *image, const void *caller) {
  *module = calloc(1, sizeof **module);
  **module = (Module){image, caller};
  return send(*module);
}

int gpu_load_file(Module **module, const char *path, const void *caller) {
  FILE *file = fopen(path, "rb");
  if (!file) return 301;
  if (!strchr(path, '\n')) gpu_tell("opened %s", path);
  fseek(file, 0, SEEK_END);
  size_t size = ftell(file);
  rewind(file);
  char *image = calloc(1, size + sizeof(Elf64_Ehdr));
  int error = fread(image, 1, size, file) == size ? gpu_load(module, image, caller) : 301;
  fclose(file);
  free(image);
  return error;
}

static int describe(Kernel *kernel, int registered) {
  if (!kernel->module->id) send(kernel->module);
  Answer answer = gpu_ask("kernel %lld %d %s", kernel->module->id, registered, kernel->name);
  const long long *n = answer.number;
  *kernel = (Kernel){kernel->stub, kernel->module, kernel->name, n[1],
                     n[2], n[3], n[4], n[5], n[6], n[7], n[8]};
  return n[0];
}

static Kernel **slot_of(const void *stub) {
  static Kernel *slots[KERNEL_SLOTS];
  size_t slot = (uintptr_t)stub * 0x9e3779b97f4a7c15ull >> 45;
  while (slots[slot] && slots[slot]->stub != stub) slot = (slot + 1) % KERNEL_SLOTS;
  return slots + slot;
}

static Kernel *add_kernel(const void *stub, Module *module, const char *name) {
  Kernel *kernel = calloc(1, sizeof *kernel);
  *kernel = (Kernel){stub ? stub : kernel, module, name};
  pthread_mutex_lock(&lock);
  *slot_of(kernel->stub) = kernel;
  pthread_mutex_unlock(&lock);
  return kernel;
}

/* A library's modules are read only when one of their kernels is used, as with lazy loading. */
void gpu_register(const void *stub, Module *module, const char *name) {
  add_kernel(stub, module, name);
}

int gpu_find_kernel(Kernel **kernel, Module *module, const char *name) {
  *kernel = add_kernel(NULL, module, strdup(name));
  return describe(*kernel, 0);
}

/* Memory for a module's variable, with the value that it has when the module is loaded. */
void *gpu_variable(Module *module, const char *name, size_t size) {
  unsigned char *bytes = calloc(1, size);
  char *request;
  if (!module->id) send(module);
  if (asprintf(&request, "variable %lld %s", module->id, name) < 0) abort();
  char *hex = gpu_ask_text(request);
  for (size_t i = 0; i < size && hex[2 * i]; i++) sscanf(hex + 2 * i, "%2hhx", bytes + i);
  free(hex);
  free(request);
  return bytes;
}

Kernel *gpu_kernel(const void *stub_or_kernel) {
  static Kernel unknown;
  pthread_mutex_lock(&lock);
  Kernel *kernel = *slot_of(stub_or_kernel);
  pthread_mutex_unlock(&lock);
  if (!kernel) {
    gpu_missing("a kernel that was not registered with the CUDA runtime");
    return &unknown;
  }
  if (!kernel->id) describe(kernel, 1);
  return kernel;
}

int gpu_set_kernel_attribute(const void *function, int attribute, int value) {
  Kernel *kernel = gpu_kernel(function);
  if (!kernel->id) return NOT_SUPPORTED;
  if (attribute == MAX_DYNAMIC_SHARED && value == kernel->max_dynamic_shared) return 0;
  int error = gpu_ask("configure %lld %d %d", kernel->id, attribute, value).number[0];
  if (!error && attribute == MAX_DYNAMIC_SHARED) kernel->max_dynamic_shared = value;
  return error;
}

int gpu_launch(const void *function, const Shape *shape, void *stream) {
  typedef struct { long long id, allowed; Shape shape; } Launch;
  static Launch passed[1 << 15];
  Kernel *kernel = gpu_kernel(function);
  if (!kernel->id) return NOT_SUPPORTED;
  gpu_enqueue(stream);
  Launch launch = {kernel->id, kernel->max_dynamic_shared, *shape};
  uint64_t hash = 0;
  for (size_t at = 0; at < sizeof launch; at += sizeof hash) {
    uint64_t word;
    memcpy(&word, (char *)&launch + at, sizeof word);
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ull;
  }
  Launch *slot = passed + (hash >> 49);
  pthread_mutex_lock(&lock);
  int seen = !memcmp(slot, &launch, sizeof launch);
  pthread_mutex_unlock(&lock);
  if (seen) {
    gpu_tell("again %lld", kernel->id);
    return 0;
  }
  const unsigned *g = shape->grid, *b = shape->block, *c = shape->cluster;
  int error = gpu_ask("launch %lld %u %u %u %u %u %u %u %u %u %zu %lld %u", kernel->id, g[0], g[1],
                      g[2], b[0], b[1], b[2], c[0], c[1], c[2], shape->shared, launch.allowed,
                      shape->cooperative).number[0];
  pthread_mutex_lock(&lock);
  if (!error) *slot = launch;
  pthread_mutex_unlock(&lock);
  return error;
}

int gpu_resident_blocks(const void *function, int threads, size_t shared) {
  Kernel *kernel = gpu_kernel(function);
  return kernel->id ? gpu_ask("occupancy %lld %d %zu", kernel->id, threads, shared).number[0] : 0;
}

int gpu_spare_shared(size_t *bytes, const void *function, int blocks, int threads) {
  Kernel *kernel = gpu_kernel(function);
  if (!kernel->id) return NOT_SUPPORTED;
  long long spare = gpu_ask("spare %lld %d %d", kernel->id, threads, blocks).number[0];
  if (spare < 0) return INVALID_VALUE;
  *bytes = spare < kernel->max_dynamic_shared ? spare : kernel->max_dynamic_shared;
  return 0;
}

int gpu_resident_clusters(const void *function, const Shape *shape) {
  enum { MULTIPROCESSOR_COUNT = 16 };
  const unsigned *b = shape->block, *c = shape->cluster;
  int blocks = gpu_resident_blocks(function, b[0] * b[1] * b[2], shape->shared);
  return blocks * gpu_attribute(MULTIPROCESSOR_COUNT) / larger(1, c[0] * c[1] * c[2]);
}
