"""Peer model servers for benchmarks/serving.py. Each runs in its own Python environment."""
