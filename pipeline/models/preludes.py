"""Jinja that goes before a chat template, so that it writes a trainer's `tool_calls`."""

import json

from tracemill.pipeline.models.function_calls import JSON_CALLS
from tracemill.pipeline.models.function_format import AFTER_SCHEMAS, BEFORE_SCHEMAS, RESULT_TAGS
from tracemill.pipeline.models.tool_format import OFFER, OUTPUT_TAGS, SYNTAX
from tracemill.verifiers.python_tool import SCHEMA
from tracemill.verifiers.reasoning.learning import FIELDS

_JSON_CALL = (
    f"{json.dumps(JSON_CALLS.opening)} + dict(name=call['function']['name'], "
    f"arguments=call['function']['arguments']) | tojson + {json.dumps(JSON_CALLS.closing)}"
)
_WITH_REASONING = f"""\
{{%- set turn.message = dict(role=turn.role, content=turn.text) -%}}
{{%- for field in {json.dumps(FIELDS)} if message[field] -%}}
{{%- set turn.message = dict(turn.message, **{{field: message[field]}}) -%}}
{{%- endfor -%}}
{{%- set plain.messages = plain.messages + [turn.message] -%}}
{{%- endfor -%}}
{{%- set messages = plain.messages -%}}
"""

CALLS_IN_TEXT = f"""\
{{%- set plain = namespace(messages=[]) -%}}
{{%- for message in messages -%}}
{{%- set turn = namespace(role=message['role'], text=message['content'] or '') -%}}
{{%- for call in message['tool_calls'] or [] -%}}
{{%- set turn.text = turn.text + ('\\n' if turn.text else '') + {_JSON_CALL} -%}}
{{%- endfor -%}}
{_WITH_REASONING}"""
"""For a template that offers tools and shows their results, but leaves the calls out."""

IN_PLAIN_TEXT = f"""\
{{%- set plain = namespace(messages=[], asked=0, begun=false, offer='') -%}}
{{%- set plain.python = tools and tools | length == 1
    and tools[0]['function']['description'] == {json.dumps(SCHEMA["function"]["description"])} -%}}
{{%- set plain.tags = {json.dumps(OUTPUT_TAGS)} if plain.python else {json.dumps(RESULT_TAGS)} -%}}
{{%- if plain.python -%}}
{{%- set plain.offer = {json.dumps(OFFER)} -%}}
{{%- elif tools -%}}
{{%- set plain.offer = {json.dumps(BEFORE_SCHEMAS)}
    + tools | map(attribute='function') | map('tojson') | join('\\n')
    + {json.dumps(AFTER_SCHEMAS)} -%}}
{{%- endif -%}}
{{%- for message in messages -%}}
{{%- set plain.begun = plain.begun or message['tool_calls']
    or not plain.python and message['role'] == 'assistant' and message['weight'] != 0 -%}}
{{%- if message['role'] == 'user' and not plain.begun -%}}
{{%- set plain.asked = loop.index -%}}
{{%- endif -%}}
{{%- endfor -%}}
{{%- for message in messages -%}}
{{%- set turn = namespace(role=message['role'], text=message['content'] or '') -%}}
{{%- if loop.index == plain.asked -%}}
{{%- set turn.text = turn.text + plain.offer -%}}
{{%- endif -%}}
{{%- for call in message['tool_calls'] or [] -%}}
{{%- set turn.text = turn.text + ('\\n' if turn.text else '') + (
    {json.dumps(SYNTAX.opening)} + call['function']['arguments']['code']
    + {json.dumps(SYNTAX.closing)} if plain.python else {_JSON_CALL}) -%}}
{{%- endfor -%}}
{{%- if turn.role == 'tool' -%}}
{{%- set turn.role = 'user' -%}}
{{%- set turn.text = plain.tags[0] + turn.text + plain.tags[1] -%}}
{{%- if loop.previtem['role'] == 'tool' -%}}
{{%- set turn.text = plain.messages[-1]['content'] + '\\n' + turn.text -%}}
{{%- set plain.messages = plain.messages[:-1] -%}}
{{%- endif -%}}
{{%- endif -%}}
{_WITH_REASONING}{{%- set tools = none -%}}
"""
"""For a template that knows no tools. It writes what a run sends to such a model."""
