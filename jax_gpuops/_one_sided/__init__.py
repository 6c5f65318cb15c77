"""NVSHMEM's ops."""
