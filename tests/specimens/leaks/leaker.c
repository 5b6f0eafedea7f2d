/* Usage: leaker KIND BYTES_PER_SECOND [LIBRARY [SCRATCH_FOLDER]]
 *
 * Uses memory in the way that KIND names, at a rate that follows the clock however busy the
 * machine is. Lines on standard input steer it; each is answered with a line:
 *   stop, go      pause and resume
 *   mark TEXT     keep TEXT, reversed, on the heap, so that it is nowhere else in the process
 *   fork          start a child that does the same; the answer is its pid
 *   name NAME     change the process's name
 *   exec PROGRAM  become `PROGRAM idle 0`
 *   map COUNT     make so many separate mappings
 *   hold BYTES    replace one block with a block of this size
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <time.h>
#include <unistd.h>

enum { STEP = 32 * 1024, PLUGIN_BYTES = 8 * STEP };
static char **arguments;
static double rate;
static size_t done; /* Bytes so far, in whole steps. */
static volatile int going = 1;
void *volatile kept;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *filled(void *memory, size_t size) {
    if (!memory || memory == MAP_FAILED) abort();
    return kept = memset(memory, 1, size);
}

static void *mapped(size_t size, int flags, int file) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);
}

static void idle(void) {}
static void heap(void) { filled(malloc(STEP - 16), STEP - 16); }
static void anonymous(void) { filled(mapped(STEP, MAP_PRIVATE | MAP_ANONYMOUS, -1), STEP); }
static void descriptors(void) { kept = fopen("/dev/null", "r"); }
static void warm_up(void) { if (done < rate * 2) heap(); }

static void one_step(void) {
    if (done / STEP == (size_t)(rate * 5 / STEP)) filled(malloc(16 << 20), 16 << 20);
}

static void sawtooth(void) {
    static char *tooth;
    size_t size = (size_t)(rate / STEP) * STEP;
    if (done % size == 0) {
        if (tooth) munmap(tooth, size);
        tooth = mapped(size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    }
    filled(tooth + done % size, STEP);
}

static void file_cache(void) {
    static char *file;
    if (!file) file = mmap(NULL, 1 << 30, PROT_READ, MAP_SHARED, open(arguments[3], O_RDONLY), 0);
    for (size_t at = 0; at < STEP; at += 4096) kept = (void *)(long)file[done + at];
}

static void memfd(void) {
    static char *pool;
    if (!pool) {
        int file = memfd_create("frames", 0);
        if (ftruncate(file, 1 << 30)) abort();
        pool = mapped(1 << 30, MAP_SHARED, file);
    }
    filled(pool + done, STEP);
}

static void bss(void) {
    static char *table;
    if (!table) table = dlsym(dlopen(arguments[3], RTLD_NOW), "table");
    filled(table + done, STEP);
}

static void plugins(void) {
    static char *table;
    size_t at = done % PLUGIN_BYTES;
    if (at) {
        filled(table + at, STEP);
        return;
    }
    char path[4096];
    snprintf(path, sizeof path, "%s/libplugin%zu.so", arguments[4], done / STEP);
    int from = open(arguments[3], O_RDONLY), to = open(path, O_WRONLY | O_CREAT, 0700);
    if (sendfile(to, from, NULL, 1 << 20) < 0) abort();
    close(from), close(to);
    table = dlsym(dlopen(path, RTLD_NOW), "table");
    filled(table, STEP - 2 * 4096); /* Loading dirties two. */
}

static void *stranded(void *unused) {
    char used[STEP - 2 * 4096]; /* A thread dirties two pages of its stack by itself. */
    filled(used, sizeof used);
    for (;;) pause();
    return unused;
}

static void threads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, stranded, NULL);
}

static const struct kind { const char *name; void (*step)(void); } kinds[] = {
    {"idle", idle}, {"heap", heap}, {"arena", heap}, {"mmap", anonymous}, {"bss", bss},
    {"dlopen", plugins}, {"memfd", memfd}, {"threads", threads}, {"descriptors", descriptors},
    {"warm-up", warm_up}, {"step", one_step}, {"sawtooth", sawtooth}, {"file", file_cache},
}, *kind = kinds;

static void catch_up(void) {
    static double last, due;
    double time = now();
    if (going && last) due += (time - last) * rate;
    for (last = time; done + STEP <= due && done < 900 << 20; done += STEP) kind->step();
}

static void *work(void *unused) {
    for (;; usleep(20000)) catch_up();
    return unused;
}

static long obey(char *line) {
    char *argument = strchrnul(line, ' ');
    if (*argument) *argument++ = 0;
    if (!strcmp(line, "stop")) return going = 0;
    if (!strcmp(line, "go")) return going = 1;
    if (!strcmp(line, "name")) return prctl(PR_SET_NAME, argument);
    if (!strcmp(line, "exec")) return execl(argument, argument, "idle", "0", NULL);
    if (!strcmp(line, "mark")) {
        size_t length = strlen(argument);
        char *marker = kept = malloc(length);
        for (size_t i = 0; i < length; i++) marker[i] = argument[length - 1 - i];
    } else if (!strcmp(line, "hold")) {
        static void *block;
        static size_t size;
        if (block) munmap(block, size);
        size = atol(argument);
        block = filled(mapped(size, MAP_PRIVATE | MAP_ANONYMOUS, -1), size);
    } else if (!strcmp(line, "map")) {
        long count = atol(argument), page = sysconf(_SC_PAGESIZE);
        char *pages = mapped(count * page, MAP_PRIVATE | MAP_ANONYMOUS, -1);
        for (long i = 0; i < count; i += 2) {
            pages[i * page] = 1;
            mprotect(pages + (i + 1) * page, page, PROT_READ);
        }
    } else if (!strcmp(line, "fork")) {
        pid_t child = fork();
        if (child) return child;
        for (struct pollfd input = {0, 0, 0}; !poll(&input, 1, 20);) catch_up();
        _exit(0); /* The input has closed. */
    }
    return 0;
}

int main(int count, char **values) {
    if (count < 3) return 2;
    arguments = values, rate = atof(values[2]);
    while (strcmp(kind->name, values[1]))
        if (++kind == kinds + sizeof kinds / sizeof *kinds) return 2;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    int in_thread = !strcmp(kind->name, "arena");
    pthread_t worker;
    if (in_thread) pthread_create(&worker, NULL, work, NULL);
    setvbuf(stdin, NULL, _IONBF, 0), setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[4096];;) {
        if (poll(&(struct pollfd){0, POLLIN, 0}, 1, rate ? 20 : -1) > 0) {
            if (!fgets(line, sizeof line, stdin)) return 0;
            line[strcspn(line, "\n")] = 0;
            printf("%ld\n", obey(line));
        }
        if (!in_thread) catch_up();
    }
}
