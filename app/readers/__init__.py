"""Readers that convert uploaded files to samples."""
