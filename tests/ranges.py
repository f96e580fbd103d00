"""Matrices whose entries differ widely in size, in float32 on the CPU."""

import math

import torch


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def grid(n):
    """Laplace's equation on the first n points of a square grid, and which of them are its edge."""
    side, index = math.isqrt(n - 1) + 1, torch.arange(n)
    beside, above = (index[1:] % side > 0).float(), torch.ones(n - side)
    links = beside.diag(-1) + above.diag(-side)
    links = links + links.T
    return 4 * torch.eye(n) - links, links.sum(1) < 4


def dense(n, seed=0):
    x = torch.randn(n, n + 3, generator=generator(seed))
    a = x @ x.T / n + 0.1 * torch.eye(n)
    return 0.5 * (a + a.T)


def shuffled(a):
    order = torch.randperm(len(a), generator=generator())
    return a[order][:, order]


def penalty(n, size):
    """A boundary that is held by a penalty on the diagonal."""
    a, edge = grid(n)
    return a + (size * edge).diag()


def mass_penalty(n, size):
    """The penalty is a mass matrix along the boundary, whose rows are thus not weak."""
    a, edge = grid(n)
    return a + size / 4 * a.abs() * (edge[:, None] & edge)


def shuffled_penalty(n, size):
    return shuffled(penalty(n, size))


def shuffled_mass_penalty(n, size):
    return shuffled(mass_penalty(n, size))


def weak_block(n, size, first):
    """The block on the diagonal from row `first` on is `size` times the rest."""
    a = dense(n)
    a[first:, first:] *= size
    return a


def bordered(n, size):
    a = dense(n)
    a[-1, -1] = size
    return a


def graded(n, size):
    """A conductivity that grows smoothly along the grid's rows. Only the fill is tiny."""
    a, _ = grid(n)
    side = math.isqrt(n - 1) + 1
    own = (size ** (torch.arange(n) % side / (side - 1)).double()).sqrt()
    links = (a < 0) * own[:, None] * own
    return ((links.sum(1) + 0.01 * own**2).diag() - links).float()


def scaled(a, decades, seed=0):
    """Rows and columns times powers of two, which lie this many decades either side of 1."""
    exponents = (2 * torch.rand(len(a), generator=generator(seed)) - 1) * decades * math.log2(10)
    scales = 2 ** exponents.round()
    return scales[:, None] * a * scales


def equilibrating_scales(a):
    return 2 ** (-0.5 * a.diagonal().log2()).round()


def smooth_solution(n):
    return 1 + torch.linspace(0, 1, n, dtype=torch.float64)[:, None]
