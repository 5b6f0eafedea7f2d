// The decoy again, with each kind of new and delete.
#include <memory>
#include <string>
#include <vector>

struct Message {
    std::string text = std::string(200, 'x');
    std::unique_ptr<char[]> payload{new char[1000]()};
};

extern "C" void decoy_work(unsigned long call, unsigned held, unsigned) {
    static std::vector<std::unique_ptr<Message>> queue(held / 2);
    if (call % 4 == 0) queue[call / 4 % queue.size()] = std::make_unique<Message>();
}

extern "C" void decoy_batch(unsigned) {}
extern "C" void decoy_map() {}
