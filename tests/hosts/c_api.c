/* Calls every function of heapline.h, as C or C++. The argument is a file to dump to. */
#include <heapline.h>
#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

void *volatile sink;

static void tagged(void) { sink = malloc(100); }
static void ignored(void) { sink = malloc(200); }
static void unrecorded(void) { sink = malloc(400); }

static const char *noisy(const char *name) {
    return write(1, "evaluated\n", 10) > 0 ? name : NULL;
}

static jmp_buf escape;

static void jump_out_of_zone(void) {
    heapline_zone_begin_named("abandoned");
    longjmp(escape, 1);
}

static void scopes(void) {
#ifdef __cplusplus
    HEAPLINE_ZONE_NAMED("scoped");
    HEAPLINE_ZONE_COLOUR("coloured", 0x3b82f6);
    HEAPLINE_IGNORE();
    ignored();
#endif
}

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
        if (!setjmp(escape)) jump_out_of_zone();
        heapline_zone_end(zone);
    }
    scopes();
    heapline_set_zones(0);
    heapline_zone_end(heapline_zone_begin_named("switched off"));
    heapline_zone_end(heapline_gc_pause_begin());
    heapline_ignore_begin();
    ignored();
    heapline_ignore_end();
    heapline_event(noisy("loaded"));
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
