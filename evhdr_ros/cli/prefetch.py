"""Runs an iterator in a thread, so that the stages of a command overlap."""

import queue
import threading
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")
QUEUE_CAPACITY = 2
DRAIN_TIMEOUT_SECONDS = 0.002


@dataclass(frozen=True)
class EndOfItems:
    """The producer's last queue entry, with the exception that ended it, if any."""

    error: BaseException | None = None


def prefetch_items(items: Iterable[Item]) -> Generator[Item, None, None]:
    """Yield `items`, which a thread computes up to `QUEUE_CAPACITY` ahead. Its exceptions are raised here.

    Closing the generator waits for the thread to finish its current item.
    """
    item_queue: queue.Queue[Item | EndOfItems] = queue.Queue(QUEUE_CAPACITY)
    stop_requested = threading.Event()

    def produce_items() -> None:
        try:
            for item in items:
                item_queue.put(item)
                if stop_requested.is_set():
                    break
            item_queue.put(EndOfItems())
        except BaseException as error:
            item_queue.put(EndOfItems(error))

    thread = threading.Thread(target=produce_items, daemon=True)
    thread.start()
    try:
        while not isinstance(entry := item_queue.get(), EndOfItems):
            yield entry
        if entry.error:
            raise entry.error
    finally:
        stop_requested.set()
        while thread.is_alive():  # it may be blocked in `put`
            with suppress(queue.Empty):
                item_queue.get(timeout=DRAIN_TIMEOUT_SECONDS)
