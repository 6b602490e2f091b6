"""Drive and judge real Flux instances, for the tests and the benchmarks. It needs no pytest."""
