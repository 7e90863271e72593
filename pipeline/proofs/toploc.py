"""The TOPLOC proof format, and the check of a proof against recomputed hidden states."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracemill.pipeline.proofs.polynomial import PRIME, Integers, evaluate, interpolate

CHUNK_TOKENS = 32
TOP_K = 128
CHUNK_BYTES = 2 + 2 * TOP_K

# A small modulus folds a chunk's rows onto each other, so a table of typical values would pass.
# About one modulus in eight has a clash, so honest work never gets this far down.
_LEAST_MODULUS = PRIME - 255
# An honest coefficient is 0 once in 65,497 times, which a long trace may well meet. Not so four.
_LEADING_ZEROS = 4
_MANTISSA_BITS = 7
_MANTISSA = 2**_MANTISSA_BITS - 1


@dataclass(frozen=True)
class Peaks:
    """For each chunk of hidden states, its largest entries: flat indices and bf16 bit patterns."""

    indices: Integers
    bits: Integers
    width: int | None = None
    """The size of one hidden state."""


class MalformedProof(ValueError):
    """The bytes are no proof of that many tokens."""


def chunk_count(tokens: int) -> int:
    return -(-tokens // CHUNK_TOKENS)


def build_proof(peaks: Peaks) -> bytes:
    moduli = _moduli(peaks.indices)
    coefficients = interpolate(peaks.indices % moduli, peaks.bits)
    return np.hstack([moduli, coefficients]).astype(">u2").tobytes()


def measure_drift(proof: bytes, peaks: Peaks) -> tuple[Integers, NDArray[np.float64]]:
    """For each chunk: mismatches of sign or exponent, and the mean mantissa error of the rest."""
    moduli, coefficients = _parse(proof, peaks)
    claimed = evaluate(coefficients, peaks.indices % moduli)
    matched = claimed >> _MANTISSA_BITS == peaks.bits >> _MANTISSA_BITS
    errors = (abs(claimed - peaks.bits) * matched).sum(axis=1)
    kept = matched.sum(axis=1)
    return (~matched).sum(axis=1), np.where(kept, errors / np.maximum(1, kept), _MANTISSA)


def _moduli(indices: Integers) -> Integers:
    """For each chunk, the largest modulus up to PRIME under which its indices stay distinct."""
    moduli = np.full((len(indices), 1), PRIME, dtype=np.int64)
    while (clashes := (np.diff(np.sort(indices % moduli)) == 0).any(axis=1)).any():
        moduli[clashes] -= 1
        if moduli.min() < _LEAST_MODULUS:
            raise ValueError("no modulus keeps a chunk's indices distinct")
    return moduli


def _parse(proof: bytes, peaks: Peaks) -> tuple[Integers, Integers]:
    chunks = len(peaks.indices)
    if len(proof) != chunks * CHUNK_BYTES:
        raise MalformedProof(f"the proof has {len(proof)} bytes, not {chunks * CHUNK_BYTES}")
    words = np.frombuffer(proof, dtype=">u2").astype(np.int64).reshape(chunks, -1)
    moduli, coefficients = words[:, :1], words[:, 1:]
    cannot_clash = peaks.width is not None and peaks.width * CHUNK_TOKENS <= PRIME
    if moduli.min() < (PRIME if cannot_clash else _LEAST_MODULUS) or moduli.max() > PRIME:
        raise MalformedProof("the proof has an invalid modulus")
    if coefficients.max() >= PRIME:
        raise MalformedProof("the proof has a coefficient outside the field")
    if not coefficients[:, -_LEADING_ZEROS:].any(axis=1).all():
        raise MalformedProof("the proof has a polynomial of too low a degree")
    return moduli, coefficients
