"""Counting, timing and problems, for /diagnostics."""

import threading
import time
from collections import Counter, deque

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

WINDOW = 200  # clouds behind the percentiles
HOLD_S = 2.0  # a problem stays this long after it last happened, so that no report misses it
RATE_WINDOW_S = 5.0
COUNTS = ("received", "processed", "merged", "refused")


class Health:
    """Written from the executor's thread and the worker's.

    Every received cloud ends up processed, merged (a newer one came first, so it served as an old sweep) or refused.
    """

    def __init__(self, facts: dict[str, object]) -> None:
        self._lock, self._facts = threading.Lock(), facts
        self._counts = Counter(dict.fromkeys(COUNTS, 0))
        self._times: dict[str, deque[float]] = {name: deque(maxlen=1000) for name in COUNTS[:2]}
        self._latencies: deque[float] = deque(maxlen=WINDOW)
        self._problems: dict[str, tuple[bytes, str, float]] = {}
        self._started = time.monotonic()

    def count(self, name: str) -> None:
        with self._lock:
            self._counts[name] += 1
            if name in self._times:
                self._times[name].append(time.monotonic())

    def report(self, kind: str, level: bytes, text: str, hold_s: float = HOLD_S) -> None:
        """A later problem of the same kind replaces it."""
        with self._lock:
            self._problems[kind] = level, text, time.monotonic() + hold_s

    def note(self, facts: dict[str, object]) -> None:
        with self._lock:
            self._facts |= facts

    def record(self, latency_ms: float, facts: dict[str, object]) -> None:
        with self._lock:
            self._latencies.append(latency_ms)
            self._facts |= {"latency_ms": latency_ms} | facts
        self.count("processed")

    def silence_s(self) -> tuple[float, bool]:
        """Since the last cloud, or since start-up; and whether there ever was one."""
        with self._lock:
            arrivals = self._times["received"]
            return time.monotonic() - (arrivals[-1] if arrivals else self._started), bool(arrivals)

    def status(self, name: str) -> DiagnosticStatus:
        now = time.monotonic()
        with self._lock:
            self._problems = {kind: problem for kind, problem in self._problems.items() if problem[2] > now}
            problems = sorted(self._problems.values(), key=lambda problem: problem[0], reverse=True)
            values: dict[str, object] = self._facts | dict(self._counts)
            if self._latencies:
                values |= {
                    f"latency_p{p}_ms": value
                    for p, value in zip((50, 90, 99), np.percentile(self._latencies, (50, 90, 99)))
                }
            for key, times in zip(("input_rate_hz", "output_rate_hz"), self._times.values()):
                recent = [moment for moment in times if moment > now - RATE_WINDOW_S]
                values[key] = (len(recent) - 1) / max(recent[-1] - recent[0], 1e-3) if len(recent) > 1 else 0.0
        pairs = [
            KeyValue(key=key, value=f"{value:.1f}" if isinstance(value, float) else str(value))
            for key, value in values.items()
        ]
        level, message = (
            problems[0][0] if problems else DiagnosticStatus.OK,
            "; ".join(problem[1] for problem in problems) or "OK",
        )
        return DiagnosticStatus(
            level=level, name=name, message=message, hardware_id=str(values["device"]), values=pairs
        )
