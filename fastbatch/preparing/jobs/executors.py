"""Where tasks run: on threads here, on the user's executor, or on the user's Ray cluster."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from fastbatch.arrays.threads import get_num_threads
from fastbatch.system.extras import require


class Pool(NamedTuple):
    submit: Callable[..., Future[Any]]
    window: int  # the most tasks to have under way, which bounds the records held for them


@contextmanager
def open_pool(executor: str | Executor, workers: int | None) -> Iterator[Pool]:
    if isinstance(executor, Executor):
        size = getattr(executor, "_max_workers", None) or get_num_threads()
        yield Pool(executor.submit, workers or size + 1)
    elif executor == "ray":
        with _connect_to_ray() as ray:
            # Tasks that wait are what makes an autoscaler add nodes.
            cpus = int(ray.cluster_resources().get("CPU", 0))
            yield _ray_pool(ray, workers or max(2 * cpus, 8))
    else:
        # Threads do: tokenizers, pyarrow, hashing and writing all release the GIL.
        with _thread_pool(workers or get_num_threads()) as pool:
            yield pool


@contextmanager
def _thread_pool(size: int) -> Iterator[Pool]:
    """Daemon threads: Python's exit waits for a `ThreadPoolExecutor`'s, even for one that hangs."""
    waiting: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
    threads: list[threading.Thread] = []

    def work() -> None:
        while run := waiting.get():
            run()
            del run  # and with it the task's records

    def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        result: Future[Any] = Future()
        waiting.put(partial(_run_into, result, function, arguments))
        if len(threads) < size:
            threads.append(threading.Thread(target=work, name="fastbatch-prepare", daemon=True))
            threads[-1].start()
        return result

    try:
        yield Pool(submit, size + 1)
    finally:
        for _ in threads:
            waiting.put(None)
    for thread in threads:
        thread.join()


def _run_into(result: Future[Any], function: Callable[..., Any], arguments: Any) -> None:
    if result.set_running_or_notify_cancel():
        try:
            result.set_result(function(*arguments))
        except BaseException as error:
            result.set_exception(error)


@contextmanager
def _connect_to_ray() -> Iterator[Any]:
    """Joins a running cluster. Without an address, or with "local", Ray would start one."""
    ray = require("ray", "ray")
    if ray.is_initialized():
        yield ray
        return
    address = os.environ.get("RAY_ADDRESS") or "auto"
    advice = (
        'executor="ray" joins a running cluster and never starts one: run `ray start --head`, '
        "set RAY_ADDRESS to a cluster's address, or call ray.init() first"
    )
    if address == "local":
        raise ConnectionError(f'RAY_ADDRESS is "local"; {advice}')
    try:
        ray.init(address=address, logging_level="warning")
    except ConnectionError as error:
        raise ConnectionError(f"no Ray cluster was found; {advice}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _ray_pool(ray: Any, window: int) -> Pool:
    remote = ray.remote(num_cpus=1)(_call)

    def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        result: Future[Any] = Future()

        def settle(done: Future[Any]) -> None:
            if not result.set_running_or_notify_cancel():
                return
            error = done.exception()
            if error is None:
                result.set_result(done.result())
            elif isinstance(error, ray.exceptions.RayTaskError):
                result.set_exception(error.cause)
            else:
                reason = f"Ray lost a task; run again to go on from the finished shards: {error}"
                result.set_exception(ChildProcessError(reason))

        remote.remote(function, *arguments).future().add_done_callback(settle)
        return result

    return Pool(submit, window)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
