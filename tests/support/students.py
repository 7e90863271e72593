"""Small models to be trained, with a chat template of the test's choice."""

from tokenizers import ByteLevelBPETokenizer

KEEPS = """\
{% for turn in messages %}<|im_start|>{{ turn.role }}
{{ turn.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
# As R1's does, it cuts an answer at the end of its reasoning, and opens the next one's itself.
DROPS = KEEPS.replace("turn.content", "turn.content.split('</think>')[-1]").replace(
    "assistant\n", "assistant\n<think>\n"
)


def write_student(folder, template, texts=()):
    """With `texts`, it has weights, and a vocabulary so small that a CPU holds their logits."""
    from transformers import PreTrainedTokenizerFast

    learnt = ByteLevelBPETokenizer()
    marks = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
    learnt.train_from_iterator(texts, 1000, show_progress=False, special_tokens=[*marks.values()])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=learnt._tokenizer, **marks)
    tokenizer.save_pretrained(folder)
    (folder / "chat_template.jinja").write_text(template)
    if texts:
        from transformers import LlamaConfig, LlamaForCausalLM, set_seed

        set_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 32, "max_position_embeddings": 2**16}
        layers = {"num_hidden_layers": 1, "num_attention_heads": 1}
        config = LlamaConfig(vocab_size=len(tokenizer), **sizes, **layers)
        LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


def write_tiny_smollm(folder):
    """SmolLM2's tokenizer on one random layer, which is wide enough for proofs."""
    from transformers import LlamaConfig, LlamaForCausalLM, set_seed

    from tests.support.models import resolved

    tokenizer = resolved().tokenizer
    tokenizer.save_pretrained(folder)
    set_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 32, "vocab_size": len(tokenizer)}
    config = LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=1)
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder
