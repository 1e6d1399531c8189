"""K-means and fuzzy c-means."""
