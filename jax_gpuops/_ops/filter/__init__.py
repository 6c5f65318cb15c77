"""Median, rank and percentile filters."""
