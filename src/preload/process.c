#include "preload/process.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct process process;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pid_t first_pid;

void process_lock(void) {
    pthread_mutex_lock(&mutex);
}

void process_unlock(void) {
    pthread_mutex_unlock(&mutex);
}

static void read_options(void) {
    static struct tally own;
    const char *folder = getenv(ENV_RECORD), *top = getenv(ENV_TOP), *pid = getenv(ENV_PID);
    struct tally *shared = tally_map(getenv(ENV_TALLY));
    process = (struct process){.tally = shared ? shared : &own,
                               .folder = folder ? strdup(folder) : NULL,
                               .top = top ? (uint32_t)strtoul(top, NULL, 10) : 0,
                               .top_auto = top && strcmp(top, "auto") == 0,
                               .fast = getenv(ENV_FAST)};
    first_pid = shared && pid ? (pid_t)strtol(pid, NULL, 10) : 0;
    process.tally->loaded = true;
    pthread_atfork(process_lock, process_unlock, process_unlock);
}

__attribute__((constructor)) void process_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_options);
}

/* If the engine ends in another way, the watcher in cli/wrap.c reports a moment later. */
__attribute__((destructor)) static void process_end(void) {
    if (getpid() == first_pid && fcntl(STDERR_FILENO, F_GETFD) >= 0)
        tally_report(process.tally);
}

void process_stop_recording(const struct error *error) {
    if (!atomic_exchange(&process.tally->stopped, true))
        wrap_say("recording stops, and the engine goes on: %s", error->text);
}
