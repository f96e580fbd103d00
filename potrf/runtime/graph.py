"""A CUDA graph whose nodes form one chain, so that nothing in it runs side by side."""

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable

import torch

from potrf.runtime.device import Launch
from potrf.runtime.driver import Gpu, argument_list, driver_error, libcuda, new_handle


class KernelNode(ctypes.Structure):
    """The driver's CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("unused", ctypes.c_void_p * 3),
    )


def may_capture() -> bool:
    """Whether torch's work can be recorded now without harm to another thread.

    While any capture lasts, CUDA refuses to synchronize the device and torch refuses to draw random
    numbers, whichever thread asks. So only a process's sole thread may capture.
    """
    return threading.active_count() == 1


class Graph:
    """Add the nodes in their order, then `instantiate`. The card must be current throughout."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.handle = new_handle("cuGraphCreate", 0)
        weakref.finalize(self, libcuda().cuGraphDestroy, self.handle)
        self.last: ctypes.c_void_p | None = None
        self.captures: list[torch.cuda.CUDAGraph] = []  # they own their work's scratch memory

    def add_node(self, function: str, content: object) -> None:
        before = (ctypes.byref(self.last), 1) if self.last else (None, 0)
        self.last = new_handle(
            function, self.handle, before[0], ctypes.c_size_t(before[1]), content
        )

    def add_launch(self, launch: Launch) -> KernelNode:
        """Adds the kernel, with its parameters as they are now."""
        sizes = (launch.blocks, 1, 1), (launch.threads, 1, 1), launch.shared_bytes
        node = KernelNode(self.gpu.function(launch), *sizes, argument_list(launch))
        self.add_node("cuGraphAddKernelNode_v2", ctypes.byref(node))
        return node

    def add_torch_work(self, work: Callable[[], None]) -> None:
        """Adds what `work` has torch enqueue. Ask `may_capture` first."""
        work()  # loads what it needs, which a capture may not do
        capture = torch.cuda.CUDAGraph(keep_graph=True)
        pool = self.captures[0].pool() if self.captures else None
        with torch.cuda.graph(capture, pool, capture_error_mode="thread_local"):
            work()
        self.captures.append(capture)
        self.add_node("cuGraphAddChildGraphNode", ctypes.c_void_p(capture.raw_cuda_graph()))

    def instantiate(self, last: KernelNode | None = None) -> Callable[[], None]:
        """A function that enqueues the graph on the default queue, for as long as `self` lives.

        If the `last` node is given, it takes its launch's parameters as they are at each call.
        """
        executable = new_handle("cuGraphInstantiateWithFlags", self.handle, ctypes.c_ulonglong(0))
        # CUDA lets a replay that is under way finish first.
        weakref.finalize(self, libcuda().cuGraphExecDestroy, executable)
        gpu, cuda, current = self.gpu, libcuda(), ctypes.c_void_p()
        look = functools.partial(cuda.cuCtxGetCurrent, ctypes.byref(current))
        calls = [functools.partial(cuda.cuGraphLaunch, executable, None)]
        if last:
            update = executable, self.last, ctypes.byref(last)
            calls.insert(0, functools.partial(cuda.cuGraphExecKernelNodeSetParams_v2, *update))
        own = gpu.context.value

        def replay() -> None:
            look()
            if current.value != own:
                with gpu.current():
                    return replay()
            for call in calls:
                if code := call():
                    raise driver_error(call.func.__name__, code)

        return replay
