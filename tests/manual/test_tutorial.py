"""Follows docs/tutorial.md."""

import json

import pytest
import timm

from .pages import examples_of, scripts_under
from .running import run
from .service import serving
from .shell import run_script

PAGE = "docs/tutorial.md"
LAST_STEP = "4. Serve it"


def follow_the_first_steps(folder):
    """Returns what the C++ program prints, which must be eager's class."""
    variables = {}
    examples = [x for x in examples_of(PAGE) if x.runs and x.heading != LAST_STEP]
    printed = [run(example, folder, variables) for example in examples]
    answer = [text for text in printed if text][-1]
    assert int(answer.split()[0]) == variables["module"](variables["cat"]).argmax()
    return answer


def test_with_random_weights(folder, monkeypatch):
    """It leaves out the service, which is slow to build, and which test_samples.py runs."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create(name))
    follow_the_first_steps(folder)


@pytest.mark.pretrained
def test_as_it_is_written(folder):
    (promised,) = [x.code for x in examples_of(PAGE) if x.language == "text"]
    assert follow_the_first_steps(folder) == promised

    build, start, request, swap = scripts_under(PAGE, LAST_STEP)
    run_script(build, folder)
    with serving(start.split()[1]) as service:
        assert service.run_script(request, folder).strip() == promised.split()[0]
        assert list(json.loads(service.run_script(swap, folder))) == ["model"]
        assert service.run_script(request, folder).strip() == promised.split()[0]
