"""Running the CuPy backend without a GPU."""
