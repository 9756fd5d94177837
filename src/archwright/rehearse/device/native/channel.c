/* The connection to archwright: a line for each request, and a line of numbers for its answer. */
#include "gpu.h"
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int connection = -1;
static char waiting[1 << 15], reply[1 << 16];
static size_t waiting_size;
static void (*observer)(int);

static void give_up(void) {
  fputs("archwright: the virtual GPU is not answering\n", stderr);
  _exit(70);
}

static void start_child(void) {
  if (connection >= 0) close(connection);
  connection = -1;
  waiting_size = 0;
  pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void start(void) { pthread_atfork(NULL, NULL, start_child); }

static void connect_once(void) {
  if (connection >= 0) return;
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  const char *path = getenv("ARCHWRIGHT_GPU_SOCKET");
  strncpy(address.sun_path, path ? path : "", sizeof address.sun_path - 1);
  connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(connection, (struct sockaddr *)&address, sizeof address)) give_up();
}

static void put(const char *bytes, size_t size) {
  connect_once();
  while (size) {
    ssize_t sent = send(connection, bytes, size, MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) give_up();
    bytes += sent;
    size -= sent;
  }
}

static void put_waiting(void) {
  if (waiting_size) put(waiting, waiting_size);
  waiting_size = 0;
}

static void add_line(const char *line) {
  size_t size = strlen(line);
  if (waiting_size + size >= sizeof waiting) {
    put_waiting();
    put(line, size);
  } else {
    memcpy(waiting + waiting_size, line, size);
    waiting_size += size;
  }
  waiting[waiting_size++] = '\n';
}

static char *exchange(const char *request, const void *payload, size_t payload_size) {
  pthread_mutex_lock(&lock);
  add_line(request);
  put_waiting();
  put(payload, payload_size);
  size_t size = 0;
  while (!size || reply[size - 1] != '\n') {
    ssize_t got = recv(connection, reply + size, sizeof reply - size, 0);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) give_up();
    size += got;
  }
  char *text = strndup(reply, size - 1);
  pthread_mutex_unlock(&lock);
  return text;
}

/* An answer that starts with "!" follows a new fault, which the engine's Python then places. */
static Answer numbers_in(char *text) {
  Answer answer = {0};
  char *rest = text + (*text == '!');
  for (size_t i = 0; *rest && i < sizeof answer.number / sizeof *answer.number; i++)
    answer.number[i] = strtoll(rest, &rest, 10);
  if (*text == '!') gpu_observe(OBSERVE_FAULT);
  free(text);
  return answer;
}

#define FORMAT(line)                                        \
  char *line;                                               \
  va_list arguments;                                        \
  va_start(arguments, format);                              \
  if (vasprintf(&line, format, arguments) < 0) give_up();   \
  va_end(arguments)

Answer gpu_ask(const char *format, ...) {
  FORMAT(request);
  Answer answer = numbers_in(exchange(request, NULL, 0));
  free(request);
  return answer;
}

/* For what needs no answer. It is sent with the next request, or at the next synchronization. */
void gpu_tell(const char *format, ...) {
  FORMAT(line);
  pthread_mutex_lock(&lock);
  add_line(line);
  pthread_mutex_unlock(&lock);
  free(line);
}

__attribute__((destructor)) void gpu_flush(void) {
  pthread_mutex_lock(&lock);
  put_waiting();
  pthread_mutex_unlock(&lock);
}

char *gpu_ask_text(const char *request) { return exchange(request, NULL, 0); }

Answer gpu_send_module(const void *image, size_t size, const char *owner) {
  char request[400];
  snprintf(request, sizeof request, "module %zu %.300s", size, owner);
  return numbers_in(exchange(request, image, size));
}

void gpu_set_observer(void (*function)(int)) { observer = function; }

void gpu_observe(int what) {
  if (observer) observer(what);
}

int gpu_missing(const char *function) {
  fprintf(stderr, "archwright: the virtual GPU has no stand-in for %s\n", function);
  gpu_ask("missing %s", function);
  return NOT_SUPPORTED;
}

const char *gpu_error_text(int error, int as_name) {
  static char *known[2][1000];
  if (error < 0 || error >= 1000) error = 999;
  if (!known[as_name][error]) {
    char request[40];
    snprintf(request, sizeof request, "error %d %d", error, as_name);
    known[as_name][error] = gpu_ask_text(request);
  }
  return known[as_name][error];
}
