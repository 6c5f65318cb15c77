"""What lies outside JAX: the CUDA driver, NVML, launchers and pinned memory."""
