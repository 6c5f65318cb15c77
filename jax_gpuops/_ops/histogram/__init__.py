"""Histograms in one dimension and in several."""
