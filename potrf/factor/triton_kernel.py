"""A panel's update in Triton, by three FP16 products."""

import torch
import triton
import triton.language as tl

from potrf.factor.sizes import TILE


@triton.jit  # type: ignore[untyped-decorator]
def panel_update_kernel(  # type: ignore[no-untyped-def]
    operand, matrix_stride, pitch, update, update_stride, update_pitch, height, width, depth,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """update = H H[:width]^T, where H is `height` rows of `depth` entries from `operand` on."""
    across = tl.cdiv(width, COLUMNS)
    per_matrix = height // ROWS * across
    matrix = (tl.program_id(0) // per_matrix).to(tl.int64)
    top = tl.program_id(0) % per_matrix // across * ROWS
    left = tl.program_id(0) % across * COLUMNS
    if top + ROWS <= left:  # wholly above the diagonal
        return
    rows = (top + tl.arange(0, ROWS)).to(tl.int64)
    columns = (left + tl.arange(0, COLUMNS)).to(tl.int64)
    k_block = tl.arange(0, 32)
    a = operand + matrix * matrix_stride + rows[:, None] * pitch + k_block[None, :]
    b = operand + matrix * matrix_stride + (columns % width)[None, :] * pitch + k_block[:, None]

    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    # Tensor cores truncate as they add, so each 64 columns' sum leaves them for plain FP32.
    for _ in range(depth // 64):
        a_first, b_first = tl.load(a), tl.load(b)
        a_second, b_second = tl.load(a + 64), tl.load(b + 64)
        part = tl.dot(tl.load(a + 32), b_first)
        part = tl.dot(a_first, tl.load(b + 32), part)
        part = tl.dot(tl.load(a + 96), b_second, part)
        part = tl.dot(a_second, tl.load(b + 96), part)
        part = tl.dot(a_first, b_first, part)
        total -= tl.dot(a_second, b_second, part)  # an addition would be folded into the dot
        a += 128
        b += 128
    target = update + matrix * update_stride + rows[:, None] * update_pitch + columns[None, :]
    tl.store(target, -total, mask=columns[None, :] < width)


def triton_settings(major: int, shared_bytes: int) -> tuple[dict[str, int], dict[str, int]]:
    """The kernel's constants and launch options, for a card's generation and shared memory."""
    # From Blackwell on, each of the products takes tensor memory of its own.
    roomy = shared_bytes >= 200 * 1024 and major < 10
    constants = {"ROWS": TILE, "COLUMNS": TILE if roomy else TILE // 2}
    return constants, {"num_warps": 8, "num_stages": 3 if roomy else 2}


def launch_update(rows: torch.Tensor, update: torch.Tensor) -> None:
    batch, height, width = update.shape
    card = torch.cuda.get_device_properties(rows.device)
    constants, options = triton_settings(card.major, card.shared_memory_per_multiprocessor)
    programs = batch * height // constants["ROWS"] * triton.cdiv(width, constants["COLUMNS"])
    with torch.cuda.device(rows.device):
        panel_update_kernel[(programs,)](
            rows, *rows.stride()[:2], update, *update.stride()[:2],
            height, width, rows.shape[2] // 2, **constants, **options,
        )  # fmt: skip
