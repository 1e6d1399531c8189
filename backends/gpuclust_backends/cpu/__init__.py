"""The NumPy backend: serial Numba kernels run over row blocks in a thread pool."""
