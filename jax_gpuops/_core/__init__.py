"""What every op stands on: its signature, and the checks of its arguments."""

# First, so that a jaxlib which is too old is named before any other import trips over it.
from jax_gpuops._core import extension as extension
