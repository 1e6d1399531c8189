"""The CuPy backend: array operations where they are fast enough, and bodies where fusion pays."""
