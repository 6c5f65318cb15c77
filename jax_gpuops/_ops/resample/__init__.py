"""Sampling images at arbitrary coordinates."""
