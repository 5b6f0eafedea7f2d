/* A process of 200 threads, one of which calls exec as soon as a tracer seizes another. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

static int is_traced(void) {
    char text[1024] = "";
    FILE *status = fopen("/proc/self/status", "r");
    fread(text, 1, sizeof text - 1, status);
    fclose(status);
    return !strstr(text, "TracerPid:\t0\n");
}

static void *exec_when_traced(void *program) {
    while (!is_traced()) usleep(50);
    execl(program, program, "again", NULL);
    return 0;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 256 * 1024);
    setlinebuf(stdout);
    if (argc == 1) {
        for (int i = 0; i < 200; i++) pthread_create(&thread, &small_stack, idle, 0);
        pthread_create(&thread, &small_stack, exec_when_traced, argv[0]);
        puts("ready");
    }
    while (getchar() != EOF) puts(argc == 1 ? "first" : "again");
}
