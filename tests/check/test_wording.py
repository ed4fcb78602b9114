from pipeproof.check.wording import ordinal, ranks_text


def test_ordinals():
    numbers = (1, 2, 3, 4, 11, 12, 13, 21, 111, 122)
    assert " ".join(ordinal(number - 1) for number in numbers) == (
        "1st 2nd 3rd 4th 11th 12th 13th 21st 111th 122nd"
    )


def test_lists_of_ranks():
    assert [ranks_text(range(count)) for count in (1, 3, 8, 9)] == [
        "rank 0",
        "ranks 0, 1 and 2",
        "ranks 0, 1, 2, 3, 4, 5, 6 and 7",
        "ranks 0, 1, 2, 3, 4, 5 and 3 more",
    ]
