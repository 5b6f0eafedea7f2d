/* Leaks kernel memory alone: it writes to a socket that nobody reads. Needs CAP_NET_ADMIN. */
#include <sys/socket.h>
#include <unistd.h>

int main(void) {
    static char message[16 * 1024];
    int ends[2], room = 1 << 29;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) return 1;
    if (setsockopt(ends[0], SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof room)) return 1;
    while (write(ends[0], message, sizeof message) > 0) usleep(50000);
    return 1;
}
