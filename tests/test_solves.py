"""The solves and the inverse against torch's: results, accuracy, strides and errors."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import potrf
from potrf.ops.plan_cache import plan_for
from tests.operations import each_operation, random, upper_junk
from tools.operations import OPERATIONS, TORCH

ORDERS = [1, 2, 5, 16, 17, 32, 33, 64, 65, 128, 129, 261]
BOOLEANS = (False, True)
SOLVES = ("solve_triangular", "cholesky_solve", "spd_solve")


def assert_as_accurate_as_torch(operation, a, b):
    """An error under float32's rounding is luck, which torch may have and we not."""
    operands = operation.operands(a, b)
    assert operation.error(potrf, *operands) <= 4 * max(operation.error(TORCH, *operands), 2**-24)


@each_operation
@pytest.mark.parametrize("n", ORDERS)
def test_the_error_is_at_most_four_times_torchs(spd, operation, n):
    a = spd(2, n)
    for columns in (1, 7, n + 3) if operation.name in SOLVES else (n,):
        assert_as_accurate_as_torch(operation, a, random(a, 2, n, columns))


@each_operation
@pytest.mark.parametrize("n", [30, 150])
@pytest.mark.parametrize(("family", "cond"), [("rbf", 3), ("matern", 4), ("laplacian", 0)])
def test_so_it_is_on_hard_matrices(spd, backend, operation, family, cond, n):
    a = backend.input(2, n, family, cond)
    for columns in (2, n) if operation.name in SOLVES else (n,):
        assert_as_accurate_as_torch(operation, a, random(a, 2, n, columns))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("n", [30, 60, 150, 200])
def test_the_residual_of_a_beams_inverse_is_a_rounding_error_of_its_terms(library, dtype, n):
    """An inverse made from the W with L W = I has up to hundreds of times as much."""
    eye = torch.eye(n, dtype=torch.float64, device=library.device)
    curvature = eye.diff(n=2, prepend=0 * eye[:, :1], append=0 * eye[:, :1])
    factor = torch.linalg.cholesky(curvature @ curvature).to(dtype)
    a = factor.double() @ factor.double().mT
    inverse = potrf.cholesky_inverse(factor).double()
    terms = (a.abs() @ inverse.abs()).norm()
    assert (a @ inverse - eye).norm() <= torch.finfo(dtype).eps * terms


@pytest.mark.parametrize("n", [40, 150])
def test_small_integers_are_solved_exactly(spd, n):
    like = spd(1)
    a, x = (2 * random(like, n, n)).round().tril(-1) + 3 * torch.eye(n).to(like), random(like, n, n)
    x = (5 * x).round()
    assert torch.equal(potrf.solve_triangular(a, a @ x, upper=False), x)


@given(
    n=st.one_of(st.integers(1, 70), st.integers(120, 270)),
    columns=st.one_of(st.integers(1, 9), st.integers(10, 140)),
    options=st.fixed_dictionaries(dict.fromkeys(["upper", "left", "unitriangular"], st.booleans())),
    by_columns=st.tuples(st.booleans(), st.booleans()),
)
def test_any_triangle_is_solved_from_either_side(library, n, columns, options, by_columns):
    like = torch.empty(0, device=library.device)
    a = random(like, n, n) / n + torch.diag((-1.5) ** (torch.arange(n) % 3)).to(like)
    b = random(like, n, columns) if options["left"] else random(like, columns, n)
    expected = torch.linalg.solve_triangular(a, b, **options)
    junk = upper_junk(a, 0 if options["unitriangular"] else 1)
    a, b = (
        each.mT.contiguous().mT if flip else each
        for each, flip in zip(
            (a + (junk.mT if options["upper"] else junk), b), by_columns, strict=True
        )
    )
    assert_close(potrf.solve_triangular(a, b, **options), expected)


@pytest.mark.parametrize("n", [5, 40, 140])
@pytest.mark.parametrize("columns", [3, 50])
@pytest.mark.parametrize("name", SOLVES)
def test_each_right_hand_side_may_have_any_scale(spd, name, n, columns):
    operation, a = OPERATIONS[name], spd(n)
    first, b = operation.operands(a, random(a, n, columns))
    scales = 2.0 ** torch.linspace(-80, 110, columns).round().to(a)
    assert torch.equal(operation(potrf, first, b * scales), operation(potrf, first, b) * scales)


@pytest.mark.parametrize(("n", "columns"), [(40, 2), (40, 40), (200, 2), (200, 40)])
def test_so_may_each_row_and_column_of_the_triangle(spd, n, columns):
    lower = torch.linalg.cholesky(spd(n))
    b = random(lower, n, columns)
    rows, across = (2.0 ** (10 * random(lower, n, 1, seed=seed)).round() for seed in (1, 2))
    scaled = potrf.solve_triangular(rows * lower * across.mT, rows * b, upper=False)
    assert torch.equal(across * scaled, potrf.solve_triangular(lower, b, upper=False))


@pytest.mark.parametrize("columns", [1, 40])
def test_a_solution_may_grow_through_most_of_float32s_range(spd, columns):
    a = spd(200)
    bidiagonal = torch.eye(200).to(a) - torch.diag(a.new_full((199,), 1.5), -1)
    b = torch.eye(200, 1).to(a).expand(200, columns)
    powers = 1.5 ** torch.arange(200, dtype=torch.float64, device=a.device)[:, None]
    x = potrf.solve_triangular(bidiagonal, b, upper=False)
    assert_close(x.double(), powers.expand(200, columns), rtol=1e-5, atol=0)


@pytest.mark.parametrize(("n", "columns"), [(5, 3), (20, 20), (150, 3), (150, 40)])
@pytest.mark.parametrize("name", SOLVES)
def test_a_nan_spoils_only_its_own_matrix_or_column(spd, name, n, columns):
    operation, a = OPERATIONS[name], spd(3, n)
    first, b = operation.operands(a, random(a, 3, n, columns))
    clean = operation(potrf, first, b)
    first[0, 1, 0], b[1, 0, 1] = torch.nan, torch.inf
    x = operation(potrf, first, b)
    assert not x[0, -1].isfinite().any() and not x[1, :, 1].isfinite().any()
    x[0], x[1, :, 1] = clean[0], clean[1, :, 1]
    assert torch.equal(x, clean)


@pytest.mark.parametrize(("n", "columns"), [(7, 1), (7, 9), (140, 1), (140, 40)])
@pytest.mark.parametrize("upper", BOOLEANS)
def test_a_zero_on_the_diagonal_spoils_only_what_depends_on_it(spd, n, columns, upper):
    a = spd(n)
    b = random(a, n, columns)
    a[4, 4] = 0
    ours, theirs = (by.solve_triangular(a, b, upper=upper) for by in (potrf, torch.linalg))
    sound = slice(5, None) if upper else slice(4)
    assert_close(ours[sound], theirs[sound])
    assert not ours[4].isfinite().any()


@pytest.mark.parametrize("n", [6, 40, 140])
@pytest.mark.parametrize(("upper", "by_columns"), list(itertools.product(BOOLEANS, repeat=2)))
def test_a_factor_is_read_in_one_triangle_of_either_layout(spd, n, upper, by_columns):
    lower = torch.linalg.cholesky(spd(2, n))
    b, factor = random(lower, 2, n, 2), lower + upper_junk(lower)
    factor = factor.mT if upper else factor
    factor = factor.mT.contiguous().mT if by_columns else factor.contiguous()
    assert torch.equal(potrf.cholesky_solve(b, factor, upper), potrf.cholesky_solve(b, lower))
    inverse = potrf.cholesky_inverse(factor, upper)
    assert torch.equal(inverse, potrf.cholesky_inverse(lower)) and torch.equal(inverse, inverse.mT)


@each_operation
@pytest.mark.parametrize("n", [8, 36, 132])
def test_any_strides_give_the_same_bits(spd, operation, n):
    def spread(x):
        return x.new_full((2, 2 * n, 3 * n), torch.nan)[:, ::2, ::3].copy_(x)

    def unaligned(x):
        return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)

    def batch_innermost(x):
        return x.permute(1, 2, 0).contiguous().permute(2, 0, 1)

    a = spd(2, n)
    operands = operation.operands(a, random(a, 2, n, n))
    expected = operation(potrf, *operands)
    for view in (spread, unaligned, batch_innermost, lambda x: torch._neg_view(-x)):
        assert torch.equal(operation(potrf, *map(view, operands)), expected)


@pytest.mark.parametrize("name", SOLVES)
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5,), (3, 5, 2)),
        ((3, 5), (5, 2)),
        ((2, 1, 5), (3, 5, 1)),
        ((2, 1, 2, 70), (3, 1, 70, 2)),
        ((1, 130), (2, 130, 1)),
        ((0, 5), (5, 2)),
        ((5,), (0, 5, 2)),
        ((2, 5), (2, 5, 0)),
        ((2, 0), (2, 0, 3)),
        ((140,), (140, 0)),
    ],
)
def test_batches_broadcast_and_may_be_empty(spd, name, a_shape, b_shape):
    operation, a = OPERATIONS[name], spd(*a_shape)
    operands = operation.operands(a, random(a, *b_shape))
    ours, theirs = operation(potrf, *operands), operation(TORCH, *operands)
    assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    assert ours.mT.is_contiguous()


@pytest.mark.parametrize("shape", [(0,), (0, 4), (3, 0), (2, 3, 4)])
def test_the_inverse_has_torchs_shape_and_strides(spd, shape):
    lower = torch.linalg.cholesky(spd(*shape))
    ours, theirs = potrf.cholesky_inverse(lower), torch.cholesky_inverse(lower)
    assert_close(ours, theirs, check_stride=bool(ours.numel()))


@each_operation
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_types_are_computed_in_float32(spd, operation, dtype):
    a = spd(2, 20)
    operands = [each.to(dtype) for each in operation.operands(a, random(a, 2, 20, 20))]
    wide = operation(potrf, *(each.float() for each in operands))
    if operation.name != "backward":  # whose factor is rounded on the way
        assert torch.equal(operation(potrf, *operands), wide.to(dtype))
    assert operation(potrf, *operands).dtype == dtype


@each_operation
@pytest.mark.parametrize("to", [torch.float64, torch.complex64, "cpu"])
def test_other_types_and_devices_go_to_torch(operation, to):
    a = torch.eye(9) + 0.3
    operands = [each.to(to) for each in operation.operands(a, random(a, 9, 9))]
    assert torch.equal(operation(potrf, *operands), operation(TORCH, *operands))


@each_operation
def test_autocast_changes_nothing(spd, operation):
    a = spd(2, 20)
    operands = operation.operands(a, random(a, 2, 20, 20))
    with torch.autocast(a.device.type):
        inside = operation(potrf, *operands)
    assert torch.equal(inside, operation(potrf, *operands))


@pytest.mark.parametrize(
    ("name", "shapes", "phrase"),
    [
        ("solve_triangular", [(3,), (3, 1)], "must have at least 2 dimensions"),
        ("solve_triangular", [(3, 3), (3,)], "must have at least 2 dimensions"),
        ("solve_triangular", [(2, 3), (3, 1)], "must be batches of square matrices"),
        ("solve_triangular", [(3, 3), (2, 1)], "Incompatible shapes of A and B"),
        ("solve_triangular", [(2, 3, 3), (4, 3, 1)], "must match the size of tensor"),
        ("cholesky_solve", [(3, 3), (3,)], "b should have at least 2 dimensions"),
        ("cholesky_solve", [(3,), (3, 1)], "u should have at least 2 dimensions"),
        ("cholesky_solve", [(2, 3), (3, 1)], "must be batches of square matrices"),
        ("cholesky_solve", [(3, 3), (2, 1)], "Incompatible matrix sizes"),
        ("cholesky_solve", [(2, 3, 3), (4, 3, 1)], "must match the size of tensor"),
        ("cholesky_inverse", [(3,), ()], "must have at least 2 dimensions"),
        ("cholesky_inverse", [(2, 3), ()], "must be batches of square matrices"),
    ],
)
def test_a_wrong_shape_is_refused_in_torchs_words(library, name, shapes, phrase):
    operands = [torch.ones(shape, device=library.device) for shape in shapes]
    for by in (potrf, TORCH):
        with pytest.raises(RuntimeError, match=phrase):
            OPERATIONS[name](by, *operands)


@pytest.mark.parametrize("name", ["cholesky_solve", "spd_solve"])
def test_operands_that_differ_are_refused(spd, name):
    a = spd(3)
    for b, cause in (
        (a.double(), "same dtype"),
        (a.to("meta"), "same device"),
        (a.to_sparse(), "dense"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            OPERATIONS[name](potrf, a, b)
    with pytest.raises(TypeError, match="must be a tensor, not list"):
        OPERATIONS[name](potrf, a, [[1.0]])


def test_a_shape_that_the_kernels_cannot_index_is_refused(spd):
    a = spd(1)
    with pytest.raises(RuntimeError, match="at most 1073741824 rows or columns"):
        potrf.solve_triangular(a, a.expand(1, 2**30 + 1), upper=False)
    with pytest.raises(RuntimeError, match="at most 16 batch dimensions"):
        potrf.cholesky_solve(a.new_ones(*[2, 1] * 9, 1, 1), a.new_ones(*[1, 2] * 9, 1, 1))


def test_out_is_filled_resized_and_may_be_an_operand(spd):
    lower = torch.linalg.cholesky(spd(2, 10))
    b = random(lower, 2, 10, 10)
    for call in (
        lambda by, x, out: by.solve_triangular(lower, x, upper=False, out=out),
        lambda by, x, out: by.cholesky_solve(x, lower, out=out),
        lambda by, x, out: by.cholesky_inverse(x.copy_(lower), out=out),
    ):
        expected, out, x = call(TORCH, b.clone(), b.new_empty(0)), b.new_empty(0), b.clone()
        assert call(potrf, b.clone(), out) is out and call(potrf, x, x) is x
        assert_close(out, expected, check_stride=True, rtol=1e-4, atol=1e-4)
        assert torch.equal(x, out)
        with pytest.raises(RuntimeError, match="out"):
            call(potrf, x, x.int())
        with pytest.raises(RuntimeError, match="differentiation"):
            call(potrf, x, x.clone().requires_grad_())


def test_arguments_have_both_of_torchs_names(spd):
    a = spd(4)
    assert torch.equal(potrf.cholesky_solve(input=a, input2=a), potrf.cholesky_solve(B=a, L=a))
    assert torch.equal(potrf.cholesky_inverse(input=a), potrf.cholesky_inverse(L=a))
    first, second = (
        potrf.solve_triangular(**{name: a}, B=a, upper=True) for name in ("A", "input")
    )
    assert torch.equal(first, second)


@pytest.mark.parametrize("name", [*SOLVES, "cholesky_inverse"])
def test_a_symbolic_trace_keeps_our_functions(spd, name):
    def call(first, b):
        return OPERATIONS[name](potrf, first, b)

    a, traced = spd(2, 6), torch.fx.symbolic_trace(call)
    assert any(
        getattr(node.target, "__module__", "").startswith("potrf.linalg")
        for node in traced.graph.nodes
    )
    assert torch.equal(traced(a, a), call(a, a))


def test_a_linear_operator_solves_for_itself(spd):
    operators = pytest.importorskip("linear_operator.operators")
    lower = torch.linalg.cholesky(spd(6))
    ours = potrf.solve_triangular(operators.TriangularLinearOperator(lower), lower, upper=False)
    assert_close(ours, torch.eye(6).to(lower))


# ---- spd_solve


@pytest.mark.parametrize("n", [6, 33, 64, 100, 200])
def test_spd_solve_reports_as_cholesky_does_and_reads_the_lower_triangle(spd, n):
    a = spd(5, n)
    b = random(a, 5, n, 2)
    expected = potrf.spd_solve(a, b)
    a[1, 3, 3], a[3] = -1, 1
    for source in (a + upper_junk(a), (a + upper_junk(a)).mT.contiguous().mT):
        x, info = potrf.spd_solve_ex(source, b)
        assert info.tolist() == [0, 4, 0, 2, 0] and torch.equal(x[::2], expected[::2])
    with pytest.raises(torch.linalg.LinAlgError, match=r"element 1\).*minor of order 4"):
        potrf.spd_solve(a, b)


@pytest.mark.parametrize(("a_shape", "b_shape"), [((4,), (4,)), ((3, 4), (4,)), ((4, 4), (4, 4))])
def test_spd_solve_takes_vectors_as_torchs_solve_does(spd, a_shape, b_shape):
    a = spd(*a_shape)
    b = random(a, *b_shape)
    assert_close(potrf.spd_solve(a, b), torch.linalg.solve(a, b), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("n", [1, 3, 6, 7, 8, 9, 13, 24, 25, 32, 47, 64])
def test_a_small_spd_solve_is_one_launch_that_keeps_no_factor(spd, launches, n):
    a = spd(37, n)
    b = random(a, 37, n, 1)
    assert_close(potrf.spd_solve_ex(a, b).X, torch.linalg.solve(a, b), rtol=1e-4, atol=1e-4)
    assert len(launches) == 1 and "posv_kernel" in launches[0].kernel.name
    assert launches[0].params.factoring.operands.output is None


@pytest.mark.parametrize("by_columns", BOOLEANS)
@pytest.mark.parametrize("n", [384, 385, 398, 515])
@pytest.mark.slow
def test_a_large_spd_solve_needs_little_memory(spd, launches, n, by_columns):
    a = spd(4, n)
    a[1, n - 70, n - 70] = -1
    a[2] = 1.3 + 1e-6 * torch.eye(n)  # which takes the plain attempt
    b = random(a, n, 1).expand(4, n, 1)
    x, info = potrf.spd_solve_ex(a.mT if by_columns else a, b)
    (launch,) = (each for each in launches if "tile_kernel" in each.kernel.name)
    workspace = launch.params.workspace
    assert workspace.update - workspace.control.tallies <= 0.25 * a.nbytes
    assert info.tolist() == [0, n - 69, 0, 0]
    expected = potrf.cholesky_solve(b, potrf.cholesky_ex(a).L)
    assert_close(x[::3], expected[::3], rtol=1e-4, atol=1e-4)
    assert torch.equal(x[2], expected[2])


@pytest.mark.parametrize("n", [2, 3, 6, 8, 13])
def test_spd_solve_and_cholesky_agree_on_which_singular_matrices_fail(spd, n):
    root = (2 * random(spd(1), 300, n, n)).round().tril()
    a = root @ root.mT
    info = potrf.cholesky_ex(a).info
    assert torch.equal(potrf.spd_solve_ex(a, a[..., :1]).info, info) and 0 < info.bool().sum() < 300


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("upper", [False, True])
def test_one_matrix_shares_a_plan_with_nearby_orders_and_gives_a_batchs_bits(spd, dtype, upper):
    whole = torch.linalg.cholesky(spd(330).to(dtype), upper=upper)
    sides = random(whole, 330, 6)
    solves = (
        lambda t, b: potrf.cholesky_solve(b, t, upper),
        lambda t, b: potrf.solve_triangular(t, b, upper=upper, unitriangular=upper),
    )
    for solve in solves:
        for orders in ((16, 1, 7), (64, 33), (128, 65), (320, 257, 299)):
            for n in orders:
                t, b = whole[:n, :n], sides[:n, :: 2 + n % 2][:, :2]
                t = t.contiguous() if n % 3 else t
                plans = plan_for.cache_info().misses
                X = solve(t, b)
                assert n == orders[0] or plan_for.cache_info().misses == plans
                assert torch.equal(X, solve(t[None], b[None])[0])
