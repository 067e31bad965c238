"""The study design: which samples share a subject or a batch."""
