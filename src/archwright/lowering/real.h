/* Finds the function that one of ours stands in for, past our own dlsym. */
#include <dlfcn.h>

typedef void *Lookup(void *, const char *);

static inline Lookup *real_dlsym(void) {
  void *current = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
#ifdef __x86_64__
  return current ? current : dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
#else
  return current ? current : dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
#endif
}

#define REAL(library, name) ((__typeof__(&name))real_dlsym()(dlopen(library, RTLD_LAZY), #name))
