"""The soak's tasks, and what the stand-in model writes for each seed."""

import json
import random
import re
from dataclasses import dataclass, replace

from tests.support.episodes import call
from tracemill.verifiers.families.catalog import JUDGED

CUSTOM, PLAYED = "soak_echo", "soak_count"
USERS_CODE = '''\
import time

import tracemill


def check(task, answer):
    return answer.strip() == task.verification_info["word"]


def echo(text: str) -> str:
    """Returns the text.

    Args:
        text: Any.
    """
    time.sleep(0.1)
    return text


class Count(tracemill.Environment):
    def start(self, task, seed):
        self.number, self.steps = task.verification_info["number"], 0
        return f"Seed {seed}."

    def step(self, turn):
        time.sleep(0.1)
        self.said, self.steps = turn.text, self.steps + 1
        return f"{self.number}.{self.steps - 1}" if turn.text == "Next." else None

    def score(self):
        return self.said == f"It is {self.number}."
'''
MARK_DIGITS = 16
HONEST, CHEATED = "1", "9"
"""The first digit of a mark, which is the number that tells one generated text from all others."""

_CASE = re.compile(r"Case (\w+-\d+)\.")
_MARK = re.compile(rf"Draft (\d{{{MARK_DIGITS}}})\.")
_THOUGHT = "Let me look at this once more, and go through it with care. "
_INTENTS = {"right": 12, "wrong": 7, "endless": 1}
_STATUSES = {"right": "correct", "wrong": "incorrect", "endless": "no_answer"}
# Each adds a number to its input. The pause gives a kill the time to find it running.
PROGRAMS = {
    "python": "import time\ntime.sleep(0.03)\nprint(int(input()) + %d)",
    "cpp": '#include <cstdio>\nint main() { int n; scanf("%%d", &n); printf("%%d", n + %d); }',
    "rust": "fn main() {\n let text = std::io::read_to_string(std::io::stdin()).unwrap();\n"
    ' println!("{}", text.trim().parse::<i64>().unwrap() + %d);\n}',
    "javascript": 'console.log(Number(require("fs").readFileSync(0, "utf8")) + %d);',
}


@dataclass(frozen=True)
class Case:
    """`columns` are the task's, but for its id and prompt. Its turns get `results`."""

    columns: dict
    right: str
    wrong: str
    results: tuple[str, ...] = ()


def _case(task_type, info, form, right, wrong, **columns):
    columns |= {"task_type": task_type, "verification_info": info}
    return Case(columns, form.replace("@", str(right)), form.replace("@", str(wrong)))


def _gold(task_type, form, right, wrong, key="ground_truth"):
    return _case(task_type, {key: right}, form, right, wrong)


def _program(task_type, language, n):
    tests = [{"input": f"{each}\n", "output": f"{each + n}\n"} for each in (1, 20)]
    info, source = {"language": language, "test_cases": tests}, PROGRAMS[language]
    return _case(task_type, info, f"```{language}\n@\n```", source % n, source % (n + 1))


def _asserts(n):
    info = {"entry_points": ["f"], "tests": [f"for x in range(3):\n    assert f(x) == x + {n}"]}
    return _case("code_asserts", info, "```python\ndef f(x):\n    return x + @\n```", n, n + 1)


def _pydantic(task_type, n):
    source = "from pydantic import BaseModel\nclass Count(BaseModel):\n    count: int"
    info = {"pydantic_config": source, "model_name": "Count"}
    return _case(task_type, info, '{"count": @}', n, '"many"')


def _gym(n):
    entry = {"answer": str(n), "metadata": {}}
    info = {"reasoning_gym_dataset": "leg_counting", "reasoning_gym_entry": entry}
    return _case("reasoning_gym", info, "Final Answer: @", n, n + 1)


def _diff(n):
    return f"--- a/size.py\n+++ b/size.py\n@@ -1 +1 @@\n-size = None\n+size = {n}"


def _in_tags(task_type, tag, right, wrong):
    return _gold(task_type, f"<{tag}>\n@\n</{tag}>", right, wrong)


def _with_turns(case, count, n):
    return replace(case, results=tuple(f"{n}.{turn}" for turn in range(count)))


def _with_tool(calls, n, tool="python"):
    info = {"ground_truth": str(n)}
    case = _case("verifiable_math", info, r"It is $\boxed{@}$.", n, n + 1, tools=tool)
    return _with_turns(case, calls, n)


def _played(steps, n):
    return _with_turns(_case(PLAYED, {"number": n}, "It is @.", n, n + 1), steps, n)


_KINDS = {
    "math": lambda n: _gold("verifiable_math", r"It is $\boxed{@}$.", rf"\frac{{{n}}}{{7}}", n + 1),
    **{name: lambda n, name=name: _program("verifiable_code", name, n) for name in PROGRAMS},
    "all_tests": lambda n: _program("prime_rl_code", "python", n),
    "asserts": _asserts,
    "prediction": lambda n: _gold("code_output_prediction", '{"output": "@"}', f"a{n}", "b"),
    "understanding": lambda n: _gold(
        "verifiable_code_understanding", '{"output": "@"}', f"a{n}", "b"
    ),
    # The judge of tests.support.judged goes by the word "$bad".
    "judged": lambda n: _case(JUDGED, {}, "It is @.", n, "$bad", gold_standard_solution=f"{n}."),
    "choice": lambda n: _gold("multiple_choice", "Answer: @", "ABCD"[n % 4], "BCDA"[n % 4]),
    "ifeval": lambda n: _case(
        "ifeval",
        {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]},
        "It rains@ so we stay in.",
        "",
        ",",
    ),
    "gym": _gym,
    "json": lambda n: _gold("complex_json_output", "@", json.dumps({"n": [n]}), '{"n": []}'),
    "pydantic": lambda n: _pydantic("pydantic_adherance", n),
    "pydantic_respelt": lambda n: _pydantic("pydantic_adherence", n),
    "unscramble": lambda n: _in_tags(
        "unscramble_sentence", "unscrambled_text", f"1. Go.\n2. Buy {n}.", f"1. Buy {n}.\n2. Go."
    ),
    "tree": lambda n: _in_tags(
        "ascii_tree_formatting", "ascii_formatted", f"root\n  |--a\n  |--{n}", "root\n  |--b"
    ),
    "formatask": lambda n: _in_tags("formatask", "extracted_formatted", f"**Room {n}**", "Hall"),
    "diff": lambda n: _gold("git_diff", "```diff\n@\n```", _diff(n), _diff(n + 1), "golden_diff"),
    "reverse": lambda n: _in_tags("reverse_text", "answer", f"Room {n}"[::-1], "Hall"),
    "unchecked": lambda n: _case("no_verification", {}, "It is @.", n, n + 1),
    "null_reward": lambda n: _case("null_reward", {}, "It is @.", n, n + 1),
    **{f"tool{calls}": lambda n, calls=calls: _with_tool(calls, n) for calls in (1, 2, 3)},
    "function": lambda n: _with_tool(1, n, "echo"),
    **{f"played{steps}": lambda n, steps=steps: _played(steps, n) for steps in (1, 3)},
    "custom": lambda n: _case(CUSTOM, {"word": f"w{n}"}, "@", f"w{n}", "other"),
}
KINDS = tuple(_KINDS)


def case_of(problem_id):
    kind, number = problem_id.split("-")
    return _KINDS[kind](int(number))


def task_row(problem_id):
    prompt = f"Case {problem_id}. Answer it."
    return {"problem_id": problem_id, "prompt": prompt, **case_of(problem_id).columns}


def problem_in(prompt):
    """None for a worker's trial."""
    return found[1] if (found := _CASE.search(prompt)) else None


def marks_in(text):
    return _MARK.findall(text)


def _intent(seed):
    return random.Random(seed).choices(list(_INTENTS), list(_INTENTS.values()))[0]


def turn(problem_id, seed, mark, number):
    """`number` counts the turns before it."""
    case = case_of(problem_id)
    if not (results := case.results[number:]):
        return response(problem_id, seed, mark)
    actions = {
        "python": f"<python>\nimport time\ntime.sleep(0.1)\nprint({results[0]!r})\n</python>",
        "echo": call("echo", text=results[0]),
        None: "Next.",
    }
    return f"<think>Draft {mark}.</think>\n{actions[case.columns.get('tools')]}"


def response(problem_id, seed, mark):
    """The last turn. An endless one is longer than any budget of the soak's."""
    intent, case = _intent(seed), case_of(problem_id)
    thoughts = 100 if intent == "endless" else 5 + seed % 40
    answer = case.right if intent == "right" else case.wrong
    return f"<think>Draft {mark}. {_THOUGHT * thoughts}</think>\n{answer}"


def meant_status(problem_id, seed):
    unchecked = case_of(problem_id).columns["task_type"] in ("no_verification", "null_reward")
    return "unverified" if unchecked else _STATUSES[_intent(seed)]
