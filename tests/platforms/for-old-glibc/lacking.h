/* What the hosts use of later headers and later releases. It is read before each of their sources. */
#define MADV_WIPEONFORK 18
#define SECCOMP_RET_KILL_PROCESS 0x80000000U
#define SYS_pidfd_getfd 438

#define explicit_bzero(start, length) ({ __builtin_memset(start, 0, length); __asm__ volatile("" : : "r"(start) : "memory"); })
#define gettid() ((int)syscall(186))
#define tgkill(process, thread, signal) ((int)syscall(234, process, thread, signal))
#define reallocarray(block, count, size) realloc(block, (count) * (size))
