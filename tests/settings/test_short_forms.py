import pytest

from recbole_fair.errors import InputError
from recbole_fair.settings.rules import rule_from_text, target_from_texts


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("avg_equal", "avg_equal"),
        ("high=0.3, low=70%", {"high": 0.3, "low": 0.7}),
        ("{007: 0.3, low: 0.7}", {"007": 0.3, "low": 0.7}),
        ("{high: {min: 0.3}}", {"high": {"min": 0.3}}),
        ("a>=.2,a<=0.5,b=0.1", {"a": {"min": 0.2, "max": 0.5}, "b": {"min": 0.1, "max": 0.1}}),
        ("Acme, Inc.=0.5,Sci: Fi=0.5", {"Acme, Inc.": 0.5, "Sci: Fi": 0.5}),
    ],
)
def test_targets(text, target):
    assert target_from_texts([text], "--target") == target


@pytest.mark.parametrize("text", ["high", "", "a=0.3,a=0.7", "high=much", "{high: much}", "high>0.3"])
def test_what_is_no_target_is_refused(text):
    with pytest.raises(InputError, match="--target"):
        target_from_texts([text], "--target")


def test_several_targets_make_one():
    assert target_from_texts(["a=0.3", "b=70%", "a=0.3"], "--target") == {"a": 0.3, "b": 0.7}
    assert target_from_texts(["a>=0.3", "{a: {max: 0.5}}"], "--target") == {"a": {"min": 0.3, "max": 0.5}}


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("brand<=1.5%", {"field": "brand", "max": 0.015}),
        ("kind = Hair Care >= .3", {"field": "kind", "contains": "Hair Care", "min": 0.3}),
        ("brand<=2*demand", {"field": "brand", "max": 2, "relative_to": "demand"}),
        ("tail >= 50% x catalogue", {"tail": 0.8, "min": 0.5, "relative_to": "catalogue"}),
        ("a=b≥.5×net sales", {"field": "a", "contains": "b", "min": 0.5, "relative_to": "net sales"}),
        ("tail>=30%", {"tail": 0.8, "min": 0.3}),
        ("tail=90%≥0.1", {"tail": 0.9, "min": 0.1}),
        ("coverage(kind=007)>=100%", {"field": "kind", "contains": "007", "coverage": 1}),
        ("{field: grade, at_least: 7, min: 30%}", {"field": "grade", "at_least": 7, "min": 0.3}),
    ],
)
def test_rules(text, rule):
    assert rule_from_text(text, "--rule") == rule


@pytest.mark.parametrize(
    "text",
    [
        "brand",
        "brand<2%",
        "brand<=15",
        "a<=1%,b<=2%",
        "coverage(a)<=1",
        "{field: a}",
        "a<=2*",
        "coverage(a)>=1*demand",
        "a>=1*demand,b<=2%",
    ],
)
def test_what_is_no_rule_is_refused(text):
    with pytest.raises(InputError, match="--rule"):
        rule_from_text(text, "--rule")
