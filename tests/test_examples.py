import re
import runpy

import pytest

from tests.support import ROOT

EXPECTED = {
    "globe_toss": ["Beta(alpha=7.0, beta=4.0)", "0.636364", "0.644900", "0.666667", "0.448269 to 0.812438"],
    "births": ["Gamma(shape=219.0, rate=112.0)", "1.511111", "= 0.972560"],
    "kangaroos": ["blue left: 1.000000", "blue right: 2.000000", "brown right: 4.000000", "= 0.2667"],
    "ab_test": ["'new' is best", "'new' is better than 'control'"],
    "upper_limit": ["flat: 2.302585", "jeffreys: 1.352772", "after run 20"],
}


def run_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    return capsys.readouterr().out


def test_examples_all_have_expected_output():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*EXPECTED, "bertrand"}


@pytest.mark.parametrize("name", EXPECTED)
def test_example_prints_known_answers(name, capsys):
    text = run_example(name, capsys)
    assert [answer for answer in EXPECTED[name] if answer not in text] == []


def test_bertrand_example_finds_only_radius_method_invariant(capsys):
    lines = re.findall(r"(.+), (\w+): (\S+) \+- (\S+)", run_example("bertrand", capsys))
    found = {(method, circle): (float(mean), float(sd)) for method, circle, mean, sd in lines}

    def is_close(method, circle, value):
        mean, sd = found[method, circle]
        return abs(mean - value) < 4 * sd

    for method, answer in {"end points": 1 / 3, "radius": 1 / 2, "midpoint": 1 / 4}.items():
        assert is_close(method, "whole", answer)
        assert is_close(method, "turned", found[method, "moved"][0])
        assert is_close(method, "moved", answer) == (method == "radius")
        assert is_close(method, "smaller", answer) == (method != "end points")
