/* A library that is little more than its .bss. Build it with -DSIZE=BYTES. */
char table[SIZE];
