/* Calls every function of heapline.h, as C. The argument is a file to dump to. */
#include <heapline.h>
#include <stdlib.h>

void *volatile sink;

static void tagged(void) { sink = malloc(100); }
static void ignored(void) { sink = malloc(200); }
static void unrecorded(void) { sink = malloc(400); }

int main(int argc, char **argv) {
    heapline_tag tag;
    heapline_counter("too early", 1);
    heapline_start("from C");
    heapline_set_thread_name("caf\xe9");
    {
        HEAPLINE_ZONE_BEGIN(zone, "load");
        tag = heapline_tag_begin("level");
        tagged();
        heapline_tag_end(tag);
        heapline_zone_end(heapline_zone_begin_named(argc > 1 ? "named" : "other"));
        heapline_zone_end(zone);
    }
    heapline_set_zones(0);
    heapline_zone_end(heapline_zone_begin_named("switched off"));
    heapline_zone_end(heapline_gc_pause_begin());
    heapline_ignore_begin();
    ignored();
    heapline_ignore_end();
    heapline_event("loaded");
    heapline_counter("calls", 2);
    heapline_gauge(NULL, 1);

    heapline_pool_alloc("arena", 7, 1, NULL);
    heapline_pool_reset("arena");
    heapline_pool_alloc("arena", 0, 16, NULL);
    heapline_pool_set_type("arena", 0, "Header");
    heapline_pool_alloc("arena", 16, 32, "Node");
    heapline_pool_realloc("arena", 16, 64, 48);
    heapline_pool_alloc("arena", 200, 5, NULL);
    heapline_pool_free("arena", 200);
    heapline_pool_alloc("arena", 300, 9, NULL);
    heapline_pool_begin_marking("arena");
    heapline_pool_mark("arena", 0);
    heapline_pool_mark("arena", 64);
    heapline_pool_sweep("arena");
    heapline_frame();

    heapline_dump(argv[1]);
    heapline_stop();
    unrecorded();
    return 0;
}
