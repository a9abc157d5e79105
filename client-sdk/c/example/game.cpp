// A small game loop with a leak. From the top of the repository:
//
//   cargo build --release -p heapline-c
//   c++ -g -O2 -I client-sdk/c/include client-sdk/c/example/game.cpp target/release/libheapline.a -o game
//   heapline run -- ./game

#include <heapline.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

struct Explosion {
    float particles[250];
};

std::vector<Explosion *> replay;

void explode() {
    HEAPLINE_FUNCTION();
    HEAPLINE_TAG("replay");
    replay.push_back(new Explosion());
}

void render(int frame) {
    HEAPLINE_ZONE("render");
    heapline_pool_alloc("VRAM", frame, 4096, "Texture");
    heapline_counter("draw calls", 3);
    std::this_thread::sleep_for(std::chrono::milliseconds(4));
}

void collect_garbage(int frame) {
    HEAPLINE_GC_PAUSE();
    heapline_pool_begin_marking("VRAM");
    heapline_pool_mark("VRAM", frame);
    heapline_pool_sweep("VRAM");
}

int main(int argc, char **argv) {
    int frames = argc > 1 ? std::atoi(argv[1]) : 5000;
    replay.reserve(frames);
    heapline_start("game");
    for (int frame = 0; frame < frames; frame++) {
        explode();
        render(frame);
        if (frame % 10 == 9) {
            collect_garbage(frame);
        }
        heapline_gauge("explosions", replay.size());
        heapline_frame();
    }
    heapline_stop();
    std::printf("%zu explosions\n", replay.size());
}
