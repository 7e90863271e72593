"""Lets PyPI's torchvision be imported beside a CPU build of torch, which cannot load its kernels.

vLLM's multimodal wrappers import it, and never call it for text.
"""

import sys
from types import ModuleType

sys.modules["torchvision._meta_registrations"] = ModuleType("torchvision._meta_registrations")
