"""A run's model: its sizes, and the prompts that its chat template builds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import PureWindowsPath
from typing import Any

from tracemill.pipeline.config.models import ModelSettings
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.config.speculation import SpeculationSettings
from tracemill.pipeline.models.chat_format import ChatFormat
from tracemill.pipeline.models.checkpoint import File, local_folder
from tracemill.pipeline.models.drafter import Drafter
from tracemill.pipeline.models.function_format import (
    ToolFormats,
    offer_functions,
    probe_function_formats,
)
from tracemill.pipeline.models.layer_sizes import LayerSizes
from tracemill.pipeline.models.layers import count_layers, size_in
from tracemill.pipeline.models.tool_format import (
    probe_native_format,
    probe_plain_format,
)
from tracemill.pipeline.trace.episode import Episode
from tracemill.tasks.errors import BadTask, InputError, first_line
from tracemill.tasks.layouts.chat import Message, conversation
from tracemill.tasks.task import digest
from tracemill.verifiers.reasoning.formats import THINK, ReasoningFormat
from tracemill.verifiers.reasoning.known import opens_reasoning

_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
_WEIGHT_SIZES = (
    *("num_hidden_layers", "hidden_size", "intermediate_size", "moe_intermediate_size"),
    *("num_attention_heads", "num_key_value_heads", "num_experts", "num_local_experts"),
)
ENDPOINT = "endpoint"
"""Stands for the revision, engine and accelerator, which an endpoint does not tell."""
IMPORTED = "imported"
"""Stands for the revision and the worker of a trace that was made elsewhere."""

Messages = list[dict[str, str]]
Offered = Episode | bool
"""An episode's tools, or whether the Python tool alone is offered."""

_END_OF_MESSAGE = "\ufdd0"
_LONGEST_LEAD = 400


@dataclass(frozen=True)
class Footprint:
    """A model's disk and memory needs. An unknown size is 0, which rules out no node."""

    file_bytes: int = 0
    weight_bytes: int = 0
    """Once loaded in 16 bits, or as they are if the checkpoint is quantised."""
    cache_bytes: int = 0
    """For each token, in the layers with full attention."""
    heads: int = 0
    cache_heads: int = 0
    """Tensor parallelism beyond this many GPUs copies the cache."""
    window: int = 0
    window_bytes: int = 0
    """For each of a trace's last `window` tokens, in the layers with a sliding window."""
    state_bytes: int = 0
    """For each trace, in the recurrent layers."""
    is_quantised: bool = False


def footprint(config: Mapping[str, Any], file_bytes: int) -> Footprint:
    """Estimates sizes from config.json. Without `file_bytes`, it assumes a plain transformer."""
    size, counts = partial(size_in, config), count_layers(config)
    layers, width, heads = map(size, ("num_hidden_layers", "hidden_size", "num_attention_heads"))
    head_size = size("head_dim") or width // max(1, heads)
    cache_heads = size("num_key_value_heads") or heads
    cached = 2 * cache_heads * head_size
    if size("kv_lora_rank"):  # latent attention, as in DeepSeek-R1
        cache_heads, cached = 1, size("kv_lora_rank") + size("qk_rope_head_dim")

    stored = _BYTES.get(str(config.get("dtype") or config.get("torch_dtype")), 2)
    bits = _quantised_bits(config)
    embeddings = size("vocab_size") * width * (1 if config.get("tie_word_embeddings") else 2)
    attention = width * (2 * heads * head_size + cached)
    in_layers = layers * (attention + 3 * width * size("intermediate_size"))
    files = file_bytes or stored * embeddings + in_layers * (bits or 8 * stored) / 8
    return Footprint(
        file_bytes=int(files),
        weight_bytes=int(files if bits else files * 2 / stored),
        cache_bytes=2 * counts.full * cached,
        heads=heads,
        cache_heads=cache_heads,
        window=counts.window,
        window_bytes=2 * counts.sliding * cached,
        state_bytes=counts.state_bytes,
        is_quantised=bool(bits),
    )


def weight_sizes(config: Mapping[str, Any]) -> dict[str, int]:
    """Returns the sizes in config.json that tell a model from the others of its family."""
    return {name: size for name in _WEIGHT_SIZES if (size := size_in(config, name))}


def _quantised_bits(config: Mapping[str, Any]) -> int:
    method = config.get("quantization_config")
    if not isinstance(method, dict):
        return 0
    return method["bits"] if isinstance(method.get("bits"), int) else 8


@dataclass(frozen=True)
class Prompt:
    messages: Messages
    input_ids: list[int]
    reasoning_open: bool


@dataclass(frozen=True)
class Model:
    """A resolved model. Nodes load `location`. Rows show `label`, which is never a path."""

    settings: ModelSettings
    label: str
    location: str
    revision: str
    files: tuple[File, ...] = field(default=(), kw_only=True)
    """Set only for a local folder."""
    template: str
    stop_ids: tuple[int, ...]
    vocabulary: int
    context: int
    sampling: Sampling
    system: str | None
    chat: ChatFormat
    """An endpoint has none."""
    footprint: Footprint
    sizes: Mapping[str, int] = field(default_factory=dict, kw_only=True)
    """Those in config.json that give its weights their shapes."""
    layer_sizes: LayerSizes | None = field(default=None, kw_only=True)
    """Set only if its layers can be divided among contributors."""
    plain_tools: bool = False
    reasoning: ReasoningFormat | None = None
    """None if neither its files nor its settings show one. Any known one is then recognised."""
    drafters: Mapping[SpeculationSettings | None, Drafter] = field(default_factory=dict)
    """By each group's `speculation`, once `with_drafters` has found them."""

    @property
    def tokenizer(self) -> Any:
        return self.chat.whole

    @cached_property
    def key(self) -> str:
        settings = self.settings
        parts = self.revision, settings.quantization, self.template, settings.template_args
        # Later settings count only where set, so that older keys stay as they are.
        cache = settings.kv_cache_dtype and {"kv_cache_dtype": settings.kv_cache_dtype}
        return digest(*parts, *filter(None, [settings.label, cache]), size=12)

    @cached_property
    def tool_formats(self) -> ToolFormats:
        """Learns the tool formats. Raises InputError if the chat template allows no tool use."""

        def render(messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
            return self.chat.render(messages, {**variables, **self.settings.template_args})

        stops = [token for token in map(self.chat.backend.id_to_token, self.stop_ids) if token]
        form = self.reasoning or THINK
        try:
            native = None if self.plain_tools else probe_native_format(render, stops, form)
            python = native or probe_plain_format(render, stops, form)
            plain, own = probe_function_formats(render, stops, form)
        except Exception as error:  # a template may raise anything
            raise InputError(
                f"The chat template of {self.label} allows no second turn: {first_line(error)}. "
                "Use another model, or tasks without tools."
            ) from None
        special = {*self.chat.special_tokens, *stops, form.open.strip(), form.close.strip()}
        reserving = partial(replace, special_tokens=tuple(sorted(special)))
        return ToolFormats(reserving(python), reserving(plain), own and reserving(own))

    def sampling_after(self, prompt: Prompt, budget: int | None = None) -> Sampling | None:
        """Cuts max_tokens to the room that the prompt leaves. Returns None if there is none."""
        room = min(self.context - len(prompt.input_ids), budget or self.context)
        if room < 1:
            return None
        if room >= self.sampling.max_tokens:
            return self.sampling
        return self.sampling.model_copy(update={"max_tokens": room})

    def conversation(self, user_message: str, history: Sequence[Message]) -> Messages:
        return conversation(self.system, history, user_message)

    def prompt(
        self, user_message: str, history: Sequence[Message] = (), tools: Offered = False
    ) -> Prompt:
        """Builds a task's prompt. Raises BadTask if the chat template refuses the history."""
        try:
            return self.render(self.conversation(user_message, history), tools)
        except Exception as error:  # a template may raise anything
            if not history and isinstance(tools, bool):
                raise
            raise BadTask(f"the chat template refuses its messages: {first_line(error)}.") from None

    def render(self, messages: Messages, tools: Offered = False, **variables: Any) -> Prompt:
        if isinstance(tools, bool):
            sent, offered = self.tool_formats.python.offer(messages) if tools else (messages, {})
        else:
            sent, offered = offer_functions(messages, tools)
        text = self.chat.render(sent, variables | offered | self.settings.template_args)
        input_ids = self.chat.backend.encode(text, add_special_tokens=False).ids
        opened = self._opens_reasoning(text, sent, variables | offered)
        return Prompt(messages, input_ids, opened)

    def _opens_reasoning(self, text: str, sent: Messages, variables: Mapping[str, Any]) -> bool:
        """Whether the template opens reasoning. Markers inside the messages do not count."""
        if not opens_reasoning(text[-_LONGEST_LEAD:], self.reasoning):
            return False
        marked = [*sent[:-1], {**sent[-1], "content": sent[-1]["content"] + _END_OF_MESSAGE}]
        text = self.chat.render(marked, {**variables, **self.settings.template_args})
        return opens_reasoning(text.rpartition(_END_OF_MESSAGE)[2], self.reasoning)


class EndpointModel(Model):
    """A model behind an endpoint, whose server has the weights, template and tokenizer."""

    @cached_property
    def key(self) -> str:
        return endpoint_key(self.label)

    @cached_property
    def tool_formats(self) -> ToolFormats:
        return ToolFormats()

    def render(self, messages: Messages, tools: Offered = False, **variables: Any) -> Prompt:
        return Prompt(messages, [], reasoning_open=False)


def endpoint_key(label: str) -> str:
    return digest(ENDPOINT, label, size=12)


@lru_cache(maxsize=1024)
def imported_key(label: str) -> str:
    return digest(IMPORTED, label, size=12)


@lru_cache(maxsize=1024)
def served_name(name: str) -> str:
    """Drops the folders of a path, by which a server that was started from one names its model."""
    path = PureWindowsPath(name)  # which takes either slash
    is_path = path.root or name.startswith((".", "~"))
    return (is_path and path.name) or name


def model_label(settings: ModelSettings) -> str:
    if settings.endpoint:
        return settings.labelled(served_name(settings.name))
    folder = local_folder(settings.name)
    name = folder.name if folder else settings.name
    return settings.labelled(settings.quantised(name))
