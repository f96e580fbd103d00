"""Running one plan again and again, with as little work on the host as can be."""

import ctypes
import weakref

import torch

from potrf.factor.plan import Plan
from potrf.runtime.binding import Job


class SingleLaunch:
    """A plan of one launch. Calls take turns with two sets of control words, and each launch
    zeroes the set that the next one uses."""

    def __init__(self, plan: Plan, job: Job) -> None:
        self.plan = plan
        self.jobs = (job, job)
        if plan.workspace:
            self.other_control = torch.zeros_like(plan.workspace.control)
            other = self.other_control.data_ptr()
            self.jobs = (
                job.replace(next_control=other),
                job.replace(control=other, next_control=job.control),
            )

    def __call__(self, source: int, target: int) -> None:
        now, later = self.jobs
        self.plan.kernels.launch(now, source, target)
        self.jobs = later, now


class GraphReplay:
    """A plan of many steps as one CUDA graph; see cuda/graph.cuh."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        library, check = plan.kernels.library, plan.kernels.check
        self.operands = torch.empty(2, dtype=torch.int64, device=plan.kernels.device)
        self.children: list[torch.cuda.CUDAGraph] = []  # they own the GEMMs' scratch memory
        self.chain = ctypes.c_void_p()
        check(library.potrf_chain_create(ctypes.byref(self.chain)))
        weakref.finalize(self, library.potrf_chain_destroy, self.chain)

        for step in plan.steps:
            if isinstance(step, Job):
                self.job = step.replace(replayed=self.operands.data_ptr())
                check(library.potrf_chain_add_job(self.chain, ctypes.byref(self.job)))
                continue
            step()  # compiles and loads what it needs, which a capture may not do
            child = torch.cuda.CUDAGraph(keep_graph=True)
            with torch.cuda.graph(child, pool=self.children[0].pool() if self.children else None):
                step()
            self.children.append(child)
            check(
                library.potrf_chain_add_graph(self.chain, ctypes.c_void_p(child.raw_cuda_graph()))
            )
        check(library.potrf_chain_finish(self.chain))

    def __call__(self, source: int, target: int) -> None:
        kernels = self.plan.kernels
        addresses = ctypes.c_void_p(source), ctypes.c_void_p(target)
        kernels.check(
            kernels.library.potrf_chain_replay(self.chain, ctypes.byref(self.job), *addresses)
        )


Runner = SingleLaunch | GraphReplay


def make_runner(plan: Plan) -> Runner:
    first = plan.steps[0]
    if len(plan.steps) == 1 and isinstance(first, Job) and not first.paired:
        return SingleLaunch(plan, first)
    return GraphReplay(plan)
