"""Labels that differ only in invisible characters are one class. Labels that concatenate others are rejected."""

import shlex

import pytest

import fs_spark
from tests.support import make_table


def count_classes(labels, **options):
    return fs_spark.count(make_table([(label, "some words") for label in labels * 3]), **options).manifest["classes"]


@pytest.mark.parametrize("character", "\u200b\u200c\u200d\u200e\u202c\u2060\ufeff\xad\ufe0f\x7f")
def test_invisible_characters_do_not_make_a_class(character):
    labels = ["pos", f"{character} pos", f"p{character}os", "差评", f"差评{character}", character]
    assert count_classes(labels) == {"pos": 9, "差评": 6}
    assert count_classes(labels, where="label=pos") == {"pos": 9}


def test_a_no_break_space_is_a_space():
    assert count_classes(["very good", "very\xa0good", "bad"]) == {"very good": 6, "bad": 3}


def test_joiners_that_affect_rendering_are_preserved():
    labels = ["👩\u200d💻", "❤\ufe0f", "می\u200cخواهم"]
    assert set(count_classes(labels)) == set(labels)


@pytest.mark.parametrize("separator", [",", ", ", ";", "|", "、", "，", "/", " ", "+"])
@pytest.mark.parametrize("classes", [["joy", "anger", "fear"], ["0", "1", "27"]], ids=str)
def test_joined_labels_are_rejected_with_the_separator_that_reads_them(separator, classes):
    labels = [*classes, *map(separator.join, [classes[:2], classes[1:], classes])]
    with pytest.raises(fs_spark.UserError, match="label_checks=False") as error_info:
        count_classes(labels)
    suggested_separator = shlex.split(str(error_info.value).partition("label_separator=")[2])[0]
    assert count_classes(labels, label_separator=suggested_separator) == dict(zip(classes, [9, 12, 9], strict=True))
    assert set(count_classes(labels, label_checks=False)) == set(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["Food, Drink", "Food", "Travel"],
        ["Food, Drink", "Food, Travel", "Arts, Crafts", "Home, Garden", "Food", "Travel"],
        ["1", "2", "3", "1-2", "2-3", "1-3"],
        ["1", "1,5", "2", "2,5", "3", "4,5", "4", "5"],
        ["1", "2", "3", "1,1", "1,2", "2,3"],
        ["1", "2", "5", "1.5", "2.5", "1.2"],
        ["sport", "sport/tennis", "sport/golf", "news", "news/sport", "news/world"],
        ["science", "fiction", "science fiction"],
        ["C", "C++", "C#"],
    ],
    ids=str,
)
def test_class_names_that_contain_a_separator_are_read(labels):
    assert set(count_classes(labels)) == set(labels)
