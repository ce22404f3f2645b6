"""Locks that a fork waits for, so that the child finds each one free and what it guards whole."""

import os
import threading
import weakref

_gate = threading.RLock()
_turns: "weakref.WeakSet[Turn]" = weakref.WeakSet()
_held: "list[Turn]" = []
is_forking = False


class Turn:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        with _gate:
            _turns.add(self)

    def next(self) -> "threading.RLock":
        """The lock. A waiting fork goes first, or a thread that calls in a loop would keep it waiting."""
        if is_forking:
            with _gate:
                pass
        return self.lock


def _before_fork() -> None:
    global is_forking
    _gate.acquire()
    is_forking = True
    for turn in list(_turns):
        turn.lock.acquire()
        _held.append(turn)


def _after_fork() -> None:
    global is_forking
    while _held:
        _held.pop().lock.release()
    is_forking = False
    _gate.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
