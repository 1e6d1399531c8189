"""Users' files: reading them, choosing their features, and writing results beside them."""
