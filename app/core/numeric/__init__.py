"""Compilation, threading and numerical routines that the estimators share."""
