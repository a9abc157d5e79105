// Uses much of the C and C++ libraries, and gives back all that it is given. With "careless" it then keeps some.
#include <dirent.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <glob.h>
#include <grp.h>
#include <iconv.h>
#include <libintl.h>
#include <locale.h>
#include <mntent.h>
#include <netdb.h>
#include <pthread.h>
#include <pwd.h>
#include <regex.h>
#include <unistd.h>

#include <cstring>
#include <cwchar>
#include <iostream>
#include <mutex>
#include <thread>

static void streams() {
    printf("%d\n", 1);
    ungetc('x', stdin);
    ungetc('y', stdin);
    fwprintf(stderr, L"%ls", L"");
    std::ios::sync_with_stdio(false);
    std::cout << 1.5 << std::endl;
}

static void locales() {
    setlocale(LC_ALL, "C.UTF-8");
    wchar_t wide[4];
    swprintf(wide, 4, L"%s", "é");
    mbstowcs(wide, "é", 4);
    bindtextdomain("tidy", "/nowhere");
    textdomain("tidy");
    gettext("hello");
    strerror(12345);
    strsignal(77);
    freelocale(newlocale(LC_ALL_MASK, "C.utf8", nullptr));
    iconv_close(iconv_open("UTF-16", "ISO-8859-2"));
    std::locale::global(std::locale("C.UTF-8"));
    std::cout.imbue(std::locale());
    std::cout << 1000 << std::endl;
}

static void times() {
    time_t now = time(nullptr);
    localtime(&now);
    setenv("TZ", "Europe/Paris", 1);
    mktime(localtime(&now));
    setenv("TZ", "AAA3BBB", 1);
    ctime(&now);
}

static void names() {
    getpwnam("root");
    getpwuid(54321);
    getgrgid(0);
    getpwent();
    endpwent();
    getservbyname("http", "tcp");
    gethostbyname("localhost");
    addrinfo *found;
    if (getaddrinfo("localhost", "80", nullptr, &found) == 0) freeaddrinfo(found);
    FILE *mounts = setmntent("/proc/mounts", "r");
    getmntent(mounts);
    endmntent(mounts);
}

static void libraries() {
    dlopen("libresolv.so.2", RTLD_NOW | RTLD_GLOBAL);
    dlopen("no-such-library.so", RTLD_NOW);
    dlerror();
    void *frames[4];
    backtrace(frames, 4);
}

static thread_local std::string name = "short";

static void threads() {
    std::thread first([] { name += "!"; }), second([] { pthread_exit(nullptr); });
    first.join();
    second.join();
    pthread_key_t key;
    for (int i = 0; i < 40; i++) pthread_key_create(&key, nullptr);
    pthread_setspecific(key, &key);
    name += "?";
}

static void handlers() {
    for (int i = 0; i < 100; i++) atexit([] {}), at_quick_exit([] {}), pthread_atfork(nullptr, nullptr, nullptr);
    try {
        throw std::runtime_error("caught");
    } catch (const std::exception &) {
    }
}

void *volatile kept;
static char *text;
static size_t room;

extern "C" {
void own_copy() { kept = strdup("twelve bytes"); }
void own_asprintf() { asprintf(&text, "%d", 12345); }
void own_fopen() { kept = fopen("/proc/self/status", "r"); }
void own_getline() { text = nullptr, getline(&text, &room, (FILE *)kept); }
void own_memstream() { kept = open_memstream(&text, &room); }
void own_opendir() { kept = opendir("/"); }
void own_realpath() { kept = realpath("/", nullptr); }
void own_string() { kept = new std::string(100, 'x'); }
void own_newlocale() { kept = newlocale(LC_ALL_MASK, "C.utf8", nullptr); }
void own_iconv() { kept = iconv_open("UTF-8", "ISO-8859-1"); }
void own_getaddrinfo() { getaddrinfo("127.0.0.1", "80", nullptr, (addrinfo **)&kept); }
void own_regex() { static regex_t regex; regcomp(&regex, "a+", 0); }
void own_glob() { static glob_t found; glob("/pro?", 0, nullptr, &found); }
void own_once() { static std::once_flag once; std::call_once(once, [] { kept = malloc(33); }); }
void own_thread() { std::thread([] { kept = malloc(44); }).join(); }
void own_exit_handler() { atexit([] { kept = malloc(55); }); }
}

int main(int, char **arguments) {
    streams(), locales(), times(), names(), libraries(), threads(), handlers();
    if (strcmp(arguments[1], "careless") != 0) return 0;
    own_copy(), own_asprintf(), own_fopen(), own_getline(), own_memstream(), own_opendir(), own_realpath();
    own_string(), own_newlocale(), own_iconv(), own_getaddrinfo(), own_regex(), own_glob(), own_once();
    own_thread(), own_exit_handler();
}
