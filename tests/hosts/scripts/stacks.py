"""Takes a block of a size of its own in each awkward place, and prints the stack that Python itself reports there."""

import _thread
import ctypes
import itertools
import sys
import time

libc = ctypes.CDLL(None)
sizes = itertools.count(10_000_019, 1_000_000)
notes = []


def take(name):
    """The C library is called without the interpreter's lock."""
    size = next(sizes)
    _, frames = libc.malloc(size), stack_of(sys._getframe())
    notes.append(f"{name}\t{size}\t{';'.join(frames)}")


def stack_of(frame):
    frames = []
    while frame:
        code = frame.f_code
        frames.append(f"{getattr(code, 'co_qualname', code.co_name)} ({code.co_filename}:{frame.f_lineno})")
        frame = frame.f_back
    return frames[::-1]


class Größe:
    def __init__(self):
        take("constructor")

    @property
    def 値(self):
        return take("property")

    def __del__(self):
        take("finaliser")


def numbers():
    try:
        yield take("generator")
    except KeyError:
        yield take("thrown into")


def delegate():
    yield from numbers()


async def inner():
    take("coroutine")


async def outer():
    await inner()


def descend(depth, name):
    return descend(depth - 1, name) if depth else take(name)


def by_key(_):
    take("callback")
    return 0


def main():
    Größe().値
    generator = delegate()
    next(generator)
    generator.throw(KeyError())
    try:
        outer().send(None)
    except StopIteration:
        pass
    sorted(
        [1],
        key=by_key,
    )
    descend(100, "recursion")
    descend(800, "too deep")
    taken = len(notes)
    _thread.start_new_thread(take, ("thread",))
    while len(notes) == taken:
        time.sleep(0.001)
    # Each of these code objects is made where the one before has been freed.
    for number in range(10, 30):
        scope = {"take": take}
        exec(compile("\n" * number + f"def made_{number}(): take('made')", f"made_{number}.py", "exec"), scope)
        scope.pop(f"made_{number}")()
    # The interpreter rewrites the instructions that run often.
    for turn in range(300):
        descend(turn % 2, "hot") if turn > 297 else bytearray(600)


main()
print("\n".join(notes), flush=True)
