/* Heapline for C and C++: live memory and frame profiling.
 *
 * Link libheapline.so or libheapline.a and call heapline_start(). On Linux (x86-64, glibc) linking the library
 * is all it takes to record malloc, new and mmap.
 *
 * Define HEAPLINE_DISABLE to compile all of this out: no library is needed, and no argument is evaluated.
 *
 * Any thread may call any function, whether or not the profiler is running. Texts are UTF-8 and are copied;
 * names are cut at 256 bytes, and things with the same name are the same thing.
 */
#ifndef HEAPLINE_H
#define HEAPLINE_H

#include <stdint.h>

/* What ends a zone, on the thread that began it. */
typedef uint64_t heapline_zone;
/* What restores the tag that a thread had before. */
typedef uint64_t heapline_tag;

/* One place in the source that begins zones. It must be static; HEAPLINE_ZONE_BEGIN writes one for you. Its layout
 * never changes. */
typedef struct heapline_zone_site {
    const char *name;
    const char *file;
    uint32_t line;
    /* 0xRRGGBB, or 0 to leave it to the dashboard. */
    uint32_t colour;
    /* The library's own. Start it at 0. */
    uint64_t cache;
} heapline_zone_site;

#ifndef HEAPLINE_DISABLE

#ifdef __cplusplus
extern "C" {
#endif

/* Starts profiling as the HEAPLINE_* variables say. It never fails: a missing server is waited for. `app` is the
 * name to show, or NULL for that of the executable. If `heapline run` has preloaded the library, it is running
 * already, and this and heapline_stop() do nothing. */
void heapline_start(const char *app);
/* Ends the run and sends what is left. Leaving the program does so too. */
void heapline_stop(void);
/* Ends a frame. A program without frames need not call this. */
void heapline_frame(void);
/* Writes the live heap, and the snapshots that no server has taken, to a file. Returns 0, or -1 on failure. */
int heapline_dump(const char *path);
/* Names the calling thread in the profile. */
void heapline_set_thread_name(const char *name);

/* Begins a timed zone. Zones nest; ending one also ends those still open inside it, as after a longjmp. */
heapline_zone heapline_zone_begin(heapline_zone_site *site);
/* Begins a zone whose name is made at run time. */
heapline_zone heapline_zone_begin_named(const char *name);
/* Begins a zone for a garbage collector's pause, which each frame shows even while zones are off. */
heapline_zone heapline_gc_pause_begin(void);
void heapline_zone_end(heapline_zone zone);
/* Turns the recording of zones on or off, as the dashboard's switch does. */
void heapline_set_zones(int on);

/* Labels the blocks that this thread allocates from now on. The innermost tag counts. */
heapline_tag heapline_tag_begin(const char *name);
void heapline_tag_end(heapline_tag tag);
/* Leaves this thread's allocations out of the profile. Frees are still recorded. The calls nest. */
void heapline_ignore_begin(void);
void heapline_ignore_end(void);

/* Adds to a counter, which is summed for each frame over all threads. */
void heapline_counter(const char *name, double value);
/* Sets a gauge, which keeps its last value. */
void heapline_gauge(const char *name, double value);
/* Marks this moment on the thread's lane. */
void heapline_event(const char *text);

/* Pools are memory that the program manages itself: an arena, a GPU's memory, a script's heap. Each has its own
 * totals. An address is any number that tells a live block from the pool's others, 0 included. Record an
 * allocation after the block is obtained, and a free before it is released. `type_name` may be NULL. */
void heapline_pool_alloc(const char *pool, uint64_t address, uint64_t size, const char *type_name);
/* Names the type of the block that this thread has just recorded. */
void heapline_pool_set_type(const char *pool, uint64_t address, const char *type_name);
void heapline_pool_realloc(const char *pool, uint64_t old_address, uint64_t new_address, uint64_t new_size);
void heapline_pool_free(const char *pool, uint64_t address);
/* Frees all of the pool's blocks. */
void heapline_pool_reset(const char *pool);
/* For a collector that knows what it keeps: the sweep frees each block that was neither marked nor allocated
 * since marking began. */
void heapline_pool_begin_marking(const char *pool);
void heapline_pool_mark(const char *pool, uint64_t address);
void heapline_pool_sweep(const char *pool);

#ifdef __cplusplus
}
#endif

/* Declares `zone` and begins it, for heapline_zone_end(zone). The name must be a string literal. */
#define HEAPLINE_ZONE_BEGIN(zone, name)                                          \
    static heapline_zone_site zone##_site = {name, __FILE__, __LINE__, 0, 0};    \
    heapline_zone zone = heapline_zone_begin(&zone##_site)

#ifdef __cplusplus

/* Each of these lasts until the end of the scope. HEAPLINE_ZONE and HEAPLINE_ZONE_COLOUR read their arguments only
 * the first time; for a name that varies, use HEAPLINE_ZONE_NAMED. */
#define HEAPLINE_ZONE(name) HEAPLINE_ZONE_COLOUR(name, 0)
#define HEAPLINE_ZONE_COLOUR(name, colour)                                                  \
    static heapline_zone_site HEAPLINE_LOCAL_(site) = {name, __FILE__, __LINE__, colour, 0}; \
    HEAPLINE_SCOPE_(zone, heapline_zone_begin(&HEAPLINE_LOCAL_(site)), heapline_zone_end)
#define HEAPLINE_FUNCTION() HEAPLINE_ZONE(__func__)
#define HEAPLINE_ZONE_NAMED(name) HEAPLINE_SCOPE_(named, heapline_zone_begin_named(name), heapline_zone_end)
#define HEAPLINE_GC_PAUSE() HEAPLINE_SCOPE_(pause, heapline_gc_pause_begin(), heapline_zone_end)
#define HEAPLINE_TAG(name) HEAPLINE_SCOPE_(tag, heapline_tag_begin(name), heapline_tag_end)
#define HEAPLINE_IGNORE() HEAPLINE_SCOPE_(ignore, (heapline_ignore_begin(), 0), ::heapline_detail::end_ignoring)

namespace heapline_detail {
template <void (*end)(uint64_t)> class scope {
    uint64_t token_;

public:
    explicit scope(uint64_t token) : token_(token) {}
    scope(const scope &) = delete;
    scope &operator=(const scope &) = delete;
    ~scope() { end(token_); }
};

inline void end_ignoring(uint64_t) { heapline_ignore_end(); }
}

#define HEAPLINE_SCOPE_(kind, begin, end) ::heapline_detail::scope<end> HEAPLINE_LOCAL_(kind)((begin))
#define HEAPLINE_LOCAL_(kind) HEAPLINE_JOIN_(heapline_##kind##_, __LINE__)
#define HEAPLINE_JOIN_(left, right) HEAPLINE_PASTE_(left, right)
#define HEAPLINE_PASTE_(left, right) left##right

#endif /* __cplusplus */

#else /* HEAPLINE_DISABLE */

/* Mentions a value, so that its variables count as used, without evaluating it. */
#define HEAPLINE_SKIP_(value) ((void)(0 && ((void)(value), 0)))

/* A result that the compiler does not mind seeing unused. */
static inline uint64_t heapline_nothing_(void) { return 0; }
static inline int heapline_failure_(void) { return -1; }

#define heapline_start(app) HEAPLINE_SKIP_(app)
#define heapline_stop() ((void)0)
#define heapline_frame() ((void)0)
#define heapline_dump(path) (HEAPLINE_SKIP_(path), heapline_failure_())
#define heapline_set_thread_name(name) HEAPLINE_SKIP_(name)
#define heapline_zone_begin(site) (HEAPLINE_SKIP_(site), heapline_nothing_())
#define heapline_zone_begin_named(name) (HEAPLINE_SKIP_(name), heapline_nothing_())
#define heapline_gc_pause_begin() heapline_nothing_()
#define heapline_zone_end(zone) HEAPLINE_SKIP_(zone)
#define heapline_set_zones(on) HEAPLINE_SKIP_(on)
#define heapline_tag_begin(name) (HEAPLINE_SKIP_(name), heapline_nothing_())
#define heapline_tag_end(tag) HEAPLINE_SKIP_(tag)
#define heapline_ignore_begin() ((void)0)
#define heapline_ignore_end() ((void)0)
#define heapline_counter(name, value) (HEAPLINE_SKIP_(name), HEAPLINE_SKIP_(value))
#define heapline_gauge(name, value) (HEAPLINE_SKIP_(name), HEAPLINE_SKIP_(value))
#define heapline_event(text) HEAPLINE_SKIP_(text)
#define heapline_pool_alloc(pool, address, size, type_name) \
    (HEAPLINE_SKIP_(pool), HEAPLINE_SKIP_(address), HEAPLINE_SKIP_(size), HEAPLINE_SKIP_(type_name))
#define heapline_pool_set_type(pool, address, type_name) \
    (HEAPLINE_SKIP_(pool), HEAPLINE_SKIP_(address), HEAPLINE_SKIP_(type_name))
#define heapline_pool_realloc(pool, old_address, new_address, new_size) \
    (HEAPLINE_SKIP_(pool), HEAPLINE_SKIP_(old_address), HEAPLINE_SKIP_(new_address), HEAPLINE_SKIP_(new_size))
#define heapline_pool_free(pool, address) (HEAPLINE_SKIP_(pool), HEAPLINE_SKIP_(address))
#define heapline_pool_reset(pool) HEAPLINE_SKIP_(pool)
#define heapline_pool_begin_marking(pool) HEAPLINE_SKIP_(pool)
#define heapline_pool_mark(pool, address) (HEAPLINE_SKIP_(pool), HEAPLINE_SKIP_(address))
#define heapline_pool_sweep(pool) HEAPLINE_SKIP_(pool)

#define HEAPLINE_ZONE_BEGIN(zone, name) heapline_zone zone = 0

#ifdef __cplusplus
#define HEAPLINE_ZONE(name) ((void)0)
#define HEAPLINE_ZONE_COLOUR(name, colour) ((void)0)
#define HEAPLINE_FUNCTION() ((void)0)
#define HEAPLINE_ZONE_NAMED(name) HEAPLINE_SKIP_(name)
#define HEAPLINE_GC_PAUSE() ((void)0)
#define HEAPLINE_TAG(name) HEAPLINE_SKIP_(name)
#define HEAPLINE_IGNORE() ((void)0)
#endif

#endif /* HEAPLINE_DISABLE */

#endif /* HEAPLINE_H */
