"""FLINCA: density clustering in which each point follows a brighter neighbour."""
