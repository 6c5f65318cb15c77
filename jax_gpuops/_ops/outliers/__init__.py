"""Masks, counts and lists of the values outside center ± radius."""
