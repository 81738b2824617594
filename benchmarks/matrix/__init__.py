"""The cells of `python -m benchmarks`, and how they are measured and reported."""
