"""Service operations. A function that takes a `Database` manages its own transactions."""
