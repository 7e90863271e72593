"""What a TRL trainer knows of a completion, and does not pass to its reward functions."""

from typing import Any, Self

from tracemill.verifiers.response import Response
from tracemill.verifiers.rewards.completions import opens_reasoning, response_of

_NEEDED = ("processing_class", "chat_template_kwargs", "eos_token_ids", "max_completion_length")
_TAGS = ("<think>", "</think>")


class Trainer:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        added = self._tokenizer.added_tokens_decoder.items()
        self._hidden = {at for at, token in added if token.special and token.content not in _TAGS}

    @classmethod
    def behind(cls, log_metric: object) -> Self | None:
        """`log_metric` is a method of the trainer, and so the one way to its chat template."""
        trainer = getattr(log_metric, "__self__", None)
        return cls(trainer) if all(hasattr(trainer, name) for name in _NEEDED) else None

    def opens_reasoning(self, prompt: object) -> bool:
        if not isinstance(prompt, list):
            return False
        return opens_reasoning(
            self._trainer.processing_class.apply_chat_template(
                prompt,
                chat_template=getattr(self._trainer, "chat_template", None),
                add_generation_prompt=True,
                tokenize=False,
                **self._trainer.chat_template_kwargs,
            )
        )

    def response(self, completion: Any, ids: list[int], reasoning_open: bool) -> Response:
        """Decoding drops think tags that are special tokens, and parsing those around nothing."""
        ending = self._finish_reason(ids)
        response = response_of(completion, ending, reasoning_open)
        written = self._tokenizer.decode([each for each in ids if each not in self._hidden])
        if isinstance(completion, list) and len(completion) > 1:
            # The ids hold the opening of each later turn, and what the tools said.
            is_open = written.rfind("<think>") > written.rfind("</think>")
            return response_of(completion, ending, is_open)
        if response.text and not response.has_reasoning and any(tag in written for tag in _TAGS):
            return response_of(written, ending, reasoning_open)
        return response

    def _finish_reason(self, ids: list[int]) -> str:
        """A stop string also leaves no end token, but comes before the limit."""
        ends = (*self._trainer.eos_token_ids, self._tokenizer.pad_token_id)
        is_full = len(ids) >= (self._trainer.max_completion_length or 0)
        return "length" if ids and ids[-1] not in ends and is_full else "stop"
