"""Tiny random models of real architectures, with a byte-level tokenizer and a given template."""

import json

from tokenizers import AddedToken, ByteLevelBPETokenizer

PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "
VOCABULARY = 512

_TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 0,
}
_WINDOWED = {"sliding_window": 48, "layer_types": ["sliding_attention", "full_attention"]}
_VISION = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
_SIGHT = _VISION | {"num_attention_heads": 1, "image_size": 28, "patch_size": 14}
_DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
ARCHITECTURES = {
    "llama": _TEXT,
    "qwen3_moe": _TEXT | _EXPERTS | {"num_experts": 4},
    "glm4_moe": _TEXT | _EXPERTS | {"n_routed_experts": 4, "first_k_dense_replace": 1},
    **dict.fromkeys(("seed_oss", "qwen2", "qwen3"), _TEXT),
    "mistral": _TEXT | {"sliding_window": 48},
    "deepseek_v3": _TEXT
    | _EXPERTS
    | {"n_routed_experts": 4, "first_k_dense_replace": 1, "n_group": 2, "topk_group": 1}
    | {"q_lora_rank": 64, "kv_lora_rank": 64, "qk_nope_head_dim": 64, "v_head_dim": 32},
    "gpt_oss": _TEXT | _WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "gemma3": {"text_config": _TEXT | _WINDOWED, "vision_config": _SIGHT, "mm_tokens_per_image": 4},
    "gemma4": {
        "text_config": _TEXT
        | _WINDOWED
        | {"global_head_dim": 64, "hidden_size_per_layer_input": 0}
        | {"vocab_size_per_layer_input": VOCABULARY},
        "vision_config": _VISION
        | {"num_attention_heads": 1, "num_key_value_heads": 1, "position_embedding_size": 64},
    },
    "mistral3": {
        "text_config": _TEXT | {"model_type": "mistral", "sliding_window": None},
        "vision_config": _SIGHT | {"model_type": "pixtral"},
        "image_token_index": 2,
    },
    "qwen3_5": {
        "text_config": _TEXT | _DELTA_NET,
        "vision_config": {"depth": 1, "hidden_size": 64, "intermediate_size": 32}
        | {"num_heads": 1, "out_hidden_size": 128},
    },
}


def write_tokenizer(folder, template=PLAIN, special=(), added=(), end="</s>", **config):
    """One token for each byte, and the given ones. `config` goes into tokenizer_config.json."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], special_tokens=["<s>", end], show_progress=False)
    tokenizer.add_special_tokens([each for each in special if each != end])
    tokenizer.add_tokens([AddedToken(each, normalized=False) for each in added])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "TokenizersBackend", "bos_token": "<s>", "eos_token": end} | config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder


def write_weightless(folder, *words, model_type="llama", **named):
    """Enough to be resolved, for tests that script its output."""
    write_tokenizer(folder, *words, **named)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "model.safetensors").write_bytes(b"weights")
    return folder


def write_model(folder, architecture="llama", *words, layers=2, shard="1GB", **named):
    import transformers as hf

    depth = {"num_hidden_layers": layers} if layers != 2 else {}
    config = hf.AutoConfig.for_model(architecture, **ARCHITECTURES[architecture] | depth)
    config.tie_word_embeddings = False  # or a random model would only repeat its input
    is_wrapped = "text_config" in ARCHITECTURES[architecture]
    hf.set_seed(0)
    auto = hf.AutoModelForImageTextToText if is_wrapped else hf.AutoModelForCausalLM
    auto.from_config(config).save_pretrained(folder, max_shard_size=shard)
    return write_tokenizer(folder, *words, **named)
