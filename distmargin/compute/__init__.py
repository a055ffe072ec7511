"""Compiled kernels, SIMD vectors, threads and order-independent arithmetic."""
