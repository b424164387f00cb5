"""The measuring core that `bench`, `check` and the latency tests share. docs/benchmarks.md describes it."""
