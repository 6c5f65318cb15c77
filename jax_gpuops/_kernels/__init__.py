"""Users' own kernels: their signatures, the code around them, and its compilers."""
