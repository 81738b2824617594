"""Benchmarks against the peers. From the checkout, `python -m benchmarks` runs the speed matrix.

The studies of single features run as `python -m benchmarks.NAME`.
"""
