"""Holds every check to who ran its products: a right result from the wrong one proves nothing."""

import contextlib
from unittest import mock

import aotc._artifact


def assert_ran_products(model, are_used):
    info = model.info()
    for product in info.products:
        what = f"{product.node} ({product.source or product.module})"
        if are_used:
            assert not product.own_runs, f"{product.library} did not run {what}: {product.reason}"
        else:
            assert not product.library_runs, f"{product.library} ran {what}, and was to be off"


def libraries_that_ran(model):
    return {product.library for product in model.info().products if product.library_runs}


@contextlib.contextmanager
def expecting(are_used):
    """Gives a list of the models that are loaded meanwhile, and checks them at the end."""
    models, original = [], aotc._artifact._artifact_of

    def keep(native):
        models.append(original(native))
        return models[-1]

    with mock.patch.object(aotc._artifact, "_artifact_of", keep):
        yield models
    for model in models:
        assert_ran_products(model, are_used)
