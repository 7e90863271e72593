"""Tells which of the tasks' other columns should not be published unless their owner asks."""

import re

from tracemill.pipeline.store.private_text import has_opaque_token, looks_private

LONGEST = 400
"""Characters in a short value."""

SECRET, PERSONAL = "its name suggests a secret", "its name suggests personal data"
PRIVATE_VALUE = "a value looks like a key, a path or personal data"
OPAQUE = "a value is neither words nor a number, and may be a key"

# Names are in lower case, so `correctOption` has no gap. A short word could be part of any other,
# so it only counts beside a gap or one of these words.
_START = (
    r"(?:^|[\W\d_]|is|has|true|final|right|best|gold|unit|public|private|hidden|class|human|model"
    r"|client|user|remote|source|src|dest|dst|host|server|login|customer|patient|employee|student)"
)
_END = (
    r"s?(?![a-z])|s?(?:option|choice|letter|index|idx|value|label|text|output|input|response|code"
    r"|case|list|string|str|number|num|no|id|name|standard|program|script|header|hash|addr|v)"
    r"s?(?![a-z])"
)
_ANSWER = (
    r"(?:(?:answer|(?<!re)solution|expected|explanation|rationale|rubric|groundtruth)s?+"
    rf"|{_START}(?:gold|golden(?=[a-z])|truth|(?:in)?correct(?:ness)?|label|target|hint|result"
    rf"|reference|verdict|cot|test|checker|assert)(?:{_END})"
    r"|(?:right|true|best)_?(?:option|choice))(?!_?(?:type|format|year))"
)
_PRIVATE_NAMES = {
    SECRET: (
        r"secret|pass(?:w|_?phrase|code)|credential|confidential|private|hidden|internal"
        r"|(?:api|access|auth|ssh|signing)_?key|(?:api|access|auth|refresh|session)_?token"
        r"|(?:token|(?<!mon|don|tur|hoc|joc)key|auth|cookies?|pwd)$"
        r"|(?:^|[\W\d_])(?:pw|pin|otp|login|creds?)(?:$|[\W\d_])"
        r"|(?:^|(?:db|user|admin|root|smtp|ftp|ssh|wifi)_?)pass$"
        r"|authori[sz]ation|bearer|jwt|session_?id|auth_?(?:header|code)|connection_?string"
    ),
    PERSONAL: (
        r"e_?mail|birth|passport|surname|(?<!micro)(?<!homo)phone(?!m|tic)|addr(?!essed)"
        rf"|{_START}(?:mobile|ssn|dob|iban|ip)(?:{_END})|social_?security|credit_?card"
        r"|(?:card|account|contact)_?(?:number|num|no)(?![a-z])|(?:zip|post|postal)_?code"
        r"|(?:first|last|full|real|user|student|customer|patient|employee)_?(?:name|id)"
        r"|(?:given|middle|maiden|nick|contact|host)_?name"
    ),
}


def risk_in_name(name: str) -> str | None:
    is_answer = re.search(_ANSWER, name)
    return _private_name(name) or ("its name suggests an answer or a test" if is_answer else None)


def risk_in_value(value: object) -> str | None:
    if isinstance(value, dict | list):
        return "it holds lists or mappings"
    if not isinstance(value, str):
        return None
    if len(value) > LONGEST:
        return f"a value has over {LONGEST} characters"
    return PRIVATE_VALUE if looks_private(value) else None


def private_in(name: str, value: object) -> str | None:
    """Returns why a column looks secret or personal, at any length or depth. An answer does not."""
    return _private_name(name) or (PRIVATE_VALUE if _holds_private(value) else None)


def _private_name(name: str) -> str | None:
    return next((risk for risk, form in _PRIVATE_NAMES.items() if re.search(form, name)), None)


def _holds_private(value: object) -> bool:
    if isinstance(value, dict):
        return any(private_in(key.lower(), [key, each]) for key, each in value.items())
    if isinstance(value, list):
        return any(map(_holds_private, value))
    return isinstance(value, str) and (looks_private(value) or has_opaque_token(value))
