"""Sums, means and extremes by segment, and `take`, the transpose of the sum."""
