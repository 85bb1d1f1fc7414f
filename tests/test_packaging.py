"""The tests must run on the versions that users get."""

from configparser import ConfigParser
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from .helpers.support import ROOT


def read_requirements(extra):
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    lines = config["options.extras_require"][extra].splitlines()
    return {Requirement(line) for line in lines if line}


@pytest.mark.parametrize("extra", ["commands", "qwen", "learn", "spark"])
def test_the_tests_constrain_no_package_further_than_an_extra_does(extra):
    requirements = read_requirements(extra)
    names = {requirement.name for requirement in requirements}
    assert {r for r in read_requirements("test") if r.name in names} == requirements
    for requirement in requirements:
        assert version(requirement.name) in requirement.specifier
