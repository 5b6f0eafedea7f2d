// Calls store_request 200 times a second, until its input closes.
#include <poll.h>
#include <stdio.h>

int store_request(size_t size);

int main(void) {
    struct pollfd input = {.fd = 0, .events = POLLIN};
    puts("ready");
    fflush(stdout);
    while (!poll(&input, 1, 5)) {
        store_request(2000);  // calls
    }
}
