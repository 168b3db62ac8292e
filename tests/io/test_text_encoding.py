import pytest

from groundsight.io.text_encoding import detect_encoding


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["a", "é", "°", "½", "©", "€", "Straße"])
@pytest.mark.parametrize("ascii_row_count", [0, 50_000])
def test_detect_encoding_round_trips(encoding, name, ascii_row_count):
    text = "path\n" + "a.jpg\n" * ascii_row_count + f"{name}.jpg"
    content = text.encode(encoding)
    assert content.decode(detect_encoding(content)) == text


def test_detect_encoding_rejects_binary_data():
    assert detect_encoding(bytes(range(256))) is None
