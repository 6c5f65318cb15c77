"""Makes a JAX primitive of a signature and its kernels."""
