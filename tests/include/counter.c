/* A trainer in C99. Usage: counter DIR */
#include <stdio.h>
#include <stdlib.h>

#include "relight/relight.h"

static void check(int code) {
  if (code == 0) return;
  fprintf(stderr, "counter: %s\n", relight_last_error());
  exit(code);
}

int main(int argc, char** argv) {
  check(relight_supervise(argc, argv));

  const relight_run_options options = {.size = sizeof options, .dir = argv[1]};
  relight_run* run = NULL;
  check(relight_run_open(&options, &run));

  int64_t sum = 0;
  const relight_tensor tensor = {
      .size = sizeof tensor, .name = "sum", .data = &sum, .dtype = RELIGHT_I64};
  check(relight_track(run, &tensor));

  int64_t step = 0;
  int more = 0;
  check(relight_restore(run, 100, &step, &more));
  while (more) {
    sum += step;
    check(relight_step_done(run, &step, &more));
  }
  printf("sum %lld\n", (long long)sum);
  relight_run_close(run);
  return 0;
}
