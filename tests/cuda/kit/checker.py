"""A process that takes whichever check no other has taken, until there are none or time is up."""

import importlib
import os
import signal
import sys
import time
import traceback
import unittest
import warnings

import torch

from . import devices
from .plan import CHECKS, FAILED, PASSED, SKIPPED, Plan

SECONDS_FOR_A_CHECK = 150


def attempt(check, device):
    try:
        torch.manual_seed(0)
        with torch.no_grad():
            note = check()
        device.synchronize()
    except (unittest.SkipTest, ModuleNotFoundError) as reason:
        # Some models come from timm, which a host need not have.
        if getattr(reason, "name", "timm") == "timm":
            return SKIPPED, str(reason)
        return FAILED, str(reason)
    except Exception as error:
        traceback.print_exc()
        return FAILED, f"{type(error).__name__}: {error}"
    return PASSED, note or ""


def main(plan):
    # The contestants' compilers come first, since they take longest.
    os.nice(0 if plan.rehearsal else 5)
    warnings.simplefilter("ignore")
    device = devices.open_device(plan)
    for part in filter(plan.parts.__contains__, CHECKS):
        found = importlib.import_module(f".{part}", __package__).checks(device, plan)
        checks = {name: check for name, check in found if plan.wants(name)}
        plan.record(part=part, planned=len(checks))
        for name, check in checks.items():
            if time.monotonic() > plan.deadline(part) or not plan.claim(part, name):
                continue
            start = time.monotonic()
            signal.alarm(SECONDS_FOR_A_CHECK * (4 if plan.rehearsal else 1))
            verdict, detail = attempt(check, device)
            signal.alarm(0)
            took = round(time.monotonic() - start, 1)
            plan.record(part=part, name=name, verdict=verdict, detail=detail, took=took)
            plan.current(os.getpid()).unlink()
            if verdict == FAILED and not device.is_usable():
                os._exit(os.EX_TEMPFAIL)


if __name__ == "__main__":
    main(Plan.parse(sys.argv[1]))
