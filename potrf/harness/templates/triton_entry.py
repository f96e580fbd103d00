#!POPCORN leaderboard cholesky
#!POPCORN gpu B200
"""An entry for GPU MODE's cholesky leaderboard: left-looking, by square tiles, in Triton.

Each column of tiles takes two launches, with a program for each tile of each matrix.

To make it faster: give the products larger tiles and the tensor cores, factor a small matrix in one
launch, and retry a failed matrix without waiting for the GPU.
"""

import torch
import triton
import triton.language as tl

from task import input_t, output_t

TILE = 32


@triton.jit
def update_column(A, L, n, left, TILE: tl.constexpr):
    """Subtracts the finished columns from a tile of A. The tile on the diagonal is factored too."""
    matrix, span = tl.program_id(0).to(tl.int64) * n * n, tl.arange(0, TILE)
    columns = (left + span).to(tl.int64)[None, :]
    rows = (left + tl.program_id(1) * TILE + span).to(tl.int64)[:, None]
    places, inside = matrix + rows * n + columns, (rows < n) & (columns < n)
    products = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, left, TILE):
        of_rows = tl.load(L + matrix + rows * n + k + span[None, :], rows < n, 0.0)
        of_columns = tl.load(L + matrix + columns * n + k + span[:, None], columns < n, 0.0)
        products = tl.dot(of_rows, of_columns, products, input_precision="ieee")
    tile = tl.load(A + places, inside, 0.0) - products
    if tl.program_id(1) == 0:
        for j in range(min(TILE, n - left)):
            # Triton cannot index a tile, so a masked sum picks out column j, and then its pivot.
            column = tl.sum(tl.where(span[None, :] == j, tile, 0.0), 1)
            root = tl.sqrt_rn(tl.sum(tl.where(span == j, column, 0.0)))
            column = tl.where(span >= j, tl.div_rn(column, root), 0.0)
            rest = tile - column[:, None] * column[None, :]
            tile = tl.where(span[None, :] == j, column[:, None], rest)
    tl.store(L + places, tile, inside)


@triton.jit
def solve_column(L, n, left, TILE: tl.constexpr):
    """Turns a tile B under the diagonal tile D into the X with X D^T = B, by substitution."""
    matrix, span = tl.program_id(0).to(tl.int64) * n * n, tl.arange(0, TILE)
    columns = (left + span).to(tl.int64)
    rows = (left + (tl.program_id(1) + 1) * TILE + span).to(tl.int64)[:, None]
    places = matrix + rows * n + columns[None, :]
    tile = tl.load(L + places, rows < n, 0.0)
    for j in range(TILE):
        of_d = tl.load(L + matrix + columns * n + left + j)
        root = tl.sum(tl.where(span == j, of_d, 0.0))
        column = tl.div_rn(tl.sum(tl.where(span[None, :] == j, tile, 0.0), 1), root)[:, None]
        tile = tl.where(span[None, :] == j, column, tile - column * of_d[None, :])
    tl.store(L + places, tile, rows < n)


def factor(A: torch.Tensor) -> torch.Tensor:
    batch, n, _ = A.shape
    L = torch.zeros_like(A)
    for left in range(0, n, TILE):
        tiles = triton.cdiv(n - left, TILE)
        update_column[batch, tiles](A, L, n, left, TILE)
        if tiles > 1:
            solve_column[batch, tiles - 1](L, n, left, TILE)
    return L


def custom_kernel(data: input_t) -> output_t:
    """A new tensor of lower triangular L with A = L L^T, for batch x n x n float32 matrices."""
    L = factor(data)
    passed = (L.diagonal(0, 1, 2) > 0).all(1)
    if passed.all():  # this waits for the GPU
        return L
    # An input is positive definite only up to rounding, so a pivot can fail. This shift mends that,
    # and takes a fifth of the check's tolerance.
    shifted = data.clone()
    shifted.diagonal(0, 1, 2).mul_(1 + 4 * data.shape[1] * torch.finfo(torch.float32).eps)
    return torch.where(passed[:, None, None], L, factor(shifted))
