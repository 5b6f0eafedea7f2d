// client FRAMES: loses 1,000 bytes once, 24 for each frame, and 124 in a session.
#include <cstdlib>
#include <thread>

extern "C" void vendor_init();
extern "C" void vendor_frame();

namespace vendor {
struct Session {
    void *buffer;
    explicit Session(int size);
};
}  // namespace vendor

int main(int, char **argv) {
    // In a thread that ends, so that no stale pointer is left in a register or on the stack.
    std::thread([frames = atoi(argv[1])] {
        vendor_init();
        for (int frame = 0; frame < frames; frame++) vendor_frame();
        vendor::Session session(100);
    }).join();
}
