import argparse
import collections
import fnmatch
import multiprocessing
import os
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import huggingface_hub
import torch
import transformers

from . import __doc__ as usage
from .compare import CACHES, verdict
from .models import TYPES


def caches_for(name, options):
    if options.cache == "both" or (options.cache is None and options.eager):
        return CACHES
    return [options.cache or CACHES[zlib.crc32(name.encode()) % 2]]


def main():
    parser = argparse.ArgumentParser(
        "./dev decoders", description=usage, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("types", nargs="*", default=["*"], help="which may hold wildcards")
    parser.add_argument("--cache", choices=[*CACHES, "both"])
    parser.add_argument("--eager", action="store_true", help="export and compile nothing")
    parser.add_argument("--jobs", type=int, default=os.environ.get("AOTC_JOBS", os.cpu_count()))
    options = parser.parse_args()
    for pattern in options.types:
        if not fnmatch.filter(TYPES, pattern):
            parser.error(f"transformers has no causal model type {pattern}")
    names = [x for x in TYPES if any(fnmatch.fnmatch(x, pattern) for pattern in options.types)]

    huggingface_hub.constants.HF_HUB_OFFLINE = True  # Some models would look for kernels there.
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    counts = collections.Counter(right=0, refused=0, wrong=0, unmade=0)
    caches = [caches_for(name, options) for name in names]
    # Forked workers have no need to import anything again.
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as workers:
        verdicts = workers.map(verdict, names, caches, repeat(options.eager))
        for name, (kind, details) in zip(names, verdicts, strict=True):
            print(f"{kind:8} {name}: {details}", flush=True)
            counts[kind] += 1
    print(", ".join(f"{count} {kind}" for kind, count in counts.items()))
    return 1 if counts["wrong"] or counts["unmade"] else 0


sys.exit(main())
