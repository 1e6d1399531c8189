"""Population optimisers, and the loop that runs them."""
