"""Capsule networks as a competent user writes them from the papers: einsum votes and a routing loop.

In float64 they are the tests' oracle, and in float32 the benchmarks' baseline. They share no code with robcaps.
"""
