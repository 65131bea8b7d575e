"""All that touches numba's compiler: the decorators, vector registers and short loops."""
