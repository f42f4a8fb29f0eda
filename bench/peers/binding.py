"""Just enough of Taut's C API to run a program in this process, and to time it beside others."""

import ctypes
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


class Program:
    """Compiles IR text. Use it in a `with` block, which frees it."""

    def __init__(self, library: Path, text: str, threads: int | None = None) -> None:
        self.library = ctypes.CDLL(str(library.resolve()))
        graph = self.call("graph_parse", text.encode(), ctypes.c_size_t(len(text.encode())))
        options = self.call("options_new")
        if threads:
            self.call("options_set_int", options, b"threads", ctypes.c_int64(threads))
        self.program = self.call("compile", graph, options)
        self.check("graph", graph)
        self.call("options_free", options)
        self.call("graph_free", graph)
        self.store = self.call("store_new", ctypes.byref(self.program), 1, ctypes.c_uint64(0))
        self.check("store", self.store)
        self.executor = self.call("executor_new", self.store)
        self.check("executor", self.executor)

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        for kind in ("executor", "store", "program"):
            self.call(f"{kind}_free", getattr(self, kind))

    def call(self, name: str, *arguments: Any, returns: Any = ctypes.c_void_p) -> Any:
        function = getattr(self.library, "taut_" + name)
        function.restype = returns
        result = function(*arguments)
        return ctypes.c_void_p(result) if returns is ctypes.c_void_p else result

    def check(self, kind: str, handle: ctypes.c_void_p) -> None:
        if error := self.call(f"{kind}_error", handle, returns=ctypes.c_char_p):
            raise SystemExit(error.decode())

    def bind(self, role: str, name: str, address: int, size: int) -> None:
        """`role` is "input" or "output". The memory must outlive the program."""
        memory = ctypes.c_void_p(address), ctypes.c_size_t(size)
        self.call(f"bind_{role}", self.executor, self.program, name.encode(), *memory)
        self.check("executor", self.executor)

    def load_case(self, tensors: dict[str, np.ndarray]) -> None:
        """Takes a workload's state and inputs as the runner does."""
        for name, array in tensors.items():
            memory = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
            if name.startswith("state."):
                self.call("store_write", self.store, name.encode(), *memory)
            else:
                address = self.call("store_upload", self.store, *memory).value
                self.bind("input", name, address, array.nbytes)
            self.check("store", self.store)
        self.loss = np.zeros(1, np.float32)
        self.bind("output", "output.loss", self.loss.ctypes.data, self.loss.nbytes)

    def step(self) -> None:
        if self.library.taut_run(self.executor, self.program):
            self.check("executor", self.executor)


def median_seconds(step: Callable[[], Any], duration: float, pause: float, least: int = 3) -> float:
    """The median time of a call, after a pause in which other entrants' threads fall asleep."""
    time.sleep(pause)
    times: list[float] = []
    while sum(times) < duration or len(times) < least:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
