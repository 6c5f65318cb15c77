"""Median, rank and percentile filters, and rolling quantiles."""
