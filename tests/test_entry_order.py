"""custom_kernel among other work: streams, captures, threads and interrupts."""

import contextlib
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from potrf.factor.per_block import PerBlockConfig
from potrf.factor.small import SmallConfig
from potrf.factor.tiled import PanelConfig, ResidentConfig, TileConfig, WideConfig
from potrf.leaderboard.entry import custom_kernel, entry_policy
from potrf.leaderboard.routes import routes
from potrf.leaderboard.runner import make_runner
from potrf.runtime.driver import call_driver, new_handle
from tests.backends import Gpu, assert_passes

pytestmark = pytest.mark.gpu
gpu = Gpu()
PLANS = {
    "small": (32, SmallConfig(32)),
    "per_block": (128, PerBlockConfig()),
    "tiles": (1024, TileConfig()),
    "resident": (512, ResidentConfig()),
    "wide": (1024, WideConfig()),
    "panels": (1024, PanelConfig(width=256)),
}


@pytest.fixture(params=PLANS)
def pairs(request, force):
    """Two inputs of one shape, each with its factor. One of the second's matrices is redone."""
    n, config = PLANS[request.param]
    force(config, n)
    inputs = gpu.input(3, n), gpu.input(3, n, "one_hard", 4)
    factors = [custom_kernel(each) for each in inputs]
    assert_passes(torch.cat(inputs), torch.cat(factors))
    return list(zip(inputs, factors, strict=True))


def test_two_side_streams_at_once_are_both_right(pairs):
    streams, found = [torch.cuda.Stream() for _ in pairs], []
    torch.cuda.synchronize()
    for turn in range(40):
        for stream, (data, factor) in zip(streams, pairs, strict=True):
            with torch.cuda.stream(stream):
                late = torch.zeros_like(data)
                if turn % 10 == 0:  # the host runs ahead, and a call elsewhere would read zeros
                    torch.cuda._sleep(10**7)
                found.append((custom_kernel(late.copy_(data)) == factor).all())
    torch.cuda.synchronize()
    assert all(found)


def test_so_are_threads_that_have_made_no_cuda_call(pairs):
    def work(pair):
        first = custom_kernel(pair[0])
        with torch.cuda.stream(torch.cuda.Stream()):
            later = [custom_kernel(pair[0]) for _ in range(20)]
        torch.cuda.synchronize()
        return all(torch.equal(each, pair[1]) for each in (first, *later))

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(work, pairs))


@pytest.mark.parametrize("is_new", [False, True])
def test_a_call_in_a_capture_raises_and_spoils_nothing(pairs, is_new):
    (data, factor), captured = pairs[0], torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        doubled = 2 * data
        with pytest.raises(RuntimeError, match="cannot be captured"):
            custom_kernel(doubled[is_new:])
    captured.replay()
    assert torch.equal(doubled, 2 * data) and torch.equal(custom_kernel(data), factor)


def is_interrupted(call, line):
    """Makes the call, which raises KeyboardInterrupt if it comes to so many lines."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    with contextlib.suppress(KeyboardInterrupt):
        sys.settrace(trace)
        try:
            call()
            return False
        finally:
            sys.settrace(None)
    return True


@pytest.mark.parametrize("is_first", [False, True])
def test_the_call_after_an_interrupt_at_any_line_is_right(pairs, is_first):
    (first, _), (second, factor) = pairs
    for line in itertools.count():
        if is_first:
            routes.clear()
        if not is_interrupted(lambda: custom_kernel(first), line):
            break
        assert all(torch.equal(custom_kernel(second), factor) for _ in range(2)), line
    assert line > 10


def test_a_first_call_leaves_other_threads_alone(force):
    data, done = gpu.input(1, 1024), threading.Event()
    force(PLANS["panels"][1])

    def pester():
        rounds = 0
        while not done.is_set():
            torch.randn(1000, device="cuda").sum().item()
            torch.cuda.synchronize()
            rounds += 1
        return rounds

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(pester)
        try:
            assert_passes(data, custom_kernel(data))
        finally:
            done.set()
    assert other.result() > 0


@pytest.mark.parametrize(("batch", "n"), [(2, 20), (30, 2100)])
def test_a_call_finds_its_own_context_when_another_is_current(batch, n):
    """As when another card is torch's current one."""
    data = gpu.input(batch, n)
    runner, factor = make_runner(gpu.plan(batch, n, entry_policy(n))), torch.zeros_like(data)
    other = new_handle("cuCtxCreate_v2", 0, 0)
    try:
        runner.run(data.data_ptr(), factor.data_ptr())
    finally:
        call_driver("cuCtxDestroy_v2", other)
    assert_passes(data, factor)


def test_the_latest_route_serves_only_inputs_of_its_own_form():
    data = gpu.input(3, 64)
    factor = custom_kernel(data)
    shifted = data.new_empty(data.numel() + 1)[1:].view_as(data).copy_(data)
    by_columns = data.tril().mT.contiguous().mT
    for other in shifted, by_columns, (-data)._neg_view(), data[:2], data[:1].expand(3, -1, -1):
        expected = factor[:1].expand(3, -1, -1) if other.stride(0) == 0 else factor[: len(other)]
        custom_kernel(data)
        assert torch.equal(custom_kernel(other), expected)
    for other in data.half(), data.cpu():
        custom_kernel(data)
        with pytest.raises(ValueError, match="float32 on a GPU"):
            custom_kernel(other)


def test_a_first_call_in_inference_mode_leaves_later_ones_alone(force):
    force(PLANS["panels"][1])
    data = gpu.input(1, 1024)
    with torch.inference_mode():
        factor = custom_kernel(data)
    assert torch.equal(custom_kernel(data), factor)
