"""Real servers and workers for the tests and the benchmarks."""
