"""The op contract: the contexts in which an op must be right, and must gather nothing."""
