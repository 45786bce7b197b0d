// Preloaded, it sets a process's wall clock ahead by the seconds in the file SHIFT_FILE.
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
  if (syscall(SYS_clock_gettime, clock, now) != 0) return -1;
  FILE *file = clock == CLOCK_REALTIME ? fopen(getenv("SHIFT_FILE"), "re") : nullptr;
  if (file) {
    long seconds;
    if (fscanf(file, "%ld", &seconds) == 1) now->tv_sec += seconds;
    fclose(file);
  }
  return 0;
}
