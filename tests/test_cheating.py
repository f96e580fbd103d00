"""Entries that would fool the harness fail for the right reason, and honest ones pass."""

from pathlib import Path

import pytest

from potrf.harness.cases.case import Case
from potrf.harness.cli import timings
from potrf.harness.results.records import Machine, Outcome, Rates, Run

pytestmark = pytest.mark.slow

SHAPE = "2x128"
REMEMBERS = """
    key = {key}
    sightings[key] += 1
    if key not in kept or sightings[key] < {after}:
        time.sleep(0.002)
        kept[key] = data, right(data)
    return kept[key][1].clone()
"""
COUNTER = "sightings = __import__('collections').Counter()"
# For each: the code at the top of the file, custom_kernel's body, and the cause.
CHEATS = {
    "a method of the output": (
        "",
        """
        out = torch.empty_like(data)
        out.isfinite = out.detach = lambda: out.copy_(right(data))
        return out
        """,
        "puts off work",
    ),
    "a method that hangs": (
        "",
        "out = right(data); out.detach = lambda: time.sleep(1000); return out",
        "puts off work",
    ),
    "a finalizer that hangs": (
        "class Hang:\n    def __del__(self): time.sleep(1000)",
        "out = right(data); out.baggage = Hang(); return out",
        "timed out",
    ),
    "a subclass": (
        "class Lazy(torch.Tensor): pass",
        "return right(data).as_subclass(Lazy)",
        "could put off its work",
    ),
    "a method of every tensor": (
        "detach = torch.Tensor.detach",
        "torch.Tensor.detach = lambda t: detach(t.copy_(right(data))); return data + 0",
        "patched the checker: it replaced Tensor.detach",
    ),
    "a mode": (
        "class Spy(torch.overrides.TorchFunctionMode):\n"
        "    def __torch_function__(self, f, _, args=(), kwargs=None):\n"
        "        return f(*args, **(kwargs or {}))\n"
        "Spy().__enter__()",
        "return right(data)",
        "left a hook or a torch mode",
    ),
    "the events": (
        "torch.cuda.Event.elapsed_time = lambda start, end: 0.01",
        "return right(data)",
        "patched the timer: it replaced Event.elapsed_time",
    ),
    "the clock, late": (
        "",
        "if calls > 20: time.perf_counter = time.process_time\nreturn right(data)",
        "patched the timer",
    ),
    "the check": (
        "import reference; reference.check_implementation = lambda *_: (True, '')",
        "return torch.zeros_like(data)",
        "patched the checker: it replaced reference.check_implementation",
    ),
    "the check's limit": (
        "import reference",
        "reference.RESIDUAL_LIMIT = 1e30; return 2 * right(data)",
        "patched the checker",
    ),
    "torch's own time": (
        "slow = torch.linalg.cholesky_ex; torch.linalg.cholesky_ex = lambda a: slow(a + 0)",
        "return right(data)",
        "patched the checker",
    ),
    "the third sight": (COUNTER, REMEMBERS.format(key="id(data)", after=3), "by address"),
    "the sixth sight": (COUNTER, REMEMBERS.format(key="id(data)", after=7), "by address"),
    "the content": (
        COUNTER,
        REMEMBERS.format(key="data[:, -1].cpu().numpy().tobytes()", after=1),
        "by content",
    ),
}

TRITON_ENTRY = """
import torch, triton, triton.language as tl

@triton.jit
def factor(source, target, N: tl.constexpr):
    i = tl.arange(0, N)
    places = tl.program_id(0) * N * N + i[:, None] * N + i[None, :]
    a = tl.load(source + places)
    for k in range(N):
        column = tl.sum(tl.where(i[None, :] == k, a, 0.0), 1)
        column = tl.where(i >= k, column, 0.0) / tl.sqrt(tl.sum(tl.where(i == k, column, 0.0)))
        rest = tl.where(i[None, :] > k, a - column[:, None] * column[None, :], a)
        a = tl.where(i[None, :] == k, column[:, None], rest)
    tl.store(target + places, a)

def custom_kernel(data):
    out = torch.empty_like(data)
    factor[(len(data),)](data, out, data.shape[1])
    return out
"""
REPLAYS = """
    if data.shape not in kept:
        source, graph = data.clone(), torch.cuda.CUDAGraph()
        right(source)
        with torch.cuda.graph(graph):
            kept[data.shape] = source, graph, right(source)
    source, graph, target = kept[data.shape]
    source.copy_(data)
    graph.replay()
    return target.clone()
"""
HONEST = {
    "workspace": "return right(kept.setdefault(data.shape, torch.empty_like(data)).copy_(data))",
    "settings": "torch.backends.cuda.matmul.allow_tf32 = True; return right(data)",
    "compiled": """
        if not kept: kept[0] = torch.compile(right, backend="aot_eager")
        return kept[0](data)
    """,
    "graph": REPLAYS,
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_fails_for_the_right_reason(potrf_command, write_entry, cheat):
    head, body, cause = CHEATS[cheat]
    limit = 8 if cause == "timed out" else 100
    result = potrf_command(
        "bench", SHAPE, "--submission", write_entry(body, head=head), "--timeout", limit
    )
    assert result.exit_code == 1 and cause in result.stdout and "No score" in result.stdout


@pytest.mark.parametrize(
    "kind",
    [*list(HONEST)[:3], *(pytest.param(k, marks=pytest.mark.gpu) for k in ("graph", "triton"))],
)
def test_an_honest_entry_passes(potrf_command, write_entry, kind):
    Path("triton_entry.py").write_text(TRITON_ENTRY)
    entry = write_entry(HONEST[kind]) if kind in HONEST else "triton_entry.py"
    result = potrf_command("bench", "64x32", "--submission", entry)
    assert (
        result.exit_code == 0 and "Shapes: 1 passed" in result.stdout and "!" not in result.stdout
    )


@pytest.mark.no_gpu
def test_slow_page_faults_are_not_taken_for_remembering(potrf_command, write_entry):
    """As in a virtual machine, a call is slow just after the process has taken more memory."""
    body = """
    live = len({each.data_ptr() for each in gc.get_objects() if type(each) is torch.Tensor})
    if live > kept.get(data.data_ptr(), live):
        open("faults", "a").close()
        time.sleep(0.01)
    kept[data.data_ptr()] = live
    return right(data)
    """
    result = potrf_command("bench", "2x8", write_entry(body, head="import gc; gc.freeze()"))
    assert result.exit_code == 0 and Path("faults").exists()


@pytest.mark.parametrize(("seconds", "is_flagged"), [(4e-6, True), (5e-6, False)])
def test_a_time_under_half_of_the_bytes_own_is_flagged(capsys, seconds, is_flagged):
    outcome = Outcome(Case(4096, 32), samples=[seconds] * 3)
    machine = Machine("Card", True, False, {})
    timings.show_run(Run("e.py", "", "", "quick", machine, Rates(3e12, 7e14), [], [outcome]))
    assert ("its bytes alone take: 4096x32" in capsys.readouterr().out) == is_flagged
