"""Checkpoints of other frameworks, read without those frameworks and without running any code from them."""
