"""Makes a chat template mark the model's own tokens, which `assistant_only_loss` needs."""

import json

from tracemill.pipeline.models.chat_format import GENERATION_TAG


def has_masks(template: str) -> bool:
    return bool(GENERATION_TAG.search(template))


def with_masks(template: str, end_token: str) -> str:
    """Returns a template that writes the same text, with each of the model's turns marked.

    A turn starts where the messages before it end, and ends where it would as the last message.
    If the template writes a last message differently, the turn ends with the next `end_token`.
    A turn of weight 0 is a task's history, and is not marked.
    """
    unmarked = GENERATION_TAG.sub(
        lambda m: m[1] + ("endif" if m[2] else "if true") + m[3], template
    )
    end = json.dumps(end_token)
    return f"""\
{{%- macro own_template(messages, add_generation_prompt) %}}
{unmarked.removesuffix(chr(10))}{{% endmacro -%}}
{{%- set masked = namespace(text=own_template(messages, add_generation_prompt), done=0) -%}}
{{%- for message in messages -%}}
{{%- if message['role'] == 'assistant' and message['weight'] != 0 and not loop.first -%}}
{{%- set before = own_template(messages[:loop.index0], true) -%}}
{{%- if not masked.text.startswith(before) -%}}
{{%- set before = own_template(messages[:loop.index0], false) -%}}
{{%- endif -%}}
{{%- set through = own_template(messages[:loop.index], false).rstrip() -%}}
{{%- if not masked.text.startswith(before) -%}}
{{{{- raise_exception("The template changes earlier turns, so the model's cannot be marked.") -}}}}
{{%- elif masked.text.startswith(through) -%}}
{{%- set stop = through | length -%}}
{{%- else -%}}
{{%- set stop = masked.text.index({end}, before | length) + {len(end_token)} -%}}
{{%- endif -%}}
{{{{- masked.text[masked.done:before | length] -}}}}
{{%- generation -%}}{{{{- masked.text[before | length:stop] -}}}}{{%- endgeneration -%}}
{{%- set masked.done = stop -%}}
{{%- endif -%}}
{{%- endfor -%}}
{{{{- masked.text[masked.done:] -}}}}"""
