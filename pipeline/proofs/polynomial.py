"""Polynomials over GF(65497), many at a time."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

PRIME = 65497
_ORDER = PRIME - 1
_GENERATOR = 7
_BLOCK = 4  # polynomials interpolated together; more would spill out of the CPU's cache

Integers = NDArray[np.int64]
Doubles = NDArray[np.float64]


def interpolate(x: Integers, y: Integers) -> Integers:
    """For each row of points, the coefficients of the polynomial through them, constant first.

    Newton's method is a loop of small steps, which numpy does slowly. Instead, each polynomial is
    evaluated at 0, 1, 2, ... by the barycentric formula, and one fixed matrix turns those values
    into coefficients.
    """
    values = np.concatenate(
        [_values_at_nodes(x[i : i + _BLOCK], y[i : i + _BLOCK]) for i in range(0, len(x), _BLOCK)]
    )
    return _product(values, _basis(x.shape[1]))


def evaluate(coefficients: Integers, x: Integers) -> Integers:
    """Each row's polynomial at that row's `x`."""
    values = np.zeros_like(x)
    for coefficient in coefficients.T[::-1]:
        values = (values * x + coefficient[:, None]) % PRIME
    return values


def _product(left: Integers, right: Doubles) -> Integers:
    """Each row times a matrix, in the field. Doubles hold the sums exactly, and are faster."""
    # Row by row, since BLAS would wake its threads for a whole matrix.
    return (left.astype(np.float64)[:, None] @ right)[:, 0].astype(np.int64) % PRIME


def _values_at_nodes(x: Integers, y: Integers) -> Integers:
    count = x.shape[1]
    powers, logs, _ = _tables()
    # Products are sums of logarithms. The logarithm of 0 is stored as 0, which skips that factor.
    differences = (x + PRIME)[:, :, None] - x[:, None, :]
    weights = y * powers[-logs.take(differences).sum(axis=2, dtype=np.int32) % _ORDER] % PRIME
    # node - x runs through consecutive numbers, so each table row is a slice.
    start = PRIME - x
    products = powers[_windows(count)[0][start].sum(axis=1, dtype=np.int32) % _ORDER]
    sums = _product(weights, _windows(count)[1][start])
    values: Integers = products * sums % PRIME
    rows, columns = np.nonzero(x < count)
    values[rows, x[rows, columns]] = y[rows, columns] % PRIME
    return values


@cache
def _tables() -> tuple[Integers, NDArray[np.uint16], Integers]:
    """Powers of the generator, then logarithms and inverses twice over, to spare a modulo."""
    powers = np.ones(1, dtype=np.int64)
    while len(powers) < _ORDER:
        powers = np.concatenate([powers, powers * pow(_GENERATOR, len(powers), PRIME) % PRIME])
    powers = powers[:_ORDER]
    logs = np.zeros(PRIME, dtype=np.uint16)
    logs[powers] = np.arange(_ORDER)
    inverses = np.zeros(PRIME, dtype=np.int64)
    inverses[powers] = powers[-np.arange(_ORDER) % _ORDER]
    return powers, np.tile(logs, 2), np.tile(inverses, 2)


@cache
def _windows(count: int) -> tuple[NDArray[np.uint16], Doubles]:
    _, logs, inverses = _tables()
    return sliding_window_view(logs, count), sliding_window_view(inverses.astype(float), count)


@cache
def _basis(count: int) -> Doubles:
    """Row k holds the polynomial that is 1 at node k and 0 at the other nodes."""
    nodes = np.arange(count)
    basis = np.zeros((count, count), dtype=np.int64)
    basis[:, 0] = 1
    for root in range(count):
        others = nodes != root
        scale = _tables()[2][nodes[others] - root + PRIME, None]
        basis[others] = (np.roll(basis[others], 1, axis=1) - root * basis[others]) * scale % PRIME
    return basis.astype(np.float64)
