import argparse
import collections
import fnmatch
import sys

import aotc

from . import __doc__ as usage
from .catalog import CATALOG
from .check import FORMS, CannotExport, archive_of, check
from .models import LIBRARIES


def verdict(name, form, target):
    try:
        return "passed", "largest error {:.1e} in {} calls".format(*check(name, form, target))
    except CannotExport as error:
        return "cannot export", str(error).splitlines()[0][:200]
    except (aotc.Error, AssertionError) as error:
        return "FAILED", f"{archive_of(name, form)}\n{error}"


def main():
    parser = argparse.ArgumentParser(
        "./dev architectures",
        description=usage,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", default=["*"], help="which may hold wildcards")
    forms = "; ".join(f"{name}: {meaning}" for name, meaning in FORMS.items())
    parser.add_argument("--form", choices=FORMS, default="batch", help=forms)
    parser.add_argument("--target", default="native", help="as for `aotc export`")
    options = parser.parse_args()
    names = [name for given in options.names for name in fnmatch.filter(CATALOG, given) or [given]]
    for name in names:
        if name.partition(":")[0] not in LIBRARIES:
            parser.error(f"{name} does not start with one of {', '.join(LIBRARIES)} and a colon")

    counts = collections.Counter()
    for name in names:
        kind, detail = verdict(name, options.form, options.target)
        print(f"{kind:13} {name}: {detail}", flush=True)
        counts[kind] += 1
    print(", ".join(f"{count} {kind}" for kind, count in counts.items()))
    return 0 if counts["passed"] == len(names) else 1


sys.exit(main())
