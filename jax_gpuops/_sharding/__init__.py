"""How a call is split between devices: the partitioner, layouts and collectives."""
