// Every form of new and delete, and exceptions. Build it with -O0.
#include <cassert>
#include <cstdint>
#include <new>
#include <stdexcept>

namespace shop {
struct alignas(256) Wide {
    char bytes[512];
};

template <typename T> void stock(int count) {
    new T;
    new T[count];
    new (std::nothrow) T;
    delete new T;
    delete[] new T[count];
}

void fail(int depth) {
    delete new int;
    depth == 0 ? throw std::runtime_error("sold out") : fail(depth - 1);
}

void reopen() { ::operator new(777); }
}

int main() {
    shop::stock<double>(10);
    shop::stock<shop::Wide>(2);
    for (int round = 0; round < 1000; round++) {
        try {
            shop::fail(5);
        } catch (const std::runtime_error &) {
        }
    }
    try {
        volatile std::size_t huge = SIZE_MAX / 4;
        assert(!new char[huge]);
    } catch (const std::bad_alloc &) {
        shop::reopen();
    }
}
