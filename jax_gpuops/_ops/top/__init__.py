"""Choosing the k largest or smallest elements."""
