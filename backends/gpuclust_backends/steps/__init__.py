"""Primitives whose bodies serve every device, so that each is written once."""
