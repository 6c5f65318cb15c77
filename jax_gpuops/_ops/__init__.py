"""The ops, by family. They know signatures and shards, and nothing of MLIR or meshes."""
