"""Sorting, and what follows from a sorted slice: ranks, distinct values and places."""
