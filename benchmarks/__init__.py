"""Benchmarks. Run one with `python -m benchmarks.NAME`; docs/performance.md lists the commands."""
