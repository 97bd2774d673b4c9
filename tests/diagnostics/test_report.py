"""What `aotc inspect` says of artifacts and archives: as text, as JSON and as a page."""

import html.parser
import importlib.util
import itertools
import re

import pytest
import torch
from torch import nn
from torch.export import Dim


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(16, 48)
        self.down = nn.Linear(48, 16)

    def forward(self, x):
        hidden = nn.functional.gelu(self.up(x))
        return x + self.down(hidden)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block())
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls += 1
        y = self.blocks(x)
        return torch.cat([x, y]), y.softmax(1)


@pytest.fixture(scope="module")
def archive(save):
    return save(Network(), (torch.randn(4, 16),), [{0: Dim("batch", max=64)}])


@pytest.fixture(scope="module")
def artifact(build, archive):
    return build(archive)


def fused(entry):
    """For each launch, the operators of its nodes."""
    nodes = entry["nodes"]
    return [[nodes[i]["op"].split(".")[1] for i in own["nodes"]] for own in entry["launches"]]


def test_launches_name_the_nodes_that_were_fused_into_them(report, artifact):
    (entry,) = report(artifact)["entries"]
    block = [["linear", "gelu"], ["linear", "add"]]
    assert sorted(fused(entry)) == sorted([["add_"], *block, *block, ["cat"], ["softmax"]])
    launch = next(own for own in entry["launches"] if own["module"] == "blocks.1.up")
    linear, gelu = (entry["nodes"][i] for i in launch["nodes"])
    assert (linear["module"], gelu["module"]) == ("blocks.1.up", "blocks.1")
    line = Block.forward.__code__.co_firstlineno + 1
    assert gelu["source"] == f"test_report.py:{line}: hidden = nn.functional.gelu(self.up(x))"


def test_summary_has_the_signature_state_kernels_and_copies(cli, artifact):
    summary = cli("inspect", artifact).stdout
    for pattern in [
        r"input +x: float32\[s\d+, 16\]",
        r"where +\d <= s\d+ <= 64",
        r"targets +x86-64-v2",
        r"state +calls: float32\[1\]",
        r"parameters +9 tensors, with 3201 elements",
        r"7 launches per call",
        r"gemm_\d+ +2 +.* linear, gelu +test_report.py:\d+: hidden = ",
        r"512 B +1 +the model concatenates or pads +test_report.py:\d+: return torch.cat",
    ]:
        assert re.search(pattern, summary), summary


def test_buffers_that_are_in_use_together_do_not_overlap(report, artifact):
    (entry,) = report(artifact)["entries"]
    buffers = entry["buffers"]
    assert sorted(own["bytes"] for own in buffers) == [4 * 16 * 4] * 2 + [4 * 48 * 4] * 2
    assert all(own["offset"] + own["bytes"] <= entry["example_arena_bytes"] for own in buffers)
    for a, b in itertools.permutations(buffers, 2):
        if a["first_launch"] <= b["first_launch"] <= a["last_launch"]:
            assert (
                a["offset"] + a["bytes"] <= b["offset"] or b["offset"] + b["bytes"] <= a["offset"]
            )


def test_each_copy_has_its_cause(report, build, save):
    def program(x, y, w):
        return x, y.t() @ w, w.sin()

    example = torch.randn(3, 5), torch.randn(8, 4), torch.randn(8, 32)
    (entry,) = report(build(save(program, example)))["entries"]
    copies = [(own["copy"], own["copied_bytes"]) for own in entry["launches"]]
    assert {("OUTPUT", 60), ("OPERAND", 128), ("NOT_A_COPY", 0)} <= set(copies)


def test_nodes_of_branches_are_listed(report, build, save):
    def program(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    (entry,) = report(build(save(program, (torch.randn(3),))))["entries"]
    assert {"sum", "sin", "cos"} <= set(itertools.chain(*fused(entry)))


def test_no_source_info_leaves_the_modules(cli, build, archive, tmp_path):
    artifact = build(archive, "--no-source-info")
    cli("inspect", artifact, "--html", tmp_path / "page.html")
    texts = [cli("inspect", artifact, *flags).stdout for flags in ([], ["--json"])]
    for text in [*texts, (tmp_path / "page.html").read_text()]:
        assert "blocks.0.up" in text and "test_report" not in text and "self.up" not in text


def test_an_archive_shows_what_it_would_compile_to(cli, report, archive, artifact):
    assert re.search(r"native +yes", cli("inspect", archive).stdout)
    described = report(archive)
    assert (described["native"], described["problem"], described["refusals"]) == (True, "", [])
    assert described["operators"]["aten.linear.default"] == 4
    assert fused(described["entries"][0]) == fused(report(artifact)["entries"][0])


@torch.library.custom_op("inspecting::twist", mutates_args=())
def twist(x: torch.Tensor) -> torch.Tensor:
    return x.flip(0)


twist.register_fake(torch.empty_like)


class Spectrum(nn.Module):
    def forward(self, x):
        y = twist(x.sin())
        return torch.linalg.eigvals(y.diag()).abs()


def test_an_archive_says_why_and_where_it_will_not_compile(cli, report, save, tmp_path):
    foreign_archive = save(Spectrum(), (torch.randn(8),))
    summary = cli("inspect", foreign_archive).stdout
    assert re.search(r"native +no", summary) and "float32[8]" in summary
    assert re.search(r"inspecting.twist.default: .*\n +at +test_report.py:\d+: y = twist", summary)
    described = report(foreign_archive)
    refusals = {own["op"]: own["sources"] for own in described["refusals"]}
    assert not described["native"] and "eigvals(y" in refusals["aten.linalg_eigvals.default"][0]
    assert described["problem"] in cli("export", foreign_archive, fails="twist").stderr
    cli("inspect", foreign_archive, "--html", tmp_path / "page.html")
    assert "inspecting.twist.default" in (tmp_path / "page.html").read_text()


def test_an_archive_may_fail_for_another_reason(cli, report, save):
    def program(x):
        return x.clone().unfold(0, 2, 1).add_(x[:2])

    archive = save(program, (torch.randn(8),))
    assert re.search(r"native +no.*\n +problem +a write goes", cli("inspect", archive).stdout)
    assert not report(archive)["native"] and report(archive)["refusals"] == []


class Page(html.parser.HTMLParser):
    """Has each element with an id: its text, and the ids that it links to."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts, self.links = [], [], {"": ""}, {"": set()}
        self._open = []
        self.feed(path.read_text())
        assert self._open == []

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        if tag != "meta":
            self._open.append((tag, dict(attributes).get("id")))
        for name in self._holders():
            self.links.setdefault(name, set()).update(v[1:] for k, v in attributes if k == "href")

    def handle_endtag(self, tag):
        assert self._open.pop()[0] == tag

    def handle_data(self, text):
        for name in self._holders():
            self.texts[name] = self.texts.get(name, "") + text

    def _holders(self):
        return ["", *(name for _, name in self._open if name)]

    def find(self, kind, text):
        (found,) = (k for k, v in self.texts.items() if re.match(rf"r\d+{kind}", k) and text in v)
        return found


def test_page_links_lines_and_kernels_both_ways_and_draws_each_buffer(cli, artifact, tmp_path):
    cli("inspect", artifact, "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    line, kernel = page.find("s", "hidden = nn.functional"), page.find("k", "linear, gelu")
    assert page.links[line] == {line, kernel} == page.links[kernel]
    assert page.links[""] <= page.texts.keys()
    assert page.tags.count("rect") == 4


HOSTILE = "</title></svg><script>alert(1)</script><img src=x onerror='y'>\"&lt;"
HOSTILE_MODEL = f"""
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.add_module("<b>bold", torch.nn.Linear(4, 32))

    def forward(self, given):
        y = getattr(self, "<b>bold")(*given.values()).exp()  # {HOSTILE} \x1b[2J\u009b größe
        return {{{HOSTILE!r}: y, "sum": y @ y.t()}}
"""


def test_text_from_the_model_is_escaped(cli, report, build, save, tmp_path):
    source = tmp_path / "<i onclick=x>.py"
    source.write_text(HOSTILE_MODEL)
    spec = importlib.util.spec_from_file_location("hostile", source)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    archive = save(module.Model(), ({"<u>in": torch.randn(2, 4)},))
    artifact = build(archive, f"--label=<em>={HOSTILE}\x07\r").rename(tmp_path / "<s>.so")
    cli("inspect", artifact, "--html", tmp_path / "page.html")

    page = Page(tmp_path / "page.html")
    assert not {"script", "img", "i", "u", "s", "em", "link"} & set(page.tags)
    for name, value in page.attributes:
        assert name not in ("src", "onerror", "onclick")
        assert name != "href" or re.fullmatch(r"#\w+", value)
    summary = cli("inspect", artifact).stdout
    for text in (HOSTILE, "<i onclick=x>.py", "given.<u>in", r"\x1b[2J\xc2\x9b größe", r"\x07\x0d"):
        assert text in page.texts[""] and text in summary
    assert "<b>bold" in page.texts[""]
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", summary)
    assert report(artifact)["entries"][0]["outputs"][0]["name"] == HOSTILE


def test_a_bundle_has_a_section_for_each_entry_and_variant(cli, report, archive, tmp_path):
    (tmp_path / "b.toml").write_text(f"""
        target = "x86-64-v2"
        entries.first = {{ archive = "{archive}", variants = {{ x = [1, 16] }} }}
        entries.second = {{ archive = "{archive}" }}
    """)
    cli("bundle", tmp_path / "b.toml")
    first, second = report(tmp_path / "b.so")["entries"]
    (variant,) = first["specializations"]
    assert ["linear", "gelu"] in fused(variant | {"nodes": first["nodes"]})
    assert fused(first) == fused(second)
    cli("inspect", tmp_path / "b.so", "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert page.tags.count("section") == 3 and "first, for x: float32[1, 16]" in page.texts["r1"]


def test_the_page_replaces_no_input(cli, artifact, tmp_path):
    before = artifact.read_bytes()
    cli("inspect", artifact, "--html", artifact, fails="would replace what it describes")
    cli("inspect", artifact, "--html", tmp_path / "no/page.html", fails="there is no directory")
    assert artifact.read_bytes() == before


def test_none_of_the_code_is_loaded(cli, build, archive, tmp_path):
    """The loader leaves a copy of whatever code it loads in that directory."""
    artifact = build(archive, target="native")
    (code := tmp_path / "code").mkdir()
    flags = "--json", "--html", tmp_path / "page.html", "--compatible-with", artifact
    cli("inspect", artifact, *flags, env={"AOTC_CODE_DIR": str(code)})
    assert not list(code.iterdir())
    cli("bench", artifact, "--calls=1", env={"AOTC_CODE_DIR": str(code)})
    assert list(code.iterdir())
