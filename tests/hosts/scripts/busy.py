"""Spends its time in turns that are shorter than a sampling period, and prints the seconds of each kind."""

import _thread
import posix
import time
import zlib

DATA = posix.urandom(60_000)
seconds = {}


def count():
    total = 0
    for number in range(20_000): total += number


def pack():
    zlib.compress(DATA)


def work():
    while sum(seconds.values()) < 0.4:
        for step in count, pack:
            began = time.thread_time()
            step()
            seconds[step.__name__] = seconds.get(step.__name__, 0) + time.thread_time() - began


done = _thread.allocate_lock()
done.acquire()
_thread.start_new_thread(lambda: (work(), done.release()), ())
done.acquire()
print(seconds["count"], seconds["pack"])
