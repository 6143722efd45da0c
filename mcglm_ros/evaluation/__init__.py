"""Metrics, the report and the benchmark."""
