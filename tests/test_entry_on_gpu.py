"""custom_kernel itself: the ranked shapes, memory and repeatability."""

import dataclasses
import shutil
import subprocess
import sys

import pytest
import torch

from potrf.factor import triton_kernel
from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.per_block import PerBlockConfig
from potrf.factor.tiled import PanelConfig, ResidentConfig, WideConfig
from potrf.harness.cases.case import FAMILIES
from potrf.harness.cases.case_files import read_cases
from potrf.harness.worker.checks import distance_between
from potrf.leaderboard.entry import custom_kernel, entry_policy
from potrf.leaderboard.routes import MAX_ROUTE_BYTES, MAX_ROUTES, routes
from potrf.leaderboard.runner import make_runner
from tests.backends import ROOT, Gpu, assert_passes
from tests.test_kernels import CONFIGS

pytestmark = pytest.mark.gpu
gpu = Gpu()
RANKED = read_cases(ROOT / "shapes.yaml")["benchmarks"]
SHAPES = [(case.batch, case.n) for case in RANKED if case.n <= 16384]
PANELS, WIDE = PanelConfig(width=1024), WideConfig()


@pytest.mark.parametrize(("batch", "n"), [*SHAPES, (3, 1537), (1, 8200), (2, 9000)])
def test_every_family_passes(batch, n):
    for family in FAMILIES:
        for cond in (2, 5):
            data = gpu.input(batch, n, family, cond)
            assert_passes(data, custom_kernel(data))


@pytest.mark.parametrize("case", [c for c in RANKED if 512 <= c.n <= 16384], ids=lambda c: c.shape)
def test_ranked_inputs_stay_fast_and_near_torch(case):
    data = gpu.input(case.batch, case.n, seed=case.seed)
    factor, attempts = gpu.factor(data)
    assert set(attempts) == {Attempt.HIGH}
    assert distance_between(factor, torch.linalg.cholesky(data)) < 2e-3


@pytest.mark.parametrize("case", [c for c in RANKED if c.n >= 512], ids=lambda c: c.shape)
def test_no_scrambling_has_a_ranked_input_redone(case):
    data = gpu.input(case.batch, case.n, seed=case.seed)
    for seed in range(100):
        policy = dataclasses.replace(entry_policy(case.n), seed=seed)
        assert set(gpu.factor(data, policy)[1]) == {Attempt.HIGH}


@pytest.mark.parametrize(("n", "config"), [(9000, WIDE), (13000, PANELS)])
def test_a_large_batch_of_one_hard_matrix_and_one_easy(n, config, force):
    force(config)
    data = torch.cat([gpu.input(1, n, "lowrank", 4), gpu.input(1, n)])
    assert gpu.factor(data, config=config)[1] == [Attempt.HIGHEST, Attempt.HIGH]
    assert_passes(data, custom_kernel(data))


@pytest.mark.parametrize(("batch", "n"), [(16, 32), (8, 128), (4, 512), (2, 2048)])
def test_spectrum_at_cond_8_passes(batch, n):
    data = gpu.input(batch, n, "spectrum", 8)
    assert_passes(data, custom_kernel(data))


@pytest.mark.parametrize("config", [PANELS, WIDE])
def test_a_call_follows_its_input_and_leaves_earlier_outputs_alone(config, force):
    force(config)
    first, second = (gpu.input(1, 13000, seed=seed) for seed in (1, 2))
    outputs = [custom_kernel(first), custom_kernel(second)]
    copies = [each.clone() for each in outputs]
    for data, factor in zip((first, second), outputs, strict=True):
        assert distance_between(factor, torch.linalg.cholesky(data)) < 2e-3
    first.copy_(second)
    assert torch.equal(custom_kernel(first), copies[1])
    assert all(map(torch.equal, outputs, copies))


@pytest.mark.parametrize(("batch", "n"), [(1, 8192), (1, 8200), (2, 9000), (1, 16384), (1, 32768)])
def test_a_large_call_needs_little_memory(batch, n):
    routes.clear()
    data = torch.eye(n, device="cuda").repeat(batch, 1, 1)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    factor = custom_kernel(data)
    assert torch.cuda.max_memory_allocated() - before - factor.nbytes <= 1.25 * data.nbytes
    assert factor.sub_(data).abs_().max() < 1e-5
    routes.clear()


def test_plans_are_bounded():
    for n in range(130, 130 + 2 * MAX_ROUTES):
        custom_kernel(gpu.input(1, n))
    assert len(routes) == MAX_ROUTES
    for batch in range(200, 204):
        custom_kernel(torch.eye(1024, device="cuda").repeat(batch, 1, 1))
    assert sum(each.runner.nbytes for each in routes) <= MAX_ROUTE_BYTES


def test_running_out_of_memory_is_torchs_error_and_the_next_call_works():
    data = gpu.input(1, 13056)
    routes.clear()
    torch.cuda.empty_cache()
    room = torch.cuda.memory_allocated() + 1.2 * data.nbytes  # for the output, not the workspace
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError):
            custom_kernel(data)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_passes(data, custom_kernel(data))


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize(
    ("n", "config"),
    [
        (32, ""),
        (64, ""),
        (128, ""),
        (300, "per_block"),
        (300, "tiles"),
        (512, "resident"),
        *((1100, r) for r in CONFIGS),
    ],
)
def test_a_thousand_repeats_give_the_same_bits(n, config, busy):
    data = gpu.input(6, n, "one_hard", 4)
    configs = {**CONFIGS, "per_block": PerBlockConfig(12), "resident": ResidentConfig()}
    runner = make_runner(gpu.plan(6, n, entry_policy(n), configs.get(config)))
    first, again = torch.empty_like(data), torch.empty_like(data)
    runner.run(data.data_ptr(), first.data_ptr())
    differences, noise = torch.zeros((), device="cuda"), torch.randn(1536, 1536, device="cuda")
    beside = torch.cuda.Stream()
    for _ in range(1000):
        with torch.cuda.stream(beside):
            if busy:
                torch.mm(noise, noise)
        runner.run(data.data_ptr(), again.fill_(torch.nan).data_ptr())
        differences += (again != first).any()
    torch.cuda.synchronize()
    assert_passes(data, first)
    assert differences == 0


@pytest.mark.parametrize(
    "make", [lambda: torch.eye(4)[None], lambda: torch.ones(1, 4, 5, device="cuda")]
)
def test_a_wrong_input_is_refused(make):
    with pytest.raises(ValueError, match="custom_kernel takes"):
        custom_kernel(make())


def test_the_submission_runs_beside_task_py_alone(folder):
    for name in ("submission.py", "task.py"):
        shutil.copy(ROOT / name, name)
    script = (
        "import sys, torch; sys.modules['potrf'] = None; from submission import custom_kernel\n"
        "for n in (8, 700, 13000):\n"
        "    eye = torch.eye(n, device='cuda')[None]\n"
        "    assert torch.allclose(custom_kernel(4 * eye), 2 * eye)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_triton_settings_of_smaller_cards_work_too(monkeypatch):
    settings = triton_kernel.triton_settings
    monkeypatch.setattr(triton_kernel, "triton_settings", lambda *_: settings(8, 0))
    data = gpu.input(2, 1500)
    assert_passes(data, gpu.factor(data, AttemptPolicy("highest"), PanelConfig(width=384))[0])


def test_torchs_fp16_sums_are_not_used(force, monkeypatch):
    data = gpu.input(1, 13000)
    force(PANELS)
    custom_kernel(data)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_fp16_accumulation", True)
    assert distance_between(custom_kernel(data), torch.linalg.cholesky(data)) < 2e-3


@pytest.mark.parametrize("n", [20, 700])
def test_a_negated_view_is_factored_by_its_values(n):
    data = gpu.input(2, n)
    assert torch.equal(custom_kernel(torch._neg_view(-data)), custom_kernel(data))
