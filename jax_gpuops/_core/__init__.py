"""What every op stands on. Only this package knows about MLIR, meshes and batching."""

# First, so that a jaxlib which is too old is named before any other import trips over it.
from jax_gpuops._core import extension as extension
