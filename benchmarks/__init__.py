"""Speed, memory and agreement, each beside its peer. See docs/benchmarks.md."""
