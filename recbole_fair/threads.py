"""How torch's idle threads wait. OpenMP reads this when torch is first imported, and it changes no result.

By default they spin for milliseconds, and with another job on the cores they keep the thread that they wait
for from running.
"""

import os
import sys

# Enough spins to bridge the gap between two operations, and so few that a busy machine hardly notices.
QUIET_SPINS, BUSY_SPINS = "5000", "500"
BUSY_PERCENT = 40

_is_ours_to_set = not os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"}


def wait_briefly() -> None:
    """Make idle threads sleep after a short spin, unless the user has set how they wait."""
    if _is_ours_to_set:
        os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT=QUIET_SPINS)


def yield_to_other_jobs() -> None:
    """Watches the machine for a tenth of a second, which only work that loads torch should pay for."""
    import psutil

    if _is_ours_to_set and "torch" not in sys.modules and psutil.cpu_percent(0.1) > BUSY_PERCENT:
        os.environ["GOMP_SPINCOUNT"] = BUSY_SPINS
