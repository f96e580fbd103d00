"""Sizes that several kernels share with the host. Each kernel has the compiler check them."""

REG_TILE = 16
FRAGMENT_BYTES = 1024
TILE = 128


def ceil_div(count: int, part: int) -> int:
    return -(-count // part)
