// Calls malloc through code that it writes, and names that code in a perf map, in the way that its argument says.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

// push rbp; mov rbp, rsp; call rsi; pop rbp; ret
static const char CODE[] = "\x55\x48\x89\xe5\xff\xd6\x5d\xc3";

int main(int count, char **arguments) {
    char path[64], other[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    sprintf(other, "/tmp/perf-%d.other", getpid());
    void *(*compiled)(size_t, void *) = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(compiled, CODE, sizeof CODE);
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 8 Shop::checkout <b>\n", (long)compiled);
    fclose(map);
    const char *way = arguments[1];
    int failed = chmod(path, strcmp(way, "writable") ? 0644 : 0666);
    if (!strcmp(way, "foreign")) failed = chown(path, 65534, 65534);
    if (!strcmp(way, "link")) failed = rename(path, other) || symlink(other, path);
    if (!strcmp(way, "pipe")) failed = unlink(path) || mkfifo(path, 0644);
    if (!strcmp(way, "stale")) failed = utime(path, &(struct utimbuf){1, 1});
    printf("%d\n", getpid());
    return failed || !compiled(123456, malloc);
}
