"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import datetime
import sys
import threading
import time
from typing import Any, Self

_FIRST_SECONDS = 1.0  # a quick sweep says nothing
_LINE_SECONDS = 10.0
_SILENT_SECONDS = 30.0


def clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


class Progress:
    def __init__(self, total: int, *, shown: bool = True, unit: str = "replicates") -> None:
        self._total, self._shown, self._unit = total, shown, unit
        self._done = 0.0
        self._started = time.monotonic()
        self._next_line = self._started + _FIRST_SECONDS
        self._bar: Any = None
        self._spoke = False
        self._ended, self._lock = threading.Event(), threading.Lock()

    @classmethod
    def of_a_fit(cls, total: int, unit: str, *, shown: bool) -> Self:
        """Slower to speak than a sweep's, as programs make many fits."""
        progress = cls(total, shown=shown, unit=unit)
        progress._next_line = progress._started + _LINE_SECONDS
        return progress

    def __enter__(self) -> Self:
        if self._shown:
            threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with self._lock:
            if self._bar:
                self._bar.stop()

    def _beat(self) -> None:
        """One replicate, or one compilation, can take minutes."""
        while not self._ended.wait(_SILENT_SECONDS):
            self.advance(0)

    def advance(self, amount: float) -> None:
        with self._lock:
            if not self._ended.is_set():
                self._show(amount)

    def _show(self, amount: float) -> None:
        self._done += amount
        now, finished = time.monotonic(), self._done >= self._total
        if not self._shown or not (now >= self._next_line or (finished and self._spoke)):
            return
        self._spoke, elapsed = True, now - self._started
        left = clock(elapsed * max(self._total - self._done, 0) / self._done) if self._done else "unknown"
        counts = f"{round(self._done, 2):,.10g}/{self._total:,} {self._unit}"
        text = f"{counts}, {clock(elapsed)} elapsed, {left} left"
        if not sys.stderr.isatty():
            print(text, file=sys.stderr, flush=True)
            self._next_line = now + _LINE_SECONDS
            return
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(), "{task.description}", console=console.Console(stderr=True)
            )
            self._bar.add_task(text, total=self._total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=self._done, description=text)
