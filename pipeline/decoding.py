"""Token ids to text. For the usual byte-level tokenizers a table beats the library."""

from collections.abc import Sequence
from functools import lru_cache

from tokenizers import Tokenizer, decoders

# Such a tokenizer writes each byte as a visible character: its own, or else one from 256 on.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {chr(256 + n): b for n, b in enumerate(_HIDDEN)}


class _Pieces(dict[int, bytes]):
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def __missing__(self, token_id: int) -> bytes:
        token: str = self._tokenizer.id_to_token(token_id) or ""
        try:
            self[token_id] = bytes(_BYTE_OF[character] for character in token)
        except KeyError:  # an added token is plain text
            self[token_id] = token.encode()
        return self[token_id]


@lru_cache(maxsize=16)
def _pieces_of(tokenizer: Tokenizer) -> _Pieces | None:
    return _Pieces(tokenizer) if isinstance(tokenizer.decoder, decoders.ByteLevel) else None


def decode(tokenizer: Tokenizer, ids: Sequence[int]) -> str:
    """Special tokens stay, since some tokenizers mark <think> as one."""
    if (pieces := _pieces_of(tokenizer)) is None:
        return str(tokenizer.decode(ids, skip_special_tokens=False))
    return b"".join(map(pieces.__getitem__, ids)).decode(errors="replace")
