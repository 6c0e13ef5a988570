import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from recbole_fair.serving.id_numbers import IdNumbers

IDS = st.text("ab7é\0 ", max_size=3)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.lists(IDS, unique=True), st.lists(IDS | st.just(7)))
def test_it_agrees_with_a_dictionary(known, asked):
    numbers, texts = IdNumbers(known).of(asked).tolist(), list(map(str, asked))
    assert IdNumbers(known).of(pa.array(["cut off", *texts])[1:]).tolist() == numbers
    for text, number in zip(texts, numbers, strict=True):
        assert number == (known.index(text) if text in known else len(known) + texts.index(text))


def test_whole_numbers_are_the_ids_that_they_are_written_as():
    numbers = [0, 9, 10, -1, -10, 2**63 - 1, -(2**63), 2**63]
    known = IdNumbers(list(map(str, numbers)))
    for count in (7, 8):  # the last does not fit into 64 bits
        assert known.of(numbers[:count]).tolist() == list(range(count))
