/* A plug-in that forgets its table when it is unloaded. */
#include <stdlib.h>
#include <string.h>

char *table[20];

__attribute__((constructor)) void plugin_setup(void) {
    for (int i = 0; i < 20; i++) table[i] = memset(malloc(2000), 1, 2000);
}
