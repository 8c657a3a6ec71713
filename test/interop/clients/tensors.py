"""For each of the protocol's datatypes, a tensor with the values that are easiest to get wrong."""

import numpy as np


def _extremes(kind: str) -> np.ndarray:
    limits = np.iinfo(kind) if np.issubdtype(kind, np.integer) else np.finfo(kind)
    return np.array([[limits.min, limits.max, 0], [1, limits.max / 3, 2]], dtype=kind)


SAMPLES = {
    "BOOL": np.array([[True, False, True], [False, False, True]]),
    **{f"UINT{bits}": _extremes(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": _extremes(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": _extremes(f"float{bits}") for bits in (16, 32, 64)},
    "BYTES": np.array([[b"", "猫".encode(), b'"a"'], [b"a\nb", b"{", b"1"]], object),
}

ROWS = np.array([[1, 4, 3, 2], [8, 5, 6, 7]], np.float32)


def same_tensor(found: np.ndarray, wanted: np.ndarray) -> None:
    """Clients give an element of BYTES as text or as bytes, by how it travelled."""
    if wanted.dtype == object:
        as_bytes = [it.encode() if isinstance(it, str) else it for it in found.flat]
        found = np.array(as_bytes, object).reshape(found.shape)
    np.testing.assert_array_equal(found, wanted, strict=True)
