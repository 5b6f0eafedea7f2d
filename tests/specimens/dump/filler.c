/* A process near its limit: filler BYTES
 *
 * It holds that much in a list of small blocks, beside 60 MiB of shared memory that it has not
 * touched. It goes on allocating a little, and answers each line with "ok". The line "grow" makes
 * it take another MiB first.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHUNK_BYTES 80

void *volatile head, *volatile scratch;

static void hold(size_t bytes) {
    for (size_t i = 0; i < bytes / CHUNK_BYTES; i++) {
        void **block = malloc(CHUNK_BYTES - 8);
        *block = head;
        head = block;
    }
}

static void *work(void *unused) {
    for (;; usleep(2000)) {
        char *pages = mmap(0, 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        munmap(memset(pages, 1, 65536), 65536);
        free(scratch = malloc(1000));
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    mmap(0, 60 << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    hold(atol(argv[argc - 1]));
    pthread_create(&thread, 0, work, 0);
    setlinebuf(stdout);
    puts("ready");
    for (char line[64]; fgets(line, sizeof line, stdin); puts("ok"))
        if (!strcmp(line, "grow\n")) hold(1 << 20);
}
