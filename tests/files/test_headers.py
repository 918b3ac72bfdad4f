import unicodedata

import pytest

from filtrun.files import headers


@pytest.mark.parametrize("form", ["NFC", "NFKC"])
def test_a_long_run_of_accents_is_normalized_without_pythons_quadratic_sort(monkeypatch, form):
    text = "ﬁe" + "\u0301" * 400 + "\u0316" * 400
    expected = unicodedata.normalize(form, text)
    monkeypatch.setattr(headers, "unicodedata", None)
    assert headers.normalized(text, form) == expected != text
    assert headers.folded(text) == headers.folded(expected)
