"""Starting afresh in a forked child, which inherits its parent's connections and locks but none of its threads."""

import ctypes
import os
from collections.abc import Callable
from typing import Protocol
from weakref import WeakSet


class Renewable(Protocol):
    def after_fork(self) -> None: ...


_objects: WeakSet[Renewable] = WeakSet()


def in_forked_child(reset: Callable[[], None]) -> Callable[[], None]:
    """A decorator for a function that resets module-level state. It runs first thing in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
    return reset


def renew_in_forked_child(instance: Renewable) -> None:
    """Call `instance.after_fork()` in every child that is forked while the instance lives."""
    _objects.add(instance)


def abandon(inherited: object) -> None:
    """Never free an object of the parent's, even at exit. Closing it in the child could hang, or harm the parent."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


@in_forked_child
def _renew_objects() -> None:
    for instance in list(_objects):
        instance.after_fork()
