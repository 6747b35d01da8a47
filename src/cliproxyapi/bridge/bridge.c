/*
 * Runs a provider-plugin-kit plugin inside CLIProxyAPI, which loads only native libraries.
 *
 *     cc -O2 -shared -fPIC -pthread -o acme.so bridge.c -ldl
 *
 * On macOS, the server looks for acme.dylib instead.
 *
 * acme.so starts `node acme.mjs` from its own folder. The socket on that child's descriptor 3 carries the server's
 * calls and their replies, and the one on descriptor 4 carries the child's. Its standard output stays the
 * server's, so nothing that it prints can break a frame.
 *
 * A frame is three big-endian 32-bit numbers (an id, the method's length and the body's length), then the
 * method, then the body. A reply has no method, and the id of its call.
 *
 * The server calls on threads of its own, which take turns at reading replies. Each child also has a watcher
 * thread, which reads its calls and reaps it. Each of those calls gets a thread, because the server may block.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* The program that runs the script. A name with no slash is looked for on the server's PATH. */
#ifndef BRIDGE_NODE
#define BRIDGE_NODE "node"
#endif

/*
 * A working child answers a call within 30 seconds, if only with an error. One that takes this long is stuck. A chat
 * may take longer, and meanwhile the child sends replies to no call.
 */
#ifndef BRIDGE_TIMEOUT_SECONDS
#define BRIDGE_TIMEOUT_SECONDS 45
#endif

/* Beyond this many threads, a child's call waits. serve.ts lets its streams block only 4,096 of them. */
#ifndef BRIDGE_MAX_THREADS
#define BRIDGE_MAX_THREADS 5120
#endif

/* macOS lacks this flag. There, a program that the server starts just as a socket pair is made can inherit it. */
#ifndef SOCK_CLOEXEC
#define SOCK_CLOEXEC 0
#endif

enum {
  ABI_VERSION = 1,
  SERVER_CALLS_FD = 3,
  CHILD_CALLS_FD = 4,
  MAX_METHOD_BYTES = 256,
  MAX_BODY_BYTES = 128 * 1024 * 1024,
  CHAT_TIMEOUT_SECONDS = 24 * 60 * 60,
  STOP_WAIT_MS = 2000,
  RESTART_PAUSE_MS = 3000,
  PAUSE_STEP_MS = 5,
  MESSAGE_BYTES = PATH_MAX + 256,
};

extern char **environ;

/* ---- CLIProxyAPI's native interface. Whoever allocates a buffer also releases it. ---- */

typedef struct {
  void *data;
  size_t length;
} buffer;

typedef struct {
  uint32_t abi_version;
  void *context;
  int (*call)(void *context, const char *method, const uint8_t *request, size_t length, buffer *reply);
  void (*release)(void *data, size_t length);
} host_table;

typedef struct {
  uint32_t abi_version;
  int (*call)(const char *method, const uint8_t *request, size_t length, buffer *reply);
  void (*release)(void *data, size_t length);
  void (*stop)(void);
} plugin_table;

/* ---- State ---- */

/* A call that is waiting for the child's reply. */
typedef struct waiter {
  uint32_t id;
  buffer reply;
  pthread_cond_t changed;
  struct waiter *next;
} waiter;

/* This side of one socket. */
typedef struct {
  int socket;
  /* Keeps the frames of different threads apart. */
  pthread_mutex_t write_lock;
  /* For a child that replaces a dead one: the registration that goes out before any other frame. `write_lock` guards it. */
  buffer registration;
} channel;

typedef struct {
  pid_t pid;
  channel server_calls;
  channel child_calls;
  /* Its threads and calls each hold one. The last to leave closes the sockets. */
  int references;
  uint32_t last_id;
  waiter *waiters;
  /* Whether one of the waiters is reading replies for all of them. */
  bool has_reader;
  bool has_no_more_replies;
  /* Why the bridge ended it, if it did. */
  const char *fault;
  bool is_reaped;
  int wait_status;
} child;

/* Guards these variables, and whatever changes in a child or a waiter. No frame is read or written under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_open;
/* `host.call` is null while the server must not be called. */
static host_table host;
static char script[PATH_MAX];
/* The child that takes new calls, or null if the next call must start one. */
static child *current;
static buffer last_registration;
static int thread_count;

/* ---- Buffers ---- */

/* A copy whose data is null if there is no memory. */
static buffer copy_of(const void *data, size_t length) {
  buffer copy = {malloc(length + 1), length};
  if (copy.data && length > 0) memcpy(copy.data, data, length);
  return copy;
}

static buffer error_envelope(const char *message) {
  /* A path may hold characters that would end the JSON string. */
  char safe[MESSAGE_BYTES];
  snprintf(safe, sizeof safe, "%s", message);
  for (char *at = safe; *at; at++) {
    if (*at == '"' || *at == '\\' || (unsigned char)*at < ' ') *at = '?';
  }
  char json[MESSAGE_BYTES + 64];
  snprintf(json, sizeof json, "{\"ok\":false,\"error\":{\"code\":\"transient\",\"message\":\"%s\"}}", safe);
  return copy_of(json, strlen(json));
}

static bool is_success(buffer envelope) {
  static const char start[] = "{\"ok\":true";
  return envelope.data && envelope.length >= strlen(start) && memcmp(envelope.data, start, strlen(start)) == 0;
}

/* ---- Frames ---- */

static const char STOPPED_READING[] = "stopped reading, and was killed";
static const char STOPPED_ANSWERING[] = "stopped answering, and was killed";

typedef struct {
  uint32_t id;
  char method[MAX_METHOD_BYTES + 1];
  buffer body;
} frame;

/* Fails if the child has gone, or has read nothing for the socket's timeout. */
static bool write_frame(int socket, uint32_t id, const char *method, buffer body) {
  uint32_t header[3] = {htonl(id), htonl((uint32_t)strlen(method)), htonl((uint32_t)body.length)};
  struct iovec parts[3] = {{header, sizeof header}, {(void *)method, strlen(method)}, {body.data, body.length}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
  for (size_t left = sizeof header + strlen(method) + body.length; left > 0;) {
    /* Without MSG_NOSIGNAL, a dead child would raise SIGPIPE in the server. */
    ssize_t result = sendmsg(socket, &message, MSG_NOSIGNAL);
    if (result < 0 && errno == EINTR) continue;
    if (result < 0) return false;
    size_t sent = (size_t)result;
    left -= sent;
    for (struct iovec *part = parts; sent > 0; part++) {
      size_t step = sent < part->iov_len ? sent : part->iov_len;
      part->iov_base = (char *)part->iov_base + step;
      part->iov_len -= step;
      sent -= step;
    }
  }
  return true;
}

/* Fails at the end of the stream, or with `*fault` set if nothing has come for the socket's timeout. */
static bool read_exactly(int socket, void *data, size_t length, const char **fault) {
  for (size_t done = 0; done < length;) {
    ssize_t result = recv(socket, (char *)data + done, length - done, 0);
    if (result < 0 && errno == EINTR) continue;
    if (result < 0 && errno == EAGAIN) *fault = STOPPED_ANSWERING;
    if (result <= 0) return false;
    done += (size_t)result;
  }
  return true;
}

/* Fails at the end of the stream, or with `*fault` set if the stream cannot be read any further. */
static bool read_frame(int socket, frame *received, const char **fault) {
  uint32_t header[3];
  if (!read_exactly(socket, header, sizeof header, fault)) return false;
  size_t method_length = ntohl(header[1]);
  size_t body_length = ntohl(header[2]);
  if (method_length > MAX_METHOD_BYTES || body_length > MAX_BODY_BYTES) {
    *fault = "sent a broken frame";
    return false;
  }
  *received = (frame){.id = ntohl(header[0]), .body = {malloc(body_length + 1), body_length}};
  if (!received->body.data) {
    *fault = "sent a frame for which there is no memory";
    return false;
  }
  if (read_exactly(socket, received->method, method_length, fault) &&
      read_exactly(socket, received->body.data, body_length, fault)) {
    return true;
  }
  free(received->body.data);
  return false;
}

/*
 * Gives a socket a descriptor that no program inherits, or closes it and returns -1. The number is above those that
 * the child uses, so moving one end into place cannot overwrite another.
 */
static int set_aside(int socket) {
  int moved = fcntl(socket, F_DUPFD_CLOEXEC, CHILD_CALLS_FD + 1);
  close(socket);
  return moved;
}

/* Makes a socket pair and returns the child's end, or -1. */
static int open_channel(channel *opened, bool has_read_timeout) {
  *opened = (channel){.socket = -1};
  pthread_mutex_init(&opened->write_lock, NULL);
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return -1;
  opened->socket = set_aside(ends[0]);
  if (opened->socket < 0) {
    close(ends[1]);
    return -1;
  }
  int theirs = set_aside(ends[1]);
  struct timeval timeout = {.tv_sec = BRIDGE_TIMEOUT_SECONDS};
  setsockopt(opened->socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  if (has_read_timeout) setsockopt(opened->socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  return theirs;
}

static void close_channel(channel *closed) {
  if (closed->socket >= 0) close(closed->socket);
  pthread_mutex_destroy(&closed->write_lock);
  free(closed->registration.data);
}

/* ---- A child's life ---- */

/* Takes a child out of use, and wakes its watcher, which kills it. The caller holds `lock`. */
static void end_child(child *ended, const char *fault) {
  if (current == ended) current = NULL;
  if (!ended->fault) ended->fault = fault;
  shutdown(ended->server_calls.socket, SHUT_RDWR);
  shutdown(ended->child_calls.socket, SHUT_RDWR);
}

/* The caller holds `lock`. */
static void release_child(child *released) {
  if (--released->references > 0) return;
  close_channel(&released->server_calls);
  close_channel(&released->child_calls);
  free(released);
}

/* Half a frame cannot be taken back, so a failure ends the child. */
static bool send_frame(child *to, channel *on, uint32_t id, const char *method, buffer body) {
  pthread_mutex_lock(&on->write_lock);
  bool is_sent = !on->registration.data || write_frame(on->socket, 0, "bridge.restore", on->registration);
  is_sent = is_sent && write_frame(on->socket, id, method, body);
  if (!is_sent) {
    const char *fault = errno == EAGAIN ? STOPPED_READING : NULL;
    pthread_mutex_lock(&lock);
    end_child(to, fault);
    pthread_mutex_unlock(&lock);
  }
  free(on->registration.data);
  on->registration.data = NULL;
  pthread_mutex_unlock(&on->write_lock);
  return is_sent;
}

/* Starts a thread that holds a reference to `owner` until it calls `leave_thread`. The caller holds `lock`. */
static bool start_thread(child *owner, void *(*run)(void *), void *argument) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, run, argument) != 0) return false;
  pthread_detach(thread);
  thread_count++;
  owner->references++;
  return true;
}

static void leave_thread(child *owner) {
  pthread_mutex_lock(&lock);
  release_child(owner);
  thread_count--;
  pthread_mutex_unlock(&lock);
}

/* The caller holds `lock`, which is released meanwhile. */
static void pause_one_step(void) {
  const struct timespec pause = {.tv_nsec = PAUSE_STEP_MS * 1000 * 1000};
  pthread_mutex_unlock(&lock);
  nanosleep(&pause, NULL);
  pthread_mutex_lock(&lock);
}

/* A call from the child to the server. */
typedef struct {
  child *from;
  host_table host;
  frame request;
} host_call;

static void refuse_host_call(child *from, uint32_t id, const char *message) {
  buffer envelope = error_envelope(message);
  if (envelope.data) send_frame(from, &from->child_calls, id, "", envelope);
  free(envelope.data);
}

static void *run_host_call(void *argument) {
  host_call *call = argument;
  child *from = call->from;
  uint32_t id = call->request.id;
  buffer request = call->request.body;
  buffer reply = {NULL, 0};
  int code = call->host.call(call->host.context, call->request.method, request.data, request.length, &reply);
  if (code != 0 || !reply.data) refuse_host_call(from, id, "The server gave no reply");
  else if (reply.length > MAX_BODY_BYTES) refuse_host_call(from, id, "The server's reply is too large");
  else send_frame(from, &from->child_calls, id, "", reply);
  if (reply.data) call->host.release(reply.data, reply.length);
  free(request.data);
  free(call);
  leave_thread(from);
  return NULL;
}

/* Waits for a thread, because a refusal could cut a stream short, or leave its client waiting for the close. */
static void start_host_call(child *from, const frame *request) {
  host_call *call = malloc(sizeof *call);
  pthread_mutex_lock(&lock);
  bool is_started = false;
  while (call && host.call && !is_started) {
    *call = (host_call){from, host, *request};
    is_started = thread_count < BRIDGE_MAX_THREADS && start_thread(from, run_host_call, call);
    if (!is_started) pause_one_step();
  }
  pthread_mutex_unlock(&lock);
  if (is_started) return;
  free(call);
  free(request->body.data);
  refuse_host_call(from, request->id, "The server has stopped, or has no memory");
}

/* A stream to a client that a child has begun and not ended. */
typedef struct stream {
  char id[32];
  struct stream *next;
} stream;

/* Keeps the list of a child's streams up to date with one of its calls, whose JSON starts with the stream's id. */
static void track_stream(stream **link, const frame *request) {
  bool is_emit = strcmp(request->method, "host.stream.emit") == 0;
  if (!is_emit && strcmp(request->method, "host.stream.close") != 0) return;
  char start[64] = {0};
  memcpy(start, request->body.data, request->body.length < sizeof start ? request->body.length : sizeof start - 1);
  stream named = {.next = NULL};
  if (sscanf(start, "{\"stream_id\":\"%31[^\"]", named.id) != 1) return;

  while (*link && strcmp((*link)->id, named.id) != 0) link = &(*link)->next;
  stream *known = *link;
  if (is_emit && !known) {
    *link = copy_of(&named, sizeof named).data;
  } else if (!is_emit && known) {
    *link = known->next;
    free(known);
  }
}

/* Ends the streams of a child that has gone, whose clients would otherwise wait for ever. */
static void end_streams(child *from, stream *streams) {
  while (streams) {
    char json[128];
    snprintf(json, sizeof json, "{\"stream_id\":\"%s\",\"error\":\"unexpected EOF: the plugin's process ended\"}",
             streams->id);
    frame request = {.method = "host.stream.close", .body = copy_of(json, strlen(json))};
    if (request.body.data) start_host_call(from, &request);
    stream *ended = streams;
    streams = ended->next;
    free(ended);
  }
}

static void replace_child(void);

/* Only this thread kills and reaps its child, so it never signals a process id that has been reused. */
static void *run_watcher(void *argument) {
  child *watched = argument;
  const char *fault = NULL;
  frame request;
  stream *streams = NULL;
  while (read_frame(watched->child_calls.socket, &request, &fault)) {
    track_stream(&streams, &request);
    start_host_call(watched, &request);
  }
  pthread_mutex_lock(&lock);
  if (current == watched) current = NULL;
  pthread_mutex_unlock(&lock);

  /* The whole group is killed, because `node` may be a wrapper that has started the real one. */
  kill(-watched->pid, SIGKILL);
  int status = 0;
  while (waitpid(watched->pid, &status, 0) < 0 && errno == EINTR) continue;

  pthread_mutex_lock(&lock);
  end_child(watched, fault);
  watched->is_reaped = true;
  watched->wait_status = status;
  for (waiter *each = watched->waiters; each; each = each->next) pthread_cond_signal(&each->changed);
  pthread_mutex_unlock(&lock);
  end_streams(watched, streams);
  replace_child();
  leave_thread(watched);
  return NULL;
}

/* Returns 0 or an error number. */
static int spawn_node(int server_calls, int child_calls, pid_t *pid) {
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  sigset_t no_signals, all_signals;
  sigemptyset(&no_signals);
  sigfillset(&all_signals);
  int error = posix_spawn_file_actions_init(&files);
  if (error) return error;
  error = posix_spawnattr_init(&attributes);
  if (!error) {
    /* In a group of its own, the child outlives a Ctrl-C for long enough to save a token. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    posix_spawnattr_setpgroup(&attributes, 0);
    posix_spawnattr_setsigmask(&attributes, &no_signals);
    posix_spawnattr_setsigdefault(&attributes, &all_signals);
    char *arguments[] = {BRIDGE_NODE, script, NULL};
    error = posix_spawn_file_actions_adddup2(&files, server_calls, SERVER_CALLS_FD);
    if (!error) error = posix_spawn_file_actions_adddup2(&files, child_calls, CHILD_CALLS_FD);
    if (!error) error = posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error) error = posix_spawnp(pid, BRIDGE_NODE, &files, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
  }
  posix_spawn_file_actions_destroy(&files);
  return error;
}

/* Starts a child, or returns null with the cause in `message`. The caller holds `lock`. */
static child *start_child(buffer registration, char *message) {
  if (access(script, R_OK) != 0) {
    snprintf(message, MESSAGE_BYTES, "Cannot read the plugin's script %s: %s", script, strerror(errno));
    return NULL;
  }
  child *started = calloc(1, sizeof *started);
  if (!started) {
    snprintf(message, MESSAGE_BYTES, "There is no memory to start %s", script);
    return NULL;
  }
  started->references = 1;
  /* A child may go for days without making a call, so only the wait for a reply is limited. */
  int server_calls = open_channel(&started->server_calls, true);
  int child_calls = open_channel(&started->child_calls, false);
  bool has_sockets = server_calls >= 0 && child_calls >= 0;
  int error = has_sockets ? spawn_node(server_calls, child_calls, &started->pid) : errno;
  if (server_calls >= 0) close(server_calls);
  if (child_calls >= 0) close(child_calls);
  if (registration.data) started->server_calls.registration = copy_of(registration.data, registration.length);

  if (!has_sockets) {
    snprintf(message, MESSAGE_BYTES, "Cannot make the sockets for %s: %s", script, strerror(error));
  } else if (error) {
    snprintf(message, MESSAGE_BYTES, "Cannot start %s, which must be on the server's PATH: %s", BRIDGE_NODE,
             strerror(error));
  } else if (!start_thread(started, run_watcher, started)) {
    snprintf(message, MESSAGE_BYTES, "Cannot start a thread for %s", script);
    kill(-started->pid, SIGKILL);
    while (waitpid(started->pid, NULL, 0) < 0 && errno == EINTR) continue;
  } else {
    /* From here on, the watcher's reference keeps it alive. */
    started->references--;
    return started;
  }
  release_child(started);
  return NULL;
}

/* ---- Calls from the server ---- */

typedef enum {
  ANSWERED,
  /* The child had gone before it could see the call. */
  NOT_SENT,
  /* The child ended during the call, and may have done the work. */
  LOST,
  /* The child was killed for keeping this call waiting. Another try could keep the server waiting as long. */
  STUCK,
  /* No child could be started. */
  FAILED,
} outcome;

static void describe_end(const child *ended, char *message) {
  int status = ended->wait_status;
  if (ended->fault) {
    snprintf(message, MESSAGE_BYTES, "%s %s", script, ended->fault);
  } else if (WIFSIGNALED(status)) {
    snprintf(message, MESSAGE_BYTES, "%s was killed by signal %d", script, WTERMSIG(status));
  } else {
    snprintf(message, MESSAGE_BYTES, "%s exited with status %d; see the server's standard error, and check that it "
             "calls servePlugin", script, WEXITSTATUS(status));
  }
}

/* Reads one reply, for whichever call waits for it. The caller holds `lock`, which is released meanwhile. */
static void read_reply(child *from) {
  frame reply;
  const char *fault = NULL;
  from->has_reader = true;
  pthread_mutex_unlock(&lock);
  bool is_read = read_frame(from->server_calls.socket, &reply, &fault);
  pthread_mutex_lock(&lock);
  from->has_reader = false;
  if (!is_read) {
    from->has_no_more_replies = true;
    end_child(from, fault);
    return;
  }
  waiter *found = from->waiters;
  while (found && (found->id != reply.id || found->reply.data)) found = found->next;
  if (found) {
    found->reply = reply.body;
    pthread_cond_signal(&found->changed);
  } else {
    free(reply.body.data);
  }
}

static bool has_passed(const struct timespec *deadline) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec > deadline->tv_sec || (now.tv_sec == deadline->tv_sec && now.tv_nsec >= deadline->tv_nsec);
}

/*
 * Waits for a signal, or for a second. On macOS such a wait can only follow the wall clock, which may be set, so it
 * never decides that a deadline has passed. The caller holds `lock`, which is released meanwhile.
 */
static void await_change(waiter *self) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec += 1;
  pthread_cond_timedwait(&self->changed, &lock, &until);
}

/* Waits for a reply, the child's end or the deadline. Reading on the caller's own thread saves a thread switch. */
static void await_reply(child *asked, waiter *self, const struct timespec *deadline) {
  while (!self->reply.data && !(asked->has_no_more_replies && asked->is_reaped) && !has_passed(deadline)) {
    if (asked->has_reader || asked->has_no_more_replies) await_change(self);
    else read_reply(asked);
  }
  /* If nobody is reading now, one of the other waiters must take over. */
  if (asked->has_reader) return;
  for (waiter *each = asked->waiters; each; each = each->next) pthread_cond_signal(&each->changed);
}

static bool is_chat(const char *method) {
  return strncmp(method, "executor.", strlen("executor.")) == 0 && strcmp(method, "executor.identifier") != 0;
}

/* Makes one call. The caller holds `lock`, which is released while this writes and waits. */
static outcome ask_child(child *asked, const char *method, buffer request, buffer *reply, char *message) {
  struct timespec deadline;
  clock_gettime(CLOCK_MONOTONIC, &deadline);
  deadline.tv_sec += is_chat(method) ? CHAT_TIMEOUT_SECONDS : BRIDGE_TIMEOUT_SECONDS;
  waiter self = {.id = ++asked->last_id, .next = asked->waiters};
  pthread_cond_init(&self.changed, NULL);
  asked->waiters = &self;
  asked->references++;

  pthread_mutex_unlock(&lock);
  bool is_sent = send_frame(asked, &asked->server_calls, self.id, method, request);
  pthread_mutex_lock(&lock);
  await_reply(asked, &self, &deadline);

  outcome result = ANSWERED;
  if (!self.reply.data) {
    result = is_sent ? LOST : NOT_SENT;
    if (has_passed(&deadline)) {
      end_child(asked, STOPPED_ANSWERING);
      result = STUCK;
    }
    describe_end(asked, message);
  }
  *reply = self.reply;
  waiter **link = &asked->waiters;
  while (*link != &self) link = &(*link)->next;
  *link = self.next;
  pthread_cond_destroy(&self.changed);
  release_child(asked);
  return result;
}

static bool is_registration(const char *method) {
  return strcmp(method, "plugin.register") == 0 || strcmp(method, "plugin.reconfigure") == 0;
}

/* Makes one call, and starts a child for it if there is none. */
static outcome try_call(const char *method, buffer request, buffer *reply, char *message) {
  outcome result = FAILED;
  pthread_mutex_lock(&lock);
  /* A replacement is configured before any call runs in it, and with the newest registration that is known. */
  buffer registration = last_registration.data && is_registration(method) ? request : last_registration;
  if (!is_open) snprintf(message, MESSAGE_BYTES, "The plugin has been stopped");
  else if (!current) current = start_child(registration, message);
  if (is_open && current) result = ask_child(current, method, request, reply, message);
  if (is_open && is_registration(method) && is_success(*reply)) {
    free(last_registration.data);
    last_registration = copy_of(request.data, request.length);
  }
  pthread_mutex_unlock(&lock);
  return result;
}

/* The caller holds `lock`. */
static bool lacks_child(void) { return is_open && last_registration.data && !current; }

/* Starts a child unless a call does so first. The server makes none for an account that is waiting for a retry. */
static void replace_child(void) {
  pthread_mutex_lock(&lock);
  for (int waited_ms = 0; lacks_child() && waited_ms < RESTART_PAUSE_MS; waited_ms += PAUSE_STEP_MS) pause_one_step();
  bool is_needed = lacks_child();
  pthread_mutex_unlock(&lock);
  if (!is_needed) return;
  buffer reply = {NULL, 0};
  char message[MESSAGE_BYTES];
  try_call("auth.identifier", (buffer){"{}", 2}, &reply, message);
  free(reply.data);
}

static int call_plugin(const char *method, const uint8_t *data, size_t length, buffer *reply) {
  static const char pending[] = "{\"ok\":true,\"result\":{\"Status\":\"pending\"}}";
  if (!reply) return 1;
  *reply = (buffer){NULL, 0};
  if (!method || !method[0] || strlen(method) > MAX_METHOD_BYTES || length > MAX_BODY_BYTES) {
    *reply = error_envelope("The call has no method, or is too large");
    return reply->data ? 0 : 1;
  }

  buffer request = {(void *)data, length};
  char message[MESSAGE_BYTES];
  outcome result = try_call(method, request, reply, message);
  /* A refresh or a poll may have spent its token already, and a chat its quota. Every other call is safe to repeat. */
  bool is_poll = strcmp(method, "auth.login.poll") == 0;
  bool may_repeat = !is_poll && !is_chat(method) && strcmp(method, "auth.refresh") != 0;
  if (result == NOT_SENT || (result == LOST && may_repeat)) result = try_call(method, request, reply, message);

  /* An error would end the operator's login, which the next child can carry on. */
  if (is_poll && (result == LOST || result == STUCK)) *reply = copy_of(pending, strlen(pending));
  else if (result != ANSWERED) *reply = error_envelope(message);
  return reply->data ? 0 : 1;
}

static void release_reply(void *data, size_t length) {
  (void)length;
  free(data);
}

/* ---- Loading and stopping ---- */

/* Gives the threads a short time to finish. The caller holds `lock`. */
static void wait_for_threads(void) {
  for (int waited_ms = 0; thread_count > 0 && waited_ms < STOP_WAIT_MS; waited_ms += PAUSE_STEP_MS) pause_one_step();
}

static void stop_plugin(void) {
  pthread_mutex_lock(&lock);
  is_open = false;
  child *last = current;
  if (last) {
    last->references++;
    buffer reply;
    char message[MESSAGE_BYTES];
    ask_child(last, "plugin.shutdown", (buffer){"{}", 2}, &reply, message);
    free(reply.data);
    /* The child exits by itself when its input ends. */
    shutdown(last->server_calls.socket, SHUT_WR);
    wait_for_threads();
    end_child(last, "was stopped");
    release_child(last);
  }
  /* The server frees its context next. A thread that is still blocked in the server has already read it. */
  host.call = NULL;
  wait_for_threads();
  free(last_registration.data);
  last_registration.data = NULL;
  pthread_mutex_unlock(&lock);
}

/* Sets `script` to the library's own path, with ".mjs" in place of any "-v1.2" and the extension. */
static bool find_script(const char *library) {
  char path[PATH_MAX];
  if (!realpath(library, path)) return false;
  char *name = strrchr(path, '/') + 1;
  char *extension = strrchr(name, '.');
  if (extension) *extension = '\0';
  char *version = NULL;
  for (char *at = strstr(name, "-v"); at; at = strstr(at + 1, "-v")) version = at;
  if (version && version[2] >= '0' && version[2] <= '9') *version = '\0';
  return snprintf(script, sizeof script, "%s.mjs", path) < (int)sizeof script;
}

int cliproxy_plugin_init(const host_table *given, plugin_table *plugin) {
  Dl_info library;
  if (!given || !plugin || given->abi_version != ABI_VERSION || !dladdr(&lock, &library)) return 1;
  /* This handle is never closed, so that a thread which outlasts a stop does not return into unmapped code. */
  if (!dlopen(library.dli_fname, RTLD_NOW)) return 1;

  pthread_mutex_lock(&lock);
  bool is_ready = !is_open && !host.call && find_script(library.dli_fname);
  if (is_ready) {
    is_open = true;
    host = *given;
    *plugin = (plugin_table){ABI_VERSION, call_plugin, release_reply, stop_plugin};
  }
  pthread_mutex_unlock(&lock);
  return is_ready ? 0 : 1;
}
