"""Whether the memory of processes that live long is level.

For 40% of the soak the coordinator, the gateway, one verifier and one worker are spared. From the
second fifth of that stretch to the last, none may grow by over 10% or 16 MB, whichever is more. In
a soak of a few minutes, the coordinator's warm-up can look like growth.
"""

from collections import defaultdict
from contextlib import suppress
from statistics import median

import psutil

MOST_SHARE, MOST_MB = 0.1, 16
"""A process may grow by the larger of these."""


class Memory:
    def __init__(self):
        self.samples = defaultdict(list)
        """By role, the resident megabytes of the one process that is spared."""
        self.peaks = defaultdict(float)

    def sample(self, by_role, spared):
        for role, processes in by_role.items():
            for process in processes:
                with suppress(psutil.Error):
                    megabytes = process.memory_info().rss / 2**20
                    self.peaks[role] = max(self.peaks[role], megabytes)
                    if spared.get(role) == process:
                        self.samples[role].append(megabytes)

    def levels(self):
        """By role, early and late. The first fifth is left out, as caches fill in it."""
        fifths = {role: len(samples) // 5 for role, samples in self.samples.items()}
        return {
            role: (median(self.samples[role][n : 2 * n]), median(self.samples[role][-n:]))
            for role, n in fifths.items()
            if n
        }

    def faults(self, roles):
        levels = self.levels()
        return [
            f"The {role}'s memory was not measured." for role in roles if role not in levels
        ] + [
            f"The {role}'s memory grew from {early:.0f} MB to {late:.0f} MB."
            for role, (early, late) in levels.items()
            if late - early > max(MOST_MB, MOST_SHARE * early)
        ]
