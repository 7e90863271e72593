"""The TOPLOC proof format, and the check of a proof against recomputed hidden states."""

from dataclasses import dataclass

import numpy as np

from tracemill.pipeline.proofs.polynomial import PRIME, Integers, evaluate, interpolate

CHUNK_TOKENS = 32
TOP_K = 128
CHUNK_BYTES = 2 + 2 * TOP_K

# A small modulus folds a chunk's rows onto each other, so a table of typical values would pass.
_LEAST_MODULUS = 2**15 + 1
_MANTISSA_BITS = 7
_MANTISSA = 2**_MANTISSA_BITS - 1


@dataclass(frozen=True)
class Peaks:
    """For each chunk of hidden states, its largest entries: flat indices and bf16 bit patterns."""

    indices: Integers
    bits: Integers


@dataclass(frozen=True)
class Drift:
    """How far a proof is from recomputed hidden states, each measure in its worst chunk."""

    exponent_mismatches: int
    mantissa_mean: float
    mantissa_median: float


class MalformedProof(ValueError):
    """The bytes are no proof of that many tokens."""


def chunk_count(tokens: int) -> int:
    return -(-tokens // CHUNK_TOKENS)


def build_proof(peaks: Peaks) -> bytes:
    moduli = _moduli(peaks.indices)
    coefficients = interpolate(peaks.indices % moduli, peaks.bits)
    return np.hstack([moduli, coefficients]).astype(">u2").tobytes()


def measure_drift(proof: bytes, peaks: Peaks) -> Drift:
    """Compares a proof with the checker's own peaks. A flipped sign is an exponent mismatch."""
    moduli, coefficients = _parse(proof, len(peaks.indices))
    claimed = evaluate(coefficients, peaks.indices % moduli)
    mismatched = claimed >> _MANTISSA_BITS != peaks.bits >> _MANTISSA_BITS
    errors = abs((claimed & _MANTISSA) - (peaks.bits & _MANTISSA)).astype(np.float64)
    errors[mismatched] = np.nan
    errors[mismatched.all(axis=1)] = _MANTISSA
    return Drift(
        exponent_mismatches=int(mismatched.sum(axis=1).max()),
        mantissa_mean=float(np.nanmean(errors, axis=1).max()),
        mantissa_median=float(np.nanmedian(errors, axis=1).max()),
    )


def _moduli(indices: Integers) -> Integers:
    """For each chunk, the largest modulus up to PRIME under which its indices stay distinct."""
    moduli = np.full((len(indices), 1), PRIME, dtype=np.int64)
    while (clashes := (np.diff(np.sort(indices % moduli)) == 0).any(axis=1)).any():
        moduli[clashes] -= 1
        if moduli.min() < _LEAST_MODULUS:
            raise ValueError("no modulus keeps a chunk's indices distinct")
    return moduli


def _parse(proof: bytes, chunks: int) -> tuple[Integers, Integers]:
    if len(proof) != chunks * CHUNK_BYTES:
        raise MalformedProof(f"the proof has {len(proof)} bytes, not {chunks * CHUNK_BYTES}")
    words = np.frombuffer(proof, dtype=">u2").astype(np.int64).reshape(chunks, -1)
    moduli, coefficients = words[:, :1], words[:, 1:]
    if moduli.min() < _LEAST_MODULUS or moduli.max() > PRIME:
        raise MalformedProof("the proof has an invalid modulus")
    if coefficients.max() >= PRIME:
        raise MalformedProof("the proof has a coefficient outside the field")
    return moduli, coefficients
