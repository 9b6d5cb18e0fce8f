import pandas as pd
import pytest

from shapeline.components.lib.dataset.describe import describe
from shapeline.components.lib.sources.options import DataOptions

TEXTS = ["fine day", '"so it began', "good one", "bad one", 'and it ended"', "last"]
TSV = "text\ty\n" + "".join(f"{text}\t{number}\n" for number, text in enumerate(TEXTS))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_stray_quotes_in_a_tsv_swallow_no_rows(line_end, save, read):
    result = read(save(TSV.replace("\n", line_end)))
    assert result.values == {"text": TEXTS, "y": [0, 1, 2, 3, 4, 5]}
    assert "data.quoted" in result.notes


def test_stray_quotes_may_pair_up_across_columns(save, read):
    assert read(save('a\tb\n"x\ty\nz\tw"')).values == {"a": ['"x', "z"], "b": ["y", 'w"']}


def test_a_tsv_that_pandas_quoted_keeps_its_line_ends(save, read):
    frame = pd.DataFrame({"a": ["one\ntwo", 'say "hi"', "x\ty"], "b": ["p", "q\nr\ns", "t"]})
    result = read(save(frame.to_csv(sep="\t", index=False)))
    assert (result.values, result.notes) == (frame.to_dict("list"), "")


def test_stray_quotes_far_into_a_tsv_are_a_fault_that_names_the_option(save):
    path = save(TSV.replace("fine day", f"{'a' * 1000}\t1\n" * 1100 + "fine day"))
    (fault,) = describe(path).faults
    assert fault.examples[0].place.row == 1103
    assert "data.quoted: false" in fault.fix
    assert [describe(path, DataOptions(quoted=quoted)).rows for quoted in (False, True)] == [1106, 1103]


def test_a_csv_follows_its_quotes_but_says_when_they_may_be_text(save, read):
    path = save(TSV.replace("\t", ","))
    assert "data.quoted: false" in read(path).notes
    assert read(path, quoted=True).notes == ""
    assert read(path, quoted=False).values["text"] == TEXTS
