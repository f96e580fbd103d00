"""Compiling, caching, loading and launching kernels. It knows no operation."""
