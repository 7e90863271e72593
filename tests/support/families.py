"""Today's reasoning models: their real chat templates, and how each writes a turn."""

import os
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.tiny_models import write_weightless


@dataclass(frozen=True)
class Family:
    source: str
    """A template of TRL's, or a file in the folder that TRACEMILL_TEMPLATES names."""
    end: str
    turn: str
    """What it writes after its prompt, with a place for the reasoning and one for the answer."""
    tokens: tuple = ("<think>", "</think>")
    args: dict = field(default_factory=dict)
    student: str = "tags"

    @property
    def template(self):
        if self.source == "mistral-common":
            return _magistral()
        if not self.source.endswith(".jinja"):
            return trl_template(self.source)
        if not (folder := os.environ.get("TRACEMILL_TEMPLATES")):
            pytest.skip("TRACEMILL_TEMPLATES names no copy of llama.cpp's models/templates")
        return Path(folder, self.source).read_text()

    def write(self, folder):
        return write_weightless(folder, self.template, special=self.tokens, end=self.end)


def trl_template(name):
    return (Path(find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja").read_text()


def renderer(text):
    from transformers.utils.chat_template_utils import render_jinja_template

    def render(messages, variables):
        marks = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
        return render_jinja_template([messages], chat_template=text, **marks | variables)[0][0]

    return render


def _magistral():
    """Mistral's own library writes the template for each version of its tokenizer."""
    pytest.importorskip("mistral_common")
    from mistral_common.integrations.chat_templates.chat_templates import generate_chat_template
    from mistral_common.tokens.tokenizers.base import TokenizerVersion

    return generate_chat_template(
        False, TokenizerVersion.v13, True, False, True, None, False, True, None, None, None
    )


_DEEPSEEK, _CHATML = "<｜end▁of▁sentence｜>", "<|im_end|>"
_OPENED, _UNOPENED = "{}</think>{}", "<think>{}</think>{}"
FAMILIES = {
    "DeepSeek-R1": Family("deepseekv3", _DEEPSEEK, _OPENED),
    "DeepSeek-V3.1": Family("deepseekv3_v5", _DEEPSEEK, _OPENED, args={"thinking": True}),
    "Qwen3": Family("qwen3", _CHATML, _UNOPENED, args={"enable_thinking": True}),
    "Qwen3.5": Family("qwen3_5_think", _CHATML, _OPENED),
    "GLM": Family("glm4_7", "<|user|>", _OPENED),
    "Kimi": Family("Kimi-K2-Thinking.jinja", _CHATML, _UNOPENED),
    "gpt-oss": Family(
        "gptoss",
        "<|return|>",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
        ("<|channel|>", "<|message|>", "<|start|>", "<|end|>"),
        {"reasoning_effort": "high"},
        student="thinking",
    ),
    "Gemma 4": Family(
        "gemma4_v10",
        "<turn|>",
        "<|channel>thought\n{}<channel|>{}",
        ("<|channel>", "<channel|>", "<|think|>", "<|turn>"),
        {"enable_thinking": True},
        student="reasoning_content",
    ),
    "Magistral": Family(
        "mistral-common",
        "</s>",
        "[THINK]{}[/THINK]{}",
        ("[THINK]", "[/THINK]", "[INST]", "[/INST]"),
        student="reasoning_content",
    ),
    "Seed-OSS": Family(
        "ByteDance-Seed-OSS.jinja",
        "<seed:eos>",
        "<seed:think>{}</seed:think>{}",
        ("<seed:think>", "</seed:think>", "<seed:bos>"),
        student="reasoning_content",
    ),
    "SmolLM3": Family("smollm3", _CHATML, _UNOPENED, args={"enable_thinking": True}),
}

ON_VLLM = {
    "Qwen3": ("qwen3_moe", "float32"),
    "Qwen3.5": ("qwen3_5", "bfloat16"),
    "GLM": ("glm4_moe", "float32"),
    "gpt-oss": ("gpt_oss", "bfloat16"),
    "Gemma 4": ("gemma4", "float32"),
    "Magistral": ("mistral3", "float32"),
    "Seed-OSS": ("seed_oss", "float32"),
}
"""The architectures that vLLM's CPU build runs, each with a precision that it has for them."""
