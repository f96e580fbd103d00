"""Legal inputs that are hard in some way. A case's `cond` says how hard, in each family's terms."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from potrf.harness.cases.case import Case


class Maker:
    """One case's seeded random numbers. All are float64, so that a matrix is rounded once."""

    def __init__(self, case: Case, device: torch.device) -> None:
        self.batch, self.n, self.cond = case.batch, case.n, case.cond
        self.small = 10.0**-case.cond
        self.device = device
        self.generator = torch.Generator(device).manual_seed(case.seed)
        self.index = torch.arange(self.n, device=device, dtype=torch.float64)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(self.batch, *shape, device=self.device, dtype=torch.float64)

    def normal(self, *shape: int) -> Tensor:
        return self.zeros(*shape).normal_(generator=self.generator)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.zeros(*shape).uniform_(low, high, generator=self.generator)

    def gram(self, rank: int, damping: float) -> Tensor:
        x = self.normal(self.n, max(1, rank))
        return damp((x @ x.mT).div_(x.shape[-1]), damping)

    def distances(self, dimensions: int) -> Tensor:
        points = self.uniform(0, 1, self.n, dimensions)
        return torch.cdist(points, points, compute_mode="use_mm_for_euclid_dist")


Family = Callable[[Maker], Tensor]
HARD_FAMILIES: dict[str, Family] = {}
SEVERITIES: dict[str, tuple[int, ...]] = {}


def family(*severities: int) -> Callable[[Family], Family]:
    """Registers a family, with the values of `cond` at which the audit runs it."""

    def register(make: Family) -> Family:
        HARD_FAMILIES[make.__name__], SEVERITIES[make.__name__] = make, severities
        return make

    return register


def generate_hard_input(case: Case, device: torch.device) -> Tensor:
    a = HARD_FAMILIES[case.family](Maker(case, device)).float()
    return (a.tril() + a.tril(-1).mT).expand(case.batch, -1, -1).contiguous()


def damp(a: Tensor, damping: float | Tensor) -> Tensor:
    a.diagonal(dim1=-2, dim2=-1).add_(damping)
    return a


def rescale(a: Tensor, scales: Tensor) -> Tensor:
    return a.mul_(scales[..., :, None]).mul_(scales[..., None, :])


def correlations(left_columns: Tensor) -> Tensor:
    """L L^T, where L has these entries under its diagonal and every row has norm 1."""
    n, count = left_columns.shape[1:]
    own = (1 - left_columns.square().sum(-1)).sqrt()
    columns = damp(left_columns, own[:, :count])
    return damp(columns @ columns.mT, own.square() * (torch.arange(n, device=own.device) >= count))


def hadamard_signs(rows: Tensor, columns: Tensor) -> Tensor:
    """These rows and columns of Sylvester's Hadamard matrix."""
    bits = rows.long()[:, None] & columns.long()
    for shift in (16, 8, 4, 2, 1):
        bits ^= bits >> shift
    return 1 - 2 * (bits % 2).to(rows.dtype)


# ---- Scales


@family(8, 30)
def tiny(m: Maker) -> Tensor:
    return m.gram(m.n, 0.01).mul_(m.small)


@family(8, 30)
def huge(m: Maker) -> Tensor:
    return m.gram(m.n, 0.01).div_(m.small)


@family(2, 12)
def units(m: Maker) -> Tensor:
    """Each variable in its own unit, up to 10^cond either way."""
    return rescale(m.gram(m.n, 0.01), 10 ** m.uniform(-m.cond, m.cond, m.n))


@family(1, 3)
def two_units(m: Maker) -> Tensor:
    """A few large variables, correlated with many that are 10^cond times smaller."""
    scales = torch.where(m.index % max(2, m.n // 4) == 1, 1.0, m.small)
    return rescale(m.gram(2, 0.3), scales)


# ---- Matrices from applications


@family(3, 5)
def half_rank(m: Maker) -> Tensor:
    return m.gram(m.n // 2, m.small)


@family(1, 3, 5)
def rbf(m: Maker) -> Tensor:
    """A Gaussian process's kernel on a line, with noise 10^-cond."""
    return damp(m.distances(1).div_(0.1).square_().mul_(-0.5).exp_(), m.small)


@family(2, 4)
def matern(m: Maker) -> Tensor:
    r = m.distances(3).mul_(math.sqrt(3) / 0.5)
    return damp((-r).exp_().mul_(r.add_(1)), m.small)


@family(2, 4)
def hessian(m: Maker) -> Tensor:
    """A layer's input covariance with outlier features, damped by a part of its mean diagonal."""
    a = rescale(m.gram(m.n // 2, 0).add_(0.5), torch.where(m.uniform(0, 1, m.n) < 0.02, 100.0, 1.0))
    return damp(a, m.small * a.diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True))


@family(4)
def one_hard(m: Maker) -> Tensor:
    """An easy batch with one matrix of low rank."""
    a = m.gram(m.n, 0.01)
    a[m.batch // 2] = m.gram(m.n // 16, m.small)[0]
    return a


# ---- Classic test matrices


@family(5)
def hilbert(m: Maker) -> Tensor:
    return damp(1 / (m.index[:, None] + m.index + 1), m.small)


@family(0)
def lehmer(m: Maker) -> Tensor:
    i = m.index + 1
    return torch.minimum(i[:, None], i).div_(torch.maximum(i[:, None], i))


@family(0)
def minij(m: Maker) -> Tensor:
    return torch.minimum(m.index[:, None], m.index).add_(1)


@family(0)
def laplacian(m: Maker) -> Tensor:
    return damp(-((m.index[:, None] - m.index).abs_() == 1).double(), 2)


@family(1, 2, 3)
def ar1(m: Maker) -> Tensor:
    return (m.index[:, None] - m.index).abs_().mul_(math.log1p(-0.9 * m.small)).exp_()


# ---- Matrices built against FP16 products: their pivots are sound and their diagonals even


@family(1, 5)
def equal(m: Maker) -> Tensor:
    """Every correlation is the same, so every entry of a column of L rounds the same way."""
    rho = m.uniform(0.97, 0.98, 1, 1) ** max(1, m.cond**2)
    return damp(rho.expand(-1, m.n, m.n).clone(), 1 - rho[:, 0])


@family(0, 4)
def ties(m: Maker) -> Tensor:
    """Entries of L lie just under halfway between two FP16 numbers, in 4^(cond/2) columns."""
    count = min(4 ** (m.cond // 2), m.n)
    columns = m.zeros(m.n, count)
    columns[:, count:] = (1 + 0.99 * 2.0**-11) / 2 ** (1 + m.cond // 2)
    return correlations(columns)


@family(1, 2)
def two_values(m: Maker) -> Tensor:
    """Rows of L are orthogonal patterns of two values, and the last row is constant. Products with
    it cancel, but their rounding errors add up."""
    count = 1 << max(0, m.n.bit_length() - 1 - m.cond)
    signs = hadamard_signs(m.index[count:] + 1, m.index[:count])
    columns = m.zeros(m.n, count)
    plus, minus = (m.uniform(0.96, 0.98, m.n - count, 1) for _ in range(2))
    columns[:, count:] = torch.where(signs > 0, plus, -minus) / math.sqrt(count)
    return correlations(columns)


@family(1, 4, 16)
def cancelling(m: Maker) -> Tensor:
    """The last row of L is (y, y) in two columns where the others are about (x, -x). Small pivots
    there keep A's norm near `cond`, far under that of |L||L|^T."""
    gap = max(2, min(16, m.n // 4))
    columns = m.zeros(m.n, min(m.n, gap + 2))
    if m.n > gap + 2:
        x = min(0.6, math.sqrt(max(1, m.cond) / (2 * m.n)))
        for k, sign in enumerate((1, -1)):
            columns[:, gap + k, k] = 0.99
            columns[:, gap + 2 :, gap + k] = sign * x * m.uniform(0.99, 1, m.n - gap - 2)
            columns[:, -1, gap + k] = m.uniform(0.68, 0.69)
        columns[:, gap + 2 :, :2] = -0.1425 * columns[:, gap + 2 :, gap:]
    return correlations(columns)


@family(3, 14)
def spread(m: Maker) -> Tensor:
    """As `cancelling`, over 16 columns whose squares sum to `cond`, and with no large entry in L.
    An extra row at the end brings A's norm up to where `high` accepts it."""
    width, helpers, last = 16, 128, m.n - 2
    hidden = slice(helpers + 8, helpers + 8 + width)
    columns = m.zeros(m.n, m.n - 1)
    if m.n <= hidden.stop + 2 * width:
        return correlations(columns)
    others, count = slice(hidden.stop, m.n - width), m.n - width - hidden.stop
    hiding = hadamard_signs(m.index[1 : width + 1], m.index[:helpers]) / math.sqrt(helpers)
    patterns = hadamard_signs(m.index[others] % (width - 1) + 1, m.index[:width])
    x = math.sqrt(min(1.15 * m.cond / m.n, 0.05))
    columns[:, hidden, :helpers] = 0.99 * hiding
    columns[:, others, hidden] = x * patterns * m.uniform(0.99, 1, *patterns.shape)
    columns[:, last, hidden] = m.uniform(0.225, 0.233, width)
    columns[:, hidden.stop :, :helpers] = -0.1425 * columns[:, hidden.stop :, hidden] @ hiding
    columns[:, -1, others] = min(360 / math.sqrt(m.n) / count, 0.99 / math.sqrt(count))
    return correlations(columns)


@family(1, 4)
def few_roundings(m: Maker) -> Tensor:
    """A few large rows of L have all their weight in 4 cond columns, in which the other rows are
    equal. Products with them cancel, and their error hangs on those few roundings."""
    width, helpers, large_rows = 4 * min(max(m.cond, 1), 8), 64, 6
    shared = slice(2 + helpers, 2 + helpers + width)
    columns = m.zeros(m.n, min(m.n, shared.stop))
    if m.n < shared.stop + 16 * (large_rows + 2):
        return correlations(columns)
    # The helpers' columns hide the shared ones from A, at the price of a small pivot for each.
    hiding = hadamard_signs(m.index[1 : width + 1], m.index[:helpers]) / math.sqrt(helpers)
    columns[:, shared, 2 : shared.start] = 0.945 * hiding
    columns[:, shared.stop :, shared] = math.sqrt(14.7 / (m.n * width))
    large = m.n - 32 - 16 * torch.arange(large_rows, device=m.device)
    for offset in range(8):
        columns[:, large + offset] = 0
    columns[:, shared.stop :, 2 : shared.start] = (
        -0.346 * columns[:, shared.stop :, shared] @ hiding
    )
    signs = hadamard_signs(m.index[:large_rows] % 3 + 1, m.index[:width])
    columns[:, large, shared] = signs * m.uniform(0.4, 0.469, large_rows, 1) / math.sqrt(width)
    norms = m.zeros(m.n) + 1
    norms[:, 0], norms[:, large] = math.sqrt(1.995), math.sqrt(3.98)
    return rescale(correlations(columns), norms)


def fixed_dither(index: int) -> float:
    """`dither` of cuda/core/scaling.cuh, with the seed 0."""
    word = index + 1
    for shift, factor in ((32, 0x9E3779B1), (15, 0x85EBCA6B), (13, 0xC2B2AE35)):
        word %= 2**32
        word = (word ^ word >> shift) * factor
    return 1 - (word % 2**32 >> 9) / 2**24


@family(0, 1)
def unscrambled(m: Maker) -> Tensor:
    """One row of L rounds up in every column, once it is scaled by a known hash and, if `cond`, its
    pairs of columns are turned by another. The other rows are equal, and orthogonal to it."""
    width, row = 64, m.n - 9
    columns = m.zeros(m.n, min(m.n, width))
    if row < 2 * width:
        return correlations(columns)
    scale = 32 * fixed_dither(row)
    size = 2 ** math.floor(math.log2(scale * math.sqrt(1.9 / width))) / scale
    weight = width * size**2
    columns[:, width:] = math.sqrt(333 * weight / (math.sqrt(m.n) * min(m.n - width, 500) * width))
    columns[:, row, 0::2], columns[:, row, 1::2] = (
        size * (1 + 0.97 / 2048),
        -size * (1 + 1.03 / 2048),
    )
    angles = [
        2 * math.atan(2 * fixed_dither(-2 - k) - 1) * bool(m.cond) for k in range(0, width, 2)
    ]
    pairs = torch.view_as_complex(columns.unflatten(2, (-1, 2)))
    pairs *= torch.exp(-1j * m.index.new_tensor(angles))
    norm = math.sqrt(max(1, 1.03 * weight))
    return correlations(columns / norm) * norm**2
