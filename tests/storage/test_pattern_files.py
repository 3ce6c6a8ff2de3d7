"""Pattern files, as people save them."""

import pytest

from rtcontrol import InputError
from rtcontrol.storage.pattern_files import parse_pattern

TARGETS = [[8.5, 8.0], [13.0, 12.25]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text",
    [
        "x_um,y_um\n8.5,8\n13,12.25\n",
        "Ziele für Versuch 3, 2027;;\n\nName;Y [µm];X [µm]\na;8;8,5\n;;\nb;12,25;13\n\n",
        'x, y\n"8,5", 8\n# the second\n13,"12,25"',
        "X (nm)\tY (nm)\n8500\t8000\n13000\t12250",
        "8.5,8\n13,12.25",
        "My grid\n8,5;8\n13;12,25",
        "8,5 8\n13  12,25",
        "sep=;\n;x;y\n0;8.5;8\n1;13;12.25",
        '{"targets_um": [[8.5, 8], [13, 12.25]]}',
        "\n[[8.5, 8],\n [13, 12.25]]",
    ],
)
def test_every_way_of_saving_gives_the_same_targets(text, newline, encoding):
    assert parse_pattern(text.replace("\n", newline).encode(encoding)) == {"targets_um": TARGETS}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no targets"),
        (b"x,y\n", "no targets"),
        (b"x_px,y_px\n1,2", "must be in µm, nm or mm"),
        (b"x,y\n8,5,8", "line 2 has more cells"),
        (b"1,2,3\n4,5,6", "Add a heading"),
        (b"x,y\n1,2\n3", "line 3: y is ''"),
        (b"l,2\n3,4", "line 1: x is 'l'"),
        (b"x,y\n#DIV/0!,8\n9,9", "line 2: x is"),
        (b"8;\n9;9", "line 1: y is"),
        (b"row,col\n5,15", "must be named x_um and y_um"),
        (b"x,y\nnan,2", "not a number"),
        (b"x_nm;y_nm\n8.500;1", "thousands separator"),
        (b'{"targets_um": [[1, 2],]}', "not valid JSON"),
        ("x,y\n1,2".encode("utf-16"), "not UTF-8"),
        (b"1,2\n" * 100_000, "larger than the limit"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_an_ambiguous_or_invalid_file_is_explained(data, cause):
    with pytest.raises(InputError, match=cause):
        parse_pattern(data)
