"""The command line, evaluation and benchmarks."""
