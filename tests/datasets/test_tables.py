import pytest

from robcaps import RobcapsError
from tests.datasets.writers import load, picture, shades, write


@pytest.fixture
def table(tmp_path):
    for shade, name in enumerate(("a.png", "sub/b c.png", "cafe\u0301.PNG")):
        picture(tmp_path / "images" / name, shade)
    return lambda text: write(tmp_path / "labels.csv", text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nimages/a.png,dog\nimages/sub/b c.png,cat\nimages/café.PNG,dog\n",
        "a.png,dog\nsub/b c.png,cat\ncafé.png,dog",
        "\ufeffFile Name;Class\r\n\r\na.png;dog\r\n;\r\nsub\\b c.png;cat\r\ncafé.png;Dog\r\n\r\n",
        "label\tpath\ndog\ta.png\ncat\tsub/b c.png\ndog\tcafé.png\n",
        "My pets, 2024\n\nBild;Tier\na.png;dog\nsub/b c.png;cat\ncafé.png;dog\n",
        "Pets;;\n a.png ; dog ;\n sub/b c.png ; cat ;\n café.png ; dog ;\n",
        'sep=,\n"dog", "./a.png"\n# checked\n"cat", "sub/b c.png"\n"dog", "café.png"\n',
        ",image,animal\n0,a.png,dog\n1,sub/b c.png,cat\n,image,animal\n2,café.png,dog\n",
        "id,width,label\na,8,dog\nsub/b c,8,cat\ncafé,8,dog\n",
        "a,dog\nsub/b c.png,cat\ncafé.png,dog\na.png,dog\n",
        'a.png dog\r"sub/b c.png" cat\rcafé.png dog\r',
    ],
)
def test_forms_of_one_table(table, text):
    loaded = load(table(text), test_share=1)
    assert (loaded.class_names, shades(loaded), len(loaded)) == (("cat", "dog"), {0: 1, 1: 0, 2: 1}, 3)


@pytest.mark.parametrize("labels", [("10", "2", "0"), ("10.0", "02", "0,00"), ("1.0e+01", "+2", "0e+00")])
def test_whole_labels_are_class_numbers(table, labels):
    loaded = load(table("a.png;{}\nsub/b c.png;{}\ncafé.png;{}".format(*labels)), test_share=1)
    assert (shades(loaded), loaded.class_names) == ({0: 10, 1: 2, 2: 0}, ())


@pytest.mark.parametrize("heading", ["", "file,split,label\n", "f,fold,kind\n"])
def test_a_split_column(table, heading):
    path = table(f"{heading}a.png,Train,cat\nsub/b c.png,training,dog\ncafé.png,valid,dog")
    assert (shades(load(path, "train")), shades(load(path))) == ({0: 0, 1: 1}, {2: 1})


def test_columns_and_folder_can_be_named(table, tmp_path):
    path = table("scan,mask,age,finding\na.png,m.png,50,ill\nb c.png,m.png,60,well")
    picture(tmp_path / "elsewhere/a.png", 7)
    picture(tmp_path / "elsewhere/b c.png", 8)
    options = {"file_column": "scan", "label_column": 4, "images": tmp_path / "elsewhere", "test_share": 1}
    assert shades(load(path, **options)) == {7: 0, 8: 1}
    path = table("scan,finding\na,ill\nb c,well")
    assert shades(load(path, **options | {"file_column": 1, "label_column": "finding"})) == {7: 0, 8: 1}


def test_row_order_does_not_change_the_split(table, tmp_path):
    rows = [f"{picture(tmp_path / f'{shade}.png', shade).name},{shade % 2}" for shade in range(30)]
    assert shades(load(table("\n".join(rows)))) == shades(load(table("\n".join(reversed(rows)))))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no rows"),
        ("file,label\n", "no rows"),
        ("file,label\na.png,cat\n\nz.png,dog", r"line 4.*z\.png"),
        ("file,label\na.png,\ncafé.png,dog", "line 2.*no label"),
        ("a.png,1\ncafé.png,NaN", "line 2.*no label"),
        ("a.png,1\ncafé.png,2\nsub/b c.png,about 2", "'about 2'"),
        ("a.png,-1\ncafé.png,1", "'-1'"),
        ("a.png,0.5\ncafé.png,1", "'0.5'"),
        ("a.png,0\ncafé.png,20240101", "20240101"),
        ("a.png,cat\ncafé.png,cat\0", "control character"),
        ("a.png,cat\nimages/a.png,dog", "line 2.*line 1"),
        ("file,label\na.png,cat\ncafé.png,dog, big", "line 3.*more cells"),
        ("file,age,finding\na.png,5,ill", "label_column"),
        ("file,label,split\na.png,cat,spare", "'spare'"),
        ("a.png,cat\ncafé.png,dog".encode("cp1252"), "UTF-8"),
        ("a.png,cat".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_faulty_table_names_the_cause(table, text, words):
    with pytest.raises(RobcapsError, match=words):
        load(table(text))
