"""What `distributed.initialize` has settled for this process."""

# The CUDA ordinals that this process may use: one, or none without a GPU. None until initialised.
ordinals: tuple[int, ...] | None = None
