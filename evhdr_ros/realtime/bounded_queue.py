"""A queue between threads that is bounded in bytes."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")
ITEM_OVERHEAD_BYTES = 1024  # added to the size of every item, so that the number of empty ones is bounded too


@dataclass
class QueueEntry(Generic[Item]):
    item: Item
    size_bytes: int
    enqueue_time: float  # seconds of `time.monotonic`


class BoundedQueue(Generic[Item]):
    """A FIFO queue of at most `capacity_bytes`. An empty queue accepts an item of any size."""

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._size_bytes = 0
        self._entries: deque[QueueEntry[Item]] = deque()
        self._condition = threading.Condition()
        self.is_closed = False

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def try_put(self, item: Item, size_bytes: int = 0) -> bool:
        """Add `item` if it fits, and return whether it did."""
        with self._condition:
            if has_capacity := self._has_capacity(size_bytes):
                self.force_put(item, size_bytes)
        return has_capacity

    def put(self, item: Item, size_bytes: int = 0) -> None:
        """Add `item`, blocking until it fits or the queue is closed."""
        with self._condition:
            self._condition.wait_for(lambda: self._has_capacity(size_bytes) or self.is_closed)
            self.force_put(item, size_bytes)

    def force_put(self, item: Item, size_bytes: int = 0) -> None:
        """Add `item` regardless of the capacity."""
        with self._condition:
            self._entries.append(QueueEntry(item, size_bytes + ITEM_OVERHEAD_BYTES, time.monotonic()))
            self._size_bytes += size_bytes + ITEM_OVERHEAD_BYTES
            self._condition.notify_all()

    def get(self, timeout: float | None = None) -> QueueEntry[Item] | None:
        """Remove and return the oldest entry. Returns None after `timeout` seconds, or if the queue is closed."""
        with self._condition:
            self._condition.wait_for(lambda: self._entries or self.is_closed, timeout)
            return self.get_if(lambda _: True)

    def get_if(self, predicate: Callable[[QueueEntry[Item]], bool]) -> QueueEntry[Item] | None:
        """Remove and return the oldest entry if there is one that satisfies `predicate`, without blocking."""
        with self._condition:
            if self.is_closed or not self._entries or not predicate(self._entries[0]):
                return None
            self._size_bytes -= self._entries[0].size_bytes
            self._condition.notify_all()
            return self._entries.popleft()

    def get_wait_seconds(self) -> float:
        """Return how long the oldest entry has been queued, or 0 for an empty queue."""
        with self._condition:
            return time.monotonic() - self._entries[0].enqueue_time if self._entries else 0.0

    def close(self) -> None:
        """Wake all blocked threads. Queued items are never returned."""
        with self._condition:
            self.is_closed = True
            self._condition.notify_all()

    def _has_capacity(self, size_bytes: int) -> bool:
        return not self._entries or self._size_bytes + size_bytes <= self._capacity_bytes
