"""Configs, the rules that choose among them, and tuning."""

import itertools
from pathlib import Path

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from potrf.factor import overrides, triton_gemm, tuning
from potrf.factor.attempts import AttemptPolicy
from potrf.factor.config import Override
from potrf.factor.panels import CUBLAS_GEMM
from potrf.factor.per_block import PerBlockConfig
from potrf.factor.plan import TiledPlan, make_plan
from potrf.factor.rules import choose_config, has_wgmma, planned_order
from potrf.factor.small import SmallConfig
from potrf.factor.tiled import PanelConfig, ResidentConfig, TileConfig, WideConfig
from potrf.factor.triton_kernel import panel_update_kernel, triton_settings
from potrf.harness.runs import tune
from potrf.leaderboard.entry import entry_kernels, entry_layout, entry_policy
from potrf.ops import factor_plans
from potrf.runtime.device import Card, Launch
from potrf.runtime.emulated import EmulatedGpu
from tests.backends import Emulator, error_of
from tools.tune import table_text

CARDS = {
    "A100": Card((8, 0), 108, 40 << 20, 164 << 10),
    "RTX 3090": Card((8, 6), 82, 6 << 20, 100 << 10),
    "RTX 4090": Card((8, 9), 128, 72 << 20, 100 << 10),
    "H100": Card((9, 0), 132, 50 << 20, 228 << 10),
    "H200": Card((9, 0), 132, 60 << 20, 228 << 10),
    "B200": Card((10, 0), 148, 126 << 20, 228 << 10),
}
H100 = CARDS["H100"]
BATCHES = (1, 2, 7, 60, 200, 640, 5000)
ORDERS = (*range(1, 600, 7), *range(600, 40000, 911))
each_card = pytest.mark.parametrize("card", CARDS.values(), ids=CARDS)


@each_card
@pytest.mark.parametrize("precision", ["highest", "high"])
def test_every_config_fits_and_only_large_orders_take_panels_or_wide_tasks(card, precision):
    for batch, n in itertools.product(BATCHES, ORDERS):
        config = choose_config(card, batch, n, precision)
        assert config.fits(card, n)
        assert n > 2048 if isinstance(config, PanelConfig | WideConfig) else n < 24000


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_an_h200_gets_what_an_h100_gets_and_a_b200_what_its_portable_path_gets(
    precision, monkeypatch
):
    def configs(card):
        return [
            choose_config(card, *shape, precision) for shape in itertools.product(BATCHES, ORDERS)
        ]

    assert configs(CARDS["H200"]) == configs(H100)
    monkeypatch.setenv("POTRF_PORTABLE", "1")
    assert configs(Card((10, 0), 132, 126 << 20, 228 << 10)) == configs(H100)


@each_card
def test_the_script_builds_every_kernel_that_a_call_may_need(card):
    device, built = EmulatedGpu(card=card), set(entry_kernels(has_wgmma(card)))
    for batch, n in itertools.product(BATCHES, ORDERS):
        policy = entry_policy(n)
        config = choose_config(card, batch, n, policy.precision)
        plan = make_plan(device, batch, n, policy, config, CUBLAS_GEMM, entry_layout(config, n))
        steps = plan.steps() if isinstance(config, TileConfig) else [plan.launch]
        assert {step.kernel for step in steps if isinstance(step, Launch)} <= built


@pytest.mark.parametrize(
    ("kind", "field"),
    [
        (SmallConfig, {"frame": 20}),
        (PerBlockConfig, {"warps": 1}),
        (PerBlockConfig, {"warps": 21}),
        (TileConfig, {"group_rows": 0}),
        (PanelConfig, {"width": 100}),
    ],
)
def test_an_illegal_config_cannot_be_made(kind, field):
    with pytest.raises(ValueError, match=next(iter(field))):
        kind(**field)


@pytest.mark.parametrize(
    ("n", "config"),
    [
        (33, SmallConfig(32)),
        (321, PerBlockConfig()),
        (369, PerBlockConfig(folded=True)),
        (96, PerBlockConfig(3, folded=True)),
        (513, ResidentConfig()),
    ],
)
def test_a_config_is_refused_for_an_order_that_it_cannot_hold(n, config):
    with pytest.raises(ValueError, match="does not fit"):
        Emulator().plan(1, n, AttemptPolicy("high"), config)


@pytest.mark.parametrize(("batch", "group"), [(1, 1), (64, 64), (67, 67), (130, 65), (1000, 63)])
def test_no_group_of_matrices_is_much_smaller_than_the_rest(batch, group):
    plan = Emulator().plan(batch, 512, AttemptPolicy("high"), TileConfig(group_rows=256))
    assert plan.steps()[0].params.schedule.matrices.group == group


def test_the_overrides_are_as_the_tuner_writes_them():
    assert table_text(overrides.OVERRIDES) == Path(overrides.__file__).read_text()


@pytest.mark.parametrize(
    ("times", "wins"),
    [([0.9], True), ([0.98], False), ([0.7, 0.7, 1.05], False), ([0.9] * 5 + [0.99] * 5, False)],
    ids=["always", "by little", "not at one shape", "not in one run"],
)
def test_a_config_overrides_the_rule_only_if_it_always_wins(times, wins):
    region, star, turns = (
        tune.Region(True, (96, 128), (1, 2)),
        PerBlockConfig(6),
        itertools.cycle(times),
    )
    found = tune.best_override(H100, region, lambda _, __, c: next(turns) if c == star else 1.0)
    assert found == (Override(True, (96, 128), (1, 2), star) if wins else None)


@each_card
def test_a_regions_shapes_lie_in_it(card):
    for region in tune.regions(card, 80 << 30):
        override = Override(region.highest, region.orders, region.loads, TileConfig())
        assert all(override.covers(card, *shape, region.highest) for shape in region.shapes(card))


def test_overrides_whose_loads_meet_are_joined():
    def per_block(*loads, warps=4):
        return Override(True, (64, 96), loads, PerBlockConfig(warps))

    found = [per_block(1, 2), per_block(2, 4), per_block(4, 16, warps=5), per_block(0, 0.5)]
    assert tune.merged(found) == [per_block(0, 0.5), per_block(1, 4), per_block(4, 16, warps=5)]


@pytest.fixture
def saved_tuning(tmp_path, monkeypatch):
    monkeypatch.setenv("POTRF_BUILD_DIR", str(tmp_path))
    found = [
        Override(True, (96, 128), (0, 2), PerBlockConfig(7)),
        Override(False, (512, 1024), (0.5, 1), WideConfig(group_rows=64)),
    ]
    tuning.saved_overrides.cache_clear()
    yield found, tuning.save_overrides(H100, found)
    tuning.saved_overrides.cache_clear()


def test_the_library_finds_what_was_tuned_for_its_card(saved_tuning, monkeypatch):
    assert tuning.saved_overrides(H100) == saved_tuning[0]
    assert tuning.saved_overrides(CARDS["H200"]) is None
    assert (
        factor_plans.factor_plan(EmulatedGpu(card=H100), 5, 128, "highest", 0).launch.threads
        == 7 * 32
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"kernels": "', '"kernels": "0', "stale"),
        ('"version": 1', '"version": 2', "stale"),
        ("]", "", "damaged"),
        ('"warps": 7', '"warps": 70', "damaged"),
        ('"group_rows": 64', '"group_rows": 6.4', "damaged"),
    ],
)
def test_a_stale_or_damaged_tuning_is_ignored_with_a_warning(saved_tuning, old, new, cause):
    path = saved_tuning[1]
    path.write_text(path.read_text().replace(old, new))
    with pytest.warns(UserWarning, match=f"{cause}.*potrf tune"):
        assert tuning.saved_overrides(H100) is None


@pytest.mark.no_gpu
def test_tuning_needs_a_gpu(potrf_command):
    result = potrf_command("tune")
    assert result.exit_code == 2 and "no GPU was found" in result.output


def test_where_triton_cannot_run_our_own_kernels_serve(backend, monkeypatch, capfd):
    monkeypatch.setattr(triton_gemm, "triton_failure", lambda: "no C compiler")
    triton_gemm.triton_can_run.cache_clear()
    data, policy, config = backend.input(1, 400), AttemptPolicy("highest"), PanelConfig(width=128)
    factor = torch.empty_like(data)
    plan = make_plan(backend.gpu, 1, 400, policy, config, triton_gemm.TRITON_GEMM)
    plan.enqueue(data.data_ptr(), factor.data_ptr())
    assert len(plan.steps()) == 1 and error_of(factor, data) < 2e-6
    assert capfd.readouterr().err.count("Triton cannot run here (no C compiler)") == 1
    triton_gemm.triton_can_run.cache_clear()


@pytest.mark.parametrize(("capability", "shared_kib"), [(86, 100), (90, 228), (100, 228)])
def test_the_triton_kernel_compiles_and_fits(capability, shared_kib):
    constants, options = triton_settings(capability // 10, shared_kib << 10)
    names = panel_update_kernel.arg_names
    types = {name: "constexpr" if name in constants else "i32" for name in names}
    aligned = {
        (i,): [["tt.divisibility", 16]] for i, name in enumerate(names) if name not in constants
    }
    signature = types | {"operand": "*fp16", "update": "*fp32"}
    source = triton.compiler.ASTSource(panel_update_kernel, signature, constants, aligned)
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    assert kernel.asm["cubin"] and kernel.metadata.shared < shared_kib << 10
    assert (kernel.metadata.tmem_size or 0) <= 512


@pytest.mark.parametrize("precision", ["highest", "high"])
@pytest.mark.parametrize("batch", [1, 70, 140, 5000])
def test_an_order_is_planned_as_its_planned_order_is(precision, batch):
    def outline(n):
        config, policy = choose_config(H100, batch, n, precision), AttemptPolicy(precision)
        plan = make_plan(EmulatedGpu(card=H100), batch, n, policy, config, None)
        launch = plan.whole_steps[0] if isinstance(plan, TiledPlan) else plan.launch
        (launch.params.matrices if isinstance(plan, TiledPlan) else launch.params).n = 0
        params = bytes(launch.params)
        return config, launch.kernel, launch.blocks, launch.threads, launch.shared_bytes, params

    orders = range(1, 1100)
    assert all(outline(n) == outline(planned_order(n)) for n in orders)
    assert len({*map(planned_order, orders)}) < 70
