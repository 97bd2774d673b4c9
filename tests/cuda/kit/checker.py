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

from . import devices, libraries
from .plan import FAILED, PASSED, SKIPPED, Plan

SECONDS_FOR_A_CHECK = 150


def attempt(name, check, device):
    try:
        torch.manual_seed(0)
        with torch.no_grad(), libraries.expecting(are_used=not name.endswith("-own")):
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


def main(plan, parts):
    warnings.simplefilter("ignore")
    device = devices.open_device(plan)
    for part in parts:
        found = importlib.import_module(f".{part}", __package__).checks(device, plan)
        checks = {name: check for name, check in found if plan.wants(name)}
        plan.record(part=part, planned=len(checks))
        for name, check in checks.items():
            if time.monotonic() > plan.checks_end or not plan.claim(part, name):
                continue
            start = time.monotonic()
            signal.alarm(SECONDS_FOR_A_CHECK * (4 if plan.rehearsal else 1))
            verdict, detail = attempt(name, check, device)
            signal.alarm(0)
            took = round(time.monotonic() - start, 1)
            plan.record(part=part, name=name, verdict=verdict, detail=detail, took=took)
            plan.current(os.getpid()).unlink()
            if verdict == FAILED and not device.is_usable():
                os._exit(os.EX_TEMPFAIL)


if __name__ == "__main__":
    main(Plan.parse(sys.argv[1]), sys.argv[2:])
