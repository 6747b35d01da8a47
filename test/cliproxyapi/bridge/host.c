/*
 * A small host for the library named by its argument. A test drives it over descriptor 3, in the bridge's own
 * frames. Each call runs on a new thread, and the plugin's calls to the host are passed on to the test.
 * "test.load" and "test.unload" open and close the library.
 */
#include "abi.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

enum { TEST = 3, MAX_HOST_CALLS = 65536 };

typedef struct {
  uint32_t id;
  char *method;
  buffer body;
} frame;

static const char *path;
static void *library;
static host_table *host;
static plugin_table plugin;

static pthread_mutex_t write_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static buffer host_replies[MAX_HOST_CALLS];
static uint32_t host_calls;
static int running;

static void write_all(const void *data, size_t length) {
  for (size_t done = 0; done < length;) {
    ssize_t result = write(TEST, (const char *)data + done, length - done);
    if (result < 0) abort();
    done += (size_t)result;
  }
}

static bool read_all(void *data, size_t length) {
  for (size_t done = 0; done < length;) {
    ssize_t result = read(TEST, (char *)data + done, length - done);
    if (result <= 0) return false;
    done += (size_t)result;
  }
  return true;
}

static void send_to_test(uint32_t id, const char *method, const void *body, size_t length) {
  uint32_t header[3] = {htonl(id), htonl((uint32_t)strlen(method)), htonl((uint32_t)length)};
  pthread_mutex_lock(&write_lock);
  write_all(header, sizeof header);
  write_all(method, strlen(method));
  write_all(body, length);
  pthread_mutex_unlock(&write_lock);
}

static int call_host(void *context, const char *method, const uint8_t *request, size_t length, buffer *reply) {
  /* The server reads its context too, so a call after an unload is a use of freed memory. */
  if (*(int *)context != 1) abort();
  pthread_mutex_lock(&lock);
  uint32_t id = host_calls++;
  pthread_mutex_unlock(&lock);
  if (id >= MAX_HOST_CALLS) abort();
  send_to_test(id, method, request, length);
  pthread_mutex_lock(&lock);
  while (!host_replies[id].data) pthread_cond_wait(&changed, &lock);
  *reply = host_replies[id];
  /* With no pointer left here, the leak checker sees a reply that the bridge does not release. */
  host_replies[id].data = NULL;
  pthread_mutex_unlock(&lock);
  return 0;
}

static void load(void) {
  /* The test asks for this after an unload's reply. The reply's lock shows that order to the thread sanitizer. */
  pthread_mutex_lock(&write_lock);
  pthread_mutex_unlock(&write_lock);
  host = malloc(sizeof *host);
  *host = (host_table){1, malloc(sizeof(int)), call_host, release_host_reply};
  *(int *)host->context = 1;
  /* The lock shows the thread sanitizer that later calls come after this. */
  pthread_mutex_lock(&lock);
  library = load_plugin(path, host, &plugin);
  pthread_mutex_unlock(&lock);
}

static void unload(void) {
  plugin.stop();
  free(host->context);
  free(host);
  dlclose(library);
}

static void *run_call(void *argument) {
  frame *call = argument;
  buffer reply = {NULL, 0};
  if (strcmp(call->method, "test.load") == 0) load();
  else if (strcmp(call->method, "test.unload") == 0) unload();
  else if (plugin.call(call->method, call->body.length ? call->body.data : NULL, call->body.length, &reply)) abort();
  /* Once the test has its reply, it may load the library again, which rewrites the table. */
  void (*release)(void *, size_t) = reply.data ? plugin.release : NULL;
  send_to_test(call->id, "", reply.data, reply.length);
  if (release) release(reply.data, reply.length);
  free(call->method);
  free(call->body.data);
  free(call);
  pthread_mutex_lock(&lock);
  running--;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  return NULL;
}

int main(int count, char **arguments) {
  if (count != 2) return 2;
  path = arguments[1];
  fcntl(TEST, F_SETFD, FD_CLOEXEC);
  for (uint32_t header[3]; read_all(header, sizeof header);) {
    size_t method_length = ntohl(header[1]);
    size_t body_length = ntohl(header[2]);
    frame *received = malloc(sizeof *received);
    *received = (frame){ntohl(header[0]), calloc(1, method_length + 1), {malloc(body_length + 1), body_length}};
    if (!read_all(received->method, method_length) || !read_all(received->body.data, body_length)) abort();

    pthread_mutex_lock(&lock);
    if (method_length == 0) {
      host_replies[received->id] = received->body;
      pthread_cond_broadcast(&changed);
      free(received->method);
      free(received);
    } else {
      pthread_t thread;
      if (pthread_create(&thread, NULL, run_call, received) != 0) abort();
      pthread_detach(thread);
      running++;
    }
    pthread_mutex_unlock(&lock);
  }
  pthread_mutex_lock(&lock);
  while (running > 0) pthread_cond_wait(&changed, &lock);
  pthread_mutex_unlock(&lock);
  return 0;
}
