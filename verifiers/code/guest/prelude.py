"""Names that a function may use without importing them."""

import bisect
import builtins
import collections
import copy
import functools
import heapq
import itertools
import json
import math
import operator
import random
import re
import site
import string
import sys
import typing
from types import ModuleType


def _public(*modules: ModuleType) -> dict[str, object]:
    return {
        name: getattr(module, name)
        for module in modules
        for name in getattr(module, "__all__", None) or vars(module)
        if not name.startswith("_")
    }


# The interpreter starts without `site`, which is where exit() and quit() come from.
site.setquit()

# Each stands in for the builtins, so a name that a program lacks is never taken as its answer.
TYPES = _public(typing, collections) | vars(builtins)

# Sites that test by calling a function import these too.
_OPENED = (bisect, copy, functools, heapq, itertools, operator, math, random, string)
_MODULES = (*_OPENED, collections, json, re, sys, typing)
ALGORITHMS = _public(*_OPENED) | {module.__name__: module for module in _MODULES} | TYPES
ALGORITHMS["maxsize"] = sys.maxsize
