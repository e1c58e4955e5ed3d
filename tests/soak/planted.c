// Makes the named mistake in a child whose end nobody looks at, as a supervisor's child might.
// tools/sanitize.sh requires each to be reported before it trusts a clean run.
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int shared = INT_MAX;

static void* Write(void* unused) {
  shared = 1;
  return unused;
}

int main(int argc, char** argv) {
  if (argc != 2) return 64;
  if (fork() > 0) return wait(NULL) < 0;
  close(STDERR_FILENO);
  if (strcmp(argv[1], "heap-buffer-overflow") == 0) {
    char* volatile bytes = malloc(1);
    bytes[1] = 0;
  }
  if (strcmp(argv[1], "signed integer overflow") == 0) shared = shared + 1;
  if (strcmp(argv[1], "data race") == 0) {
    pthread_t thread;
    pthread_create(&thread, NULL, Write, NULL);
    usleep(100000);  // Two accesses in the same instant can be missed.
    Write(NULL);
    pthread_join(thread, NULL);
  }
  _exit(0);
}
