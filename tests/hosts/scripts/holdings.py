"""Holds objects of many kinds until its end. Under tracemalloc, it prints the bytes of each line."""

import colorsys
import posix
import sys


class Order:
    def __init__(self, number):
        self.note = "order %60d" % number


def strings():
    return [str(number) * 99 for number in range(3000)]


def growing():
    rows = []
    for number in range(3000):
        rows.append(b"x" * (number % 900))
        bytes(number % 900 + 2)
    return rows


def colours():
    return list(map(colorsys.rgb_to_yiq, *[[0.5] * 5000] * 3))


def buffers():
    kept = [bytearray(size) for size in range(1, 1500)]
    for buffer in kept[::2]:
        del buffer[10:]
    return kept


def main():
    orders = [Order(number) for number in range(3000)]
    return orders, strings(), growing(), colours(), buffers()


if sys.argv[1:] == ["fork"] and posix.fork():
    posix._exit(posix.wait()[1] != 0)
kept = main()
if "tracemalloc" in sys._xoptions:
    import tracemalloc

    for line in tracemalloc.take_snapshot().statistics("lineno"):
        print(f"{line.traceback[0]}\t{line.size}", flush=True)
