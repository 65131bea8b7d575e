"""All that touches numba's compiler: the decorators, the cache, vector registers and short loops."""
