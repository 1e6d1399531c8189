"""Affinity propagation, with its preference tuned by teaching and learning."""
