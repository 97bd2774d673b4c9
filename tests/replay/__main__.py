import argparse
import collections
import fnmatch
import json
import os
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

from . import __doc__ as usage
from .compare import differences, errors
from .compiler import VARIANTS, compile_into, digest, identity_of, remember, staged

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aotc-dev/replay"


def program(text):
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(found).absolute()


def make_parser():
    parser = argparse.ArgumentParser(
        "./dev replay [BASE]",
        description=usage,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    installed = str(Path(sys.executable).with_name("aotc"))
    add("cases", nargs="*", default=["*"], help="which may hold wildcards")
    add("--variants", nargs="+", default=["*"], help=f"likewise, of {', '.join(VARIANTS)}")
    add("--compiler", type=program, required=True, help="the base's `aotc`, in place of BASE")
    add("--new", type=program, default=installed, help="the other, by default this checkout's")
    add("--keep", type=Path, metavar="DIR", help="leave both sides here, with their dumps")
    add(
        "--cache", type=Path, default=CACHE, metavar="DIR", help="for the corpus and base's results"
    )
    return parser


def find_corpus(cache):
    folder = cache / digest(Path(__file__).with_name("corpus.py").read_bytes()) / "corpus"
    if not folder.exists():
        print(f"writing the corpus to {folder}", file=sys.stderr)
        from . import corpus

        with staged(folder) as draft:
            corpus.write(draft)
    return folder


def choose(parser, names, globs):
    for glob in globs:
        if not fnmatch.filter(names, glob):
            parser.error(f"{glob} matches none of {', '.join(names)}")
    return [name for name in names if any(fnmatch.fnmatch(name, glob) for glob in globs)]


def replay(label, arguments, options, corpus, cache, folder):
    """Returns the verdict and its reasons."""
    base, new, dump = folder / "base" / label, folder / "new" / label, bool(options.keep)
    if (cache / label).exists() and not dump:
        base = cache / label
    else:
        compile_into(base, options.compiler, arguments, corpus, dump)
        remember(base, cache / label)
    compile_into(new, options.new, arguments, corpus, dump)
    if reasons := errors(base, new):
        return "FAILED", reasons
    reasons = differences(base, new)
    return "DIFFERS" if reasons else "equal", reasons


def main():
    parser = make_parser()
    options = parser.parse_intermixed_args()
    variants = choose(parser, VARIANTS, options.variants)
    corpus = find_corpus(options.cache.absolute())
    cases = json.loads((corpus / "cases.json").read_text())
    chosen = {
        f"{name}.{variant}": cases[name]["command"] + VARIANTS[variant]
        for name in choose(parser, cases, options.cases)
        for variant in variants
        if variant in cases[name]["variants"]
    }
    if not chosen:
        parser.error("none of these cases has any of these variants")

    cache, counts = corpus.with_name(identity_of(options.compiler)), collections.Counter()
    with tempfile.TemporaryDirectory(prefix="aotc-replay-") as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        for label, arguments in chosen.items():
            verdict, reasons = replay(label, arguments, options, corpus, cache, folder)
            lines = [f"{verdict:8}{label}", *(textwrap.indent(r, " " * 10) for r in reasons)]
            print(*lines, sep="\n", flush=True)
            counts[verdict] += 1
    failed = f", {counts['FAILED']} did not compile" if counts["FAILED"] else ""
    print(f"{counts['equal']} equal, {counts['DIFFERS']} differ{failed}")
    return 0 if counts["equal"] == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
