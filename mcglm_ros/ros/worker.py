"""A thread that always takes the newest job, so that latency stays bounded when it cannot keep up."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class NewestWorker(Generic[T]):
    def __init__(
        self, work: Callable[[T], None], on_error: Callable[[Exception], None], prepare: Callable[[], None]
    ) -> None:
        """`prepare` runs first, on the same thread: thread pools and GPU handles belong to their maker."""
        self._work, self._on_error, self._prepare = work, on_error, prepare
        self._wake, self._stopping = threading.Condition(), False
        self._job: T | None = None
        self._ready = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="inference", daemon=True)

    def start(self) -> None:
        """Returns once `prepare` has."""
        self._thread.start()
        self._ready.wait()
        if self._failure:
            raise self._failure

    def submit(self, job: T) -> bool:
        """Whether it took the place of a job that was still waiting."""
        with self._wake:
            replaced, self._job = self._job is not None, job
            self._wake.notify()
        return replaced

    def stop(self, timeout_s: float) -> bool:
        """Whether the thread ended in time."""
        with self._wake:
            self._stopping = True
            self._wake.notify()
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _run(self) -> None:
        try:
            self._prepare()
        except Exception as error:
            self._failure = error
            return
        finally:
            self._ready.set()
        while True:
            with self._wake:
                self._wake.wait_for(lambda: self._job is not None or self._stopping)
                job, self._job = self._job, None
            if self._stopping or job is None:
                return
            try:
                self._work(job)
            except Exception as error:
                self._on_error(error)
