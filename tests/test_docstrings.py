"""The examples in the public docstrings."""

import doctest

import pytest

import mucluster as mc

PUBLIC = [getattr(getattr(mc, part), name) for part in mc.__all__ for name in getattr(mc, part).__all__]
WITH_EXAMPLES = [function for function in PUBLIC if ">>>" in function.__doc__]


def test_the_tools_have_examples():
    assert {mc.tl.scunc, mc.tl.plnmfg, mc.tl.cut, mc.tl.ingest} <= set(WITH_EXAMPLES)


@pytest.mark.parametrize("function", WITH_EXAMPLES, ids=lambda function: function.__name__)
def test_example(function):
    example = doctest.DocTestParser().get_doctest(function.__doc__, {}, function.__name__, None, 0)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
