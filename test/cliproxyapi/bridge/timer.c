/*
 * Times calls through a library, and bare round trips of the same bytes to a Node child, in alternating rounds.
 * Arguments: the library, the bare child's script, the method and its request. Each line of the output has one
 * round's times, in microseconds a call: through the library, bare, and bare with the handler.
 */
#include "abi.h"
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { WARM_UP_ROUNDS = 20, ROUNDS = 41, CALLS = 500 };

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int refuse(void *context, const char *method, const uint8_t *request, size_t length, buffer *reply) {
  (void)context, (void)method, (void)request, (void)length, (void)reply;
  return 1;
}

/* Returns the reply's length. */
static size_t call(const plugin_table *plugin, const char *method, const char *request) {
  buffer reply = {NULL, 0};
  if (plugin->call(method, (const uint8_t *)request, strlen(request), &reply) != 0) abort();
  if (memcmp(reply.data, "{\"ok\":true", 10) != 0) abort();
  plugin->release(reply.data, reply.length);
  return reply.length;
}

/* With a method, the child also runs the handler. */
static int start_bare_child(const char *script, const char *lengths, const char *method) {
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0) abort();
  if (fork() == 0) {
    close(sockets[0]);
    dup2(sockets[1], 3);
    execlp("node", "node", script, lengths, method, (char *)NULL);
    _exit(1);
  }
  close(sockets[1]);
  return sockets[0];
}

static void round_trip(int socket, const char *request, size_t request_length, buffer reply) {
  if (send(socket, request, request_length, 0) != (ssize_t)request_length) abort();
  if (recv(socket, reply.data, reply.length, MSG_WAITALL) != (ssize_t)reply.length) abort();
}

int main(int count, char **arguments) {
  if (count != 5) return 2;
  const char *method = arguments[3];
  const char *request = arguments[4];
  size_t length = strlen(request);
  host_table host = {1, NULL, refuse, release_host_reply};
  plugin_table plugin;
  load_plugin(arguments[1], &host, &plugin);
  buffer reply = {NULL, call(&plugin, method, request)};
  reply.data = calloc(1, reply.length + 1);
  char lengths[64];
  snprintf(lengths, sizeof lengths, "%zu,%zu", length, reply.length);
  int bare = start_bare_child(arguments[2], lengths, NULL);
  int handler = start_bare_child(arguments[2], lengths, method);

  for (int round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
    double start = microseconds();
    for (int done = 0; done < CALLS; done++) call(&plugin, method, request);
    double middle = microseconds();
    for (int done = 0; done < CALLS; done++) round_trip(bare, request, length, reply);
    double end = microseconds();
    for (int done = 0; done < CALLS; done++) round_trip(handler, request, length, reply);
    double last = microseconds();
    if (round >= 0) printf("%f %f %f\n", (middle - start) / CALLS, (end - middle) / CALLS, (last - end) / CALLS);
  }
  free(reply.data);
  shutdown(bare, SHUT_RDWR);
  shutdown(handler, SHUT_RDWR);
  plugin.stop();
  while (wait(NULL) > 0) continue;
  return 0;
}
