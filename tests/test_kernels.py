"""Every kernel, config and attempt. Each test runs in the emulator, and on the GPU if any."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from potrf.factor.attempts import Attempt, AttemptPolicy, Layout
from potrf.factor.panels import panel_widths
from potrf.factor.per_block import PerBlockConfig
from potrf.factor.small import FRAME_LANES, SmallConfig
from potrf.factor.tiled import PanelConfig, TileConfig, WideConfig
from potrf.harness.cases.case import FAMILIES
from potrf.leaderboard.entry import entry_policy
from potrf.leaderboard.runner import make_runner
from tests.backends import Emulator, Gpu, assert_passes, error_of

CONFIGS = {
    "tiles": TileConfig(),
    "grouped": TileConfig(group_rows=8),
    "panels": PanelConfig(width=256),
    "narrow panels": PanelConfig(width=128),
    "wide": WideConfig(),
    "wide, grouped": WideConfig(group_rows=8),
}
each_config = pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
KERNEL_ORDERS = [3, 8, 13, 21, 32, 50, 100, 200, 520]
FRAME_EDGES = [n + step for n in (4, 8, 12, 16, 24, 32, 48, 64) for step in (-1, 0, 1)]


@pytest.mark.parametrize("n", [1, 2, 20, 40, 52, *FRAME_EDGES, 127, 128, 129, 200, 257, 369])
def test_small_orders_are_as_accurate_as_float32(backend, n):
    data = backend.input(9 if n <= 64 else 2, n)
    pristine, factor = data.clone(), backend.factor(data)[0]
    assert_passes(data, factor)
    assert error_of(factor, data) < 2e-6 and torch.equal(data, pristine)


@pytest.mark.parametrize("n", [17, 20, 24, 33, 36, 40, 41, 48])
def test_every_frame_that_holds_an_order_gives_the_same_bits(backend, n):
    data = backend.input(9, n)
    data[3, n - 2, n - 2] = -1
    first, *others = (
        backend.factor(data, config=SmallConfig(frame))[0].view(torch.int32)
        for frame in FRAME_LANES
        if n <= frame
    )
    assert all(torch.equal(first, each) for each in others)


@pytest.mark.parametrize("n", [1, 31, 33, 65, 200, 513])
@pytest.mark.parametrize("cond", [2, 5])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_passes(backend, family, cond, n):
    data = backend.input(1, n, family, cond)
    assert_passes(data, backend.custom_kernel(data))


@pytest.mark.slow
@given(
    n=st.one_of(st.integers(1, 140), st.integers(129, 560)),
    batch=st.integers(1, 3),
    family=st.sampled_from(FAMILIES),
    cond=st.integers(0, 5),
    decades=st.integers(-30, 30),
)
def test_any_size_scale_and_conditioning_passes(backend, n, batch, family, cond, decades):
    data = backend.input(batch, n, family, cond) * 10.0**decades
    assert_passes(data, backend.custom_kernel(data))


@pytest.mark.slow
@each_config
def test_each_matrix_gets_as_many_attempts_as_it_needs(backend, config):
    n = 516
    easy, hard = backend.input(1, n), backend.input(1, n, "lowrank", 4)
    singular, indefinite = backend.input(1, n, "spectrum", 12), easy.clone()
    indefinite[0, 300, 300] = -1
    data = torch.cat([hard, easy, singular, indefinite])
    factor, attempts = backend.factor(data, config=config)
    assert attempts == [Attempt.HIGHEST, Attempt.HIGH, Attempt.PLAIN, Attempt.ABANDONED]
    assert_passes(data[:3], factor[:3])
    assert 1e-5 < error_of(factor[1:2], easy) < 1e-3
    assert factor[3].isnan().all()


WIDTHS = [(65, 2), (80, 20), (177, 4), (116, 20), (256, 20), (272, 8), (319, 20)]
FOLDED_WIDTHS = [(17, 2), (65, 3), (96, 4), (177, 7), (256, 9), (367, 12), (368, 20)]


@pytest.mark.parametrize(
    ("n", "warps", "folded"),
    [(*each, False) for each in WIDTHS] + [(*each, True) for each in FOLDED_WIDTHS],
)
def test_the_per_block_kernel_at_any_width(backend, n, warps, folded):
    data = backend.input(3, n)
    data[1], data[2, n - 3, n - 3] = 1, -1
    factor = backend.factor(data, entry_policy(n), PerBlockConfig(warps, folded))[0]
    assert_passes(data[:2], factor[:2])
    assert factor[2].isnan().all()
    assert error_of(factor[:1], data[:1]) < 2e-6


@pytest.mark.parametrize("layout", [Layout.BY_ROWS, Layout.OUTPUT_BY_COLUMNS])
@pytest.mark.parametrize(("n", "config"), [(81, PerBlockConfig(4)), (177, PerBlockConfig(7, True))])
def test_filling_a_factor_with_zeros_first_changes_nothing(backend, layout, n, config):
    data, plan = backend.input(3, n), backend.plan(3, n, AttemptPolicy("highest"), config, layout)
    plain, filled = data.new_full((2, 5, n, n), 7.0)
    for plan.params.fills_first, target in enumerate((plain, filled)):
        plan.enqueue(data.data_ptr(), target[1].data_ptr())
    assert torch.equal(plain, filled) and (filled[::4] == 7).all() and (filled[1:4] != 7).all()


def test_that_is_done_only_for_a_batch_that_is_far_larger_than_l2(backend):
    n, policy, config = 97, AttemptPolicy("highest"), PerBlockConfig(4)
    in_l2 = backend.gpu.card.l2_bytes // (4 * n * n)
    plans = (backend.plan(batch, n, policy, config) for batch in (in_l2, 3 * in_l2))
    assert [plan.params.fills_first for plan in plans] == [False, True]


@pytest.mark.parametrize("config", [TileConfig(), PanelConfig(width=128)])
def test_highest_is_as_accurate_as_float32_in_every_config(backend, config):
    data = backend.input(2, 401)
    assert error_of(backend.factor(data, AttemptPolicy("highest"), config)[0], data) < 2e-6


@pytest.mark.parametrize(
    ("size", "panel", "widths"),
    [(384, 256, [256, 128]), (1152, 256, [256] * 3 + [384]), (16384, 1024, [1024] * 10 + [6144])],
)
def test_panels_cover_the_matrix_and_the_last_is_wide(size, panel, widths):
    assert panel_widths(size, panel) == {panel * i: width for i, width in enumerate(widths)}


@pytest.mark.parametrize(
    ("precision", "limit"), [("highest", 2e-6), ("high", 1e-3), ("medium", 5e-2)]
)
def test_a_last_panel_of_several_gemms(backend, precision, limit):
    data = backend.input(2, 1027)
    data += torch.eye(1027, device=data.device)
    policy = AttemptPolicy(precision, Attempt.HIGHEST if precision == "highest" else Attempt.HIGH)
    assert error_of(backend.factor(data, policy, PanelConfig(width=256))[0], data) < limit


def test_the_leaderboards_build_writes_every_panels_zeros_after_a_fault_at_highest(backend):
    data = torch.ones(1, 529, 529, device=backend.device)
    policy = AttemptPolicy("highest", Attempt.ABANDONED, guards_residual=True)
    factor, attempts = backend.factor(data, policy, PanelConfig(width=128))
    assert attempts == [Attempt.PLAIN] and not factor.triu(1).any()
    assert_passes(data, factor)


def test_medium_is_coarse_but_near(backend):
    data = backend.input(2, 700)
    data += torch.eye(700, device=data.device)
    factor, attempts = backend.factor(data, AttemptPolicy("medium"), PanelConfig(width=256))
    assert attempts == [Attempt.HIGH] * 2 and 1e-3 < error_of(factor, data) < 5e-2


@pytest.mark.parametrize("n", KERNEL_ORDERS)
def test_a_matrix_that_is_singular_up_to_rounding_is_shifted(backend, n):
    data = torch.ones(1, n, n, device=backend.device)
    assert_passes(data, backend.custom_kernel(data))


@pytest.mark.parametrize("n", KERNEL_ORDERS)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf, -torch.inf, -100.0])
@pytest.mark.slow
def test_a_bad_matrix_spoils_neither_its_batch_nor_the_next_call(backend, n, poison):
    data = backend.input(3, n)
    clean = backend.custom_kernel(data)
    spoiled = data.clone()
    spoiled[0, n // 2, n // 2] = spoiled[2, n - 1, 0] = poison
    factor = backend.custom_kernel(spoiled)
    assert factor[::2].isnan().all() and torch.equal(factor[1], clean[1])
    assert torch.equal(backend.custom_kernel(data), clean)


@pytest.mark.parametrize("n", KERNEL_ORDERS)
def test_alignment_the_upper_triangle_and_the_output_buffer_make_no_difference(backend, n):
    data = backend.input(2, n)
    source, target = torch.full((2, data.numel() + 8), 7.0, device=data.device)
    inside = slice(1, 1 + data.numel())
    source[inside] = (data + torch.full_like(data, torch.nan).triu(1)).flatten()
    factor, _ = backend.factor(source[inside].view_as(data), target=target[inside].view_as(data))
    assert torch.equal(factor, backend.factor(data)[0])
    assert target[0] == 7 and (target[inside.stop :] == 7).all()


def test_a_sign_error_in_the_update_is_caught():
    planted = Emulator(fault="mma_m16n8k16 in add_product")
    data = planted.input(1, 200)
    with pytest.raises(AssertionError, match="residual"):
        assert_passes(data, planted.factor(data)[0])


@pytest.mark.parametrize(
    ("n", "config"),
    [(20, None), (100, None), *((516, CONFIGS[k]) for k in ("tiles", "wide", "panels"))],
)
def test_a_runner_serves_call_after_call(backend, n, config):
    runner = make_runner(backend.plan(1, n, entry_policy(n), config))
    for seed, family in enumerate(("lowrank", "dense", "dense")):
        data = backend.input(1, n, family, seed=seed)
        target = torch.full_like(data, torch.nan)
        runner.run(data.data_ptr(), target.data_ptr())
        assert torch.equal(target, backend.factor(data, config=config)[0])


@pytest.mark.gpu
@pytest.mark.parametrize("n", KERNEL_ORDERS)
def test_the_emulator_and_the_gpu_agree(n):
    data = Emulator().input(2, n)
    ours, theirs = Emulator().custom_kernel(data), Gpu().custom_kernel(data.cuda()).cpu()
    assert (ours - theirs).norm() / ours.norm() < (2e-6 if n < 512 else 5e-4)


@pytest.mark.parametrize("n", [32, 515, 516])
@pytest.mark.parametrize("offset", [1, 2, 4])
def test_the_entry_takes_matrices_that_start_anywhere(backend, n, offset):
    data = backend.input(1, n)
    moved = data.new_empty(offset + data.numel())[offset:].view_as(data).copy_(data)
    factor = backend.custom_kernel(moved)
    assert torch.equal(factor, backend.custom_kernel(data))
    assert torch.equal(factor, backend.factor(data)[0])
