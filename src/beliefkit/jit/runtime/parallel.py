"""Sharing one kernel call among threads.

Waking a thread takes as long as moving tens of thousands of particles, so helpers spin on a shared board for a moment
after each job. The caller takes pieces too and waits only for pieces that were taken, so a helper that is asleep or
absent costs nothing. Spinning takes a core, so there are never more threads than cores.
"""

import math
import os
import sys
import threading
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from beliefkit import threads
from beliefkit.jit.ir.builder import Buffer, Builder, Variable
from beliefkit.jit.ir.graph import INT, Scalar, Value
from beliefkit.jit.ir.ops import minimum
from beliefkit.jit.runtime.native import Kernel

if TYPE_CHECKING:
    from concurrent.futures import Future

_FUNCTION, _ARRAYS, _FIRST, _END, _LENGTH, _CODE = range(6)
_FROM_END, _STATUS, _LEFT, _DONE = 6, 7, 16, 32  # The two busiest counters have cache lines of their own.
_SPIN_NANOSECONDS = 250_000  # Three times what a waking costs, and longer than Python takes between two steps.
_PIECES_FOR_A_THREAD = 6


def _atomic(k: Builder, op: str, place: Buffer, value: Scalar) -> Value:
    return k.statement("atomic", op, place.pointers[0], value, kind=INT)


def _take_pieces(k: Builder, board: Buffer, leading: bool) -> Value:
    """Gives how many it took. The caller starts from one end and helpers from the other, so caches stay warm."""
    taken, ticket = Variable(k, 0), Variable(k, _atomic(k, "sub", board.at(_LEFT), 1))
    with k.repeat_while(lambda: ticket.value > 0):
        piece = taken.value if leading else _atomic(k, "sub", board.at(_FROM_END), 1) - 1
        first = board[_FIRST] + piece * board[_LENGTH]
        end = minimum(first + board[_LENGTH], board[_END])
        status = k.call(board[_FUNCTION], board[_ARRAYS], first, end, board[_CODE])
        with k.when(status < 0):
            _atomic(k, "min", board.at(_STATUS), status)
        _atomic(k, "add", board.at(_DONE), 1)
        taken.value, ticket.value = taken.value + 1, _atomic(k, "sub", board.at(_LEFT), 1)
    return taken.value


def _yield_core(k: Builder) -> None:
    k.call("SwitchToThread" if sys.platform == "win32" else "sched_yield")


def _nanoseconds(k: Builder) -> Value:
    """The time of day, by C11's `timespec_get`."""
    timespec = k.memory(k.scratch(2).address, INT)
    k.call("_timespec64_get" if sys.platform == "win32" else "timespec_get", timespec.address, 1)
    return timespec[0] * 10**9 + timespec[1]


class _Workers:
    def __init__(self) -> None:
        self.board, self.busy = np.zeros(48, np.int64), threading.Lock()
        self.helpers: list[Future[int]] = []
        k = Builder()
        board = k.array(0, INT)
        _atomic(k, "xchg", board.at(_DONE), 0)
        _atomic(k, "xchg", board.at(_LEFT), k.arguments[1])
        _take_pieces(k, board, True)
        with k.repeat_while(lambda: _atomic(k, "add", board.at(_DONE), 0) < k.arguments[1]):
            _yield_core(k)
        k.result.value = board[_STATUS]
        self.lead = Kernel(k)

        k = Builder()
        board, worked, idle = k.array(0, INT), Variable(k, _nanoseconds(k)), Variable(k, 0)
        with k.repeat_while(lambda: (idle.value >= 0) & (idle.value < _SPIN_NANOSECONDS)):  # The clock may be set back.
            taken, now = _take_pieces(k, board, False), _nanoseconds(k)
            with k.when(taken > 0):
                worked.value = now
            idle.value = now - worked.value
            _yield_core(k)
        self.spin = Kernel(k)


_workers = cache(_Workers)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.cache_clear)


def share(kernel: Kernel, arrays: tuple[object, ...], first: int, end: int, code: int, grain: int) -> None:
    """`kernel(arrays, a, b, code)` on ranges that cover `first` to `end`, with a thread for each `grain` at most."""
    count = min(threads.count(), threads.cores(), (end - first) // grain) if end - first >= 2 * grain else 1
    if count < 2 or not (workers := _workers()).busy.acquire(blocking=False):
        kernel(arrays, first, end, code)
        return
    try:
        workers.helpers = [helper for helper in workers.helpers if not helper.done()]
        while len(workers.helpers) < count - 1:
            workers.helpers.append(threads.pool().submit(workers.spin, (workers.board,)))
        length = math.ceil((end - first) / (count * _PIECES_FOR_A_THREAD))
        pieces = math.ceil((end - first) / length)
        workers.board[: _STATUS + 1] = kernel.address, id(arrays), first, end, length, code, pieces, 0
        workers.lead((workers.board,), pieces)
    finally:
        workers.busy.release()
