/* CLIProxyAPI's native interface, as a host sees it. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct {
  void *data;
  size_t length;
} buffer;

typedef struct {
  uint32_t abi_version;
  void *context;
  int (*call)(void *, const char *, const uint8_t *, size_t, buffer *);
  void (*release)(void *, size_t);
} host_table;

typedef struct {
  uint32_t abi_version;
  int (*call)(const char *, const uint8_t *, size_t, buffer *);
  void (*release)(void *, size_t);
  void (*stop)(void);
} plugin_table;

typedef int (*init_function)(const host_table *, plugin_table *);

static void release_host_reply(void *data, size_t length) {
  (void)length;
  free(data);
}

/* Opens a library as the server does, and aborts if it does not load. */
static void *load_plugin(const char *path, const host_table *host, plugin_table *plugin) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  init_function init = library ? (init_function)dlsym(library, "cliproxy_plugin_init") : NULL;
  if (!init || init(host, plugin) != 0 || plugin->abi_version != 1) abort();
  return library;
}
