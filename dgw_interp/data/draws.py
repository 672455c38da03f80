"""Random choices that come out the same under every version of NumPy.

NumPy guarantees the raw stream of a seeded bit generator, but not what `Generator` makes of it.
"""

import zlib

import numpy as np


class Draws:
    """A stream of random integers, named so that one use never shifts another."""

    def __init__(self, seed: int, *purpose: str) -> None:
        self._bits = np.random.PCG64([seed, *(zlib.crc32(word.encode()) for word in purpose)])

    def below(self, limit: int | np.ndarray, count: int) -> np.ndarray:
        """`count` integers from 0 to `limit - 1`."""
        return (self._bits.random_raw(count) >> np.uint64(1)).astype(np.int64) % limit

    def order(self, count: int) -> np.ndarray:
        """A permutation of `range(count)`."""
        return np.argsort(self._bits.random_raw(count), kind="stable")
