"""A user's script, which holds `fairq.Executor` to the contract of `concurrent.futures`. It is run
by each supported Python, from a copy in an empty folder, on a shared file system."""

import concurrent.futures
import dataclasses
import itertools
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import fairq


@dataclasses.dataclass
class Point:
    x: int


def head(text):
    return text[:3]


def square(number):
    import model

    return Point(number * number), model.VERSION


def in_processes(method):
    with multiprocessing.get_context(method).Pool(2) as processes:
        return processes.map(square, [2, 3])


def version_once(go):
    while not os.path.exists(go):
        time.sleep(0.02)
    import model
    from package import lazy

    return model.VERSION, lazy.VERSION, Path(model.__file__).with_name("data.txt").read_text()


def raised(kind, call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


def write_project(version):
    Path("package").mkdir(exist_ok=True)
    for name in ("model.py", "package/__init__.py", "package/lazy.py"):
        Path(name).write_text(f"VERSION = {version!r}\n")
    Path("data.txt").write_text("beside it")


def check_code_is_as_it_was_submitted(**fields):
    write_project("v1")
    go = Path(f"go{len(fields)}").absolute()
    with fairq.Executor(**fields) as pool:
        before = [pool.submit(version_once, go) for _ in range(2)]
        write_project("edited")
        after = pool.submit(version_once, go)
        go.touch()
    assert [future.result() for future in before] == [("v1", "v1", "beside it")] * 2
    assert after.result()[:2] == ("edited", "edited")


def check_map(pool):
    assert list(pool.map(head, ["abcdef", "gh"])) == ["abc", "gh"]
    assert list(pool.map(pow, [2, 3, 4], [2, 2], chunksize=5)) == [4, 9]
    assert list(pool.map(str, [], buffersize=2)) == []
    taken = itertools.count()
    results = pool.map(str, taken, buffersize=2)
    assert (next(taken), next(results), next(results), next(results)) == (2, "0", "1", "3")
    results.close()
    raised(ValueError, pool.map, str, "a", buffersize=0)
    raised(TypeError, pool.map, str, "a", buffersize=2.0)
    raised(ValueError, pool.map, str, "a", chunksize=0)
    raised(TimeoutError, list, pool.map(time.sleep, [600], timeout=0.01))
    results = pool.map(divmod, [1, 1], [1, 0])
    assert next(results) == (1, 0)
    raised(ZeroDivisionError, next, results)


def check_futures(pool):
    assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}
    methods = [None, "fork", "spawn"]
    assert list(pool.map(in_processes, methods)) == [[(Point(n), "edited") for n in (4, 9)]] * 3
    crashed = pool.submit(lambda: os.kill(os.getpid(), signal.SIGSEGV))
    assert "in <lambda>" in str(crashed.exception())
    assert isinstance(pool.submit(sys.exit, 3).exception(), SystemExit)
    slow, quick, called = pool.submit(time.sleep, 600), pool.submit(abs, -1), []
    slow.add_done_callback(called.append)
    done, _ = concurrent.futures.wait([slow, quick], return_when="FIRST_COMPLETED")
    assert done == {quick} and not quick.cancel()
    raised(TimeoutError, slow.result, 0.01)
    assert slow.cancel() and called == [slow]
    raised(concurrent.futures.CancelledError, slow.result)


if __name__ == "__main__":
    check_code_is_as_it_was_submitted()
    check_code_is_as_it_was_submitted(workdir=".")
    with fairq.Executor() as executor:
        check_map(executor)
        check_futures(executor)
        unread = executor.map(str, range(5), buffersize=2)
    assert list(unread) == ["0", "1"]
    raised(RuntimeError, executor.submit, abs, 1)
    print("kept on", *sys.version_info[:2])
