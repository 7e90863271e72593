"""Token ids to text. For the usual byte-level tokenizers a table beats the library."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders

from tracemill.pipeline.trace.packed_ids import Ids, unpack
from tracemill.pipeline.trace.trace import CUT_OFF
from tracemill.verifiers.reasoning.formats import ReasoningFormat
from tracemill.verifiers.reasoning.known import stored_form

# Such a tokenizer writes each byte as a visible character: its own, or else one from 256 on.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {chr(256 + n): b for n, b in enumerate(_HIDDEN)}


class _Pieces:
    """Each token's bytes, looked up when it is first met. Latin-1 text joins faster than bytes."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        size = max(tokenizer.get_vocab().values()) + 1
        self._pieces, self._known = np.empty(size, object), np.zeros(size, bool)

    def join(self, ids: NDArray[np.intp]) -> bytes:
        # A model's vocabulary is often padded with ids that have no token.
        ids = ids[(ids >= 0) & (ids < len(self._known))]
        for new in set(ids[~self._known[ids]].tolist()):
            self._pieces[new], self._known[new] = self._piece(new).decode("latin-1"), True
        return "".join(self._pieces[ids].tolist()).encode("latin-1")

    def _piece(self, token_id: int) -> bytes:
        token: str = self._tokenizer.id_to_token(token_id) or ""
        try:
            return bytes(_BYTE_OF[character] for character in token)
        except KeyError:  # an added token is plain text
            return token.encode()


@lru_cache(maxsize=16)
def _pieces_of(tokenizer: Tokenizer) -> _Pieces | None:
    return _Pieces(tokenizer) if isinstance(tokenizer.decoder, decoders.ByteLevel) else None


def decode(tokenizer: Tokenizer, ids: Ids) -> str:
    """Decodes ids and keeps special tokens, since some tokenizers mark <think> as one."""
    array = np.asarray(ids, np.intp)
    if (pieces := _pieces_of(tokenizer)) is None:
        return str(tokenizer.decode(array.tolist(), skip_special_tokens=False))
    return pieces.join(array).decode(errors="replace")


def written_text(tokenizer: Tokenizer, output_ids: Ids, finish_reason: str) -> str:
    """Decodes a model's output, with its own markers and without its end token."""
    return decode(tokenizer, output_ids if finish_reason in CUT_OFF else output_ids[:-1])


def stored_text(
    tokenizer: Tokenizer | None,
    turn: bytes | str,
    finish_reason: str,
    reasoning_open: bool,
    form: ReasoningFormat | None,
) -> str:
    """Returns the text that is stored for packed ids. An endpoint's text is that already."""
    if isinstance(turn, str):
        return turn
    assert tokenizer is not None
    return stored_form(written_text(tokenizer, unpack(turn), finish_reason), reasoning_open, form)
