"""Reading and checking a study, which trains nothing."""

import re
from pathlib import Path

import pytest

import robcaps
from robcaps.study.document import read_document
from robcaps.study.exhibits import read_exhibits
from robcaps.study.grid import expand
from tests.cli.commands import in_one_line, robcaps_
from tests.studies.tiny import watching

MANUAL = Path(__file__).parents[2] / "docs/studies.md"
LENET = 'models = ["lenet"]\n'
PGD = LENET + 'attacks = ["pgd"]\neps = [0.1]\n'
TABLE = '[[table]]\ntitle = "T"\ncolumns = [{ eps = 0.1 }]\n'


def written(tmp_path, text):
    (tmp_path / "study.toml").write_text(text, "utf-8")
    return tmp_path / "study.toml"


def tasks_of(tmp_path, text, scale=None):
    return expand(read_document(written(tmp_path, text), scale), ())


@pytest.mark.parametrize(
    ("text", "wrong", "right"),
    [
        ('modles = ["lenet"]', "modles", "models"),
        (LENET + 'defenses = ["pgd-at"]', "defenses", "defences"),
        ('models = ["deepcap"]', "deepcap", "deepcaps"),
        ('models = [{ name = "deepcaps", resolutoin = 64 }]', "resolutoin", "resolution"),
        ('models = [{ name = "lenet", lable = "A" }]', "lable", "label"),
        ('models = ["deepcaps"]\nroutings = ["dynamc"]', "dynamc", "dynamic"),
        (LENET + 'defences = ["non"]', "non", "none"),
        (LENET + 'datasets = ["cifar-10"]', "cifar-10", "cifar10"),
        (LENET + 'datasets = [{ name = "cifar10", tests = ["afcifar"] }]', "afcifar", "affcifar"),
        (LENET + 'attacks = ["pgdd"]', "pgdd", "pgd"),
        (LENET + 'attacks = [{ name = "pgd", step = 3 }]', "step", "steps"),
        (LENET + 'attacks = [{ name = "pgd", lengths = "lag" }]', "lag", "log"),
        (LENET + 'attacks = [{ name = "pgd", norm = "linff" }]', "linff", "linf"),
        (LENET + 'recipe = "quik"', "quik", "quick"),
        (LENET + "[train]\nepoch = 2", "epoch", "epochs"),
        (LENET + '[train]\noptimiser = "adm"', "adm", "adam"),
        (LENET + "[[block]]\nsample = 3", "sample", "samples"),
        (LENET + "[scale.big]\nsedes = 3", "sedes", "seeds"),
        (PGD + TABLE + 'rows = [{ model = "lnet" }]', "lnet", "lenet"),
        (PGD + TABLE + 'rows = [{ figure = "sucess-rate" }]', "sucess-rate", "success-rate"),
    ],
)
def test_a_misspelling_is_named_with_the_nearest_valid_one(tmp_path, text, wrong, right):
    ran = robcaps_("study --out", tmp_path / "out", written(tmp_path, text))
    assert ran.exit_code == 2
    assert f"'{wrong}'" in ran.stderr
    assert f"Did you mean '{right}'?" in in_one_line(ran.stderr)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "models must list one entry or more"),
        (LENET + "eps = [8/255]", "fractions go in quotes"),
        ("models = [3]", "must be a table"),
        ('models = ["lenet", "LeNet"]', "Two models are called 'lenet'"),
        (LENET + "MODELS = []", "given twice"),
        (LENET + 'routings = ["none"]', "no model here is a capsule model"),
        (LENET + "seeds = 0", "at least 1"),
        (LENET + "seeds = 100_000_000", "100,000,000 cells"),
        (LENET + "[train]\nseed = 1", "seeds = "),
        (PGD + "transfer = true", "two models or more"),
        (LENET + 'attacks = ["pgd"]\neps = [-1]', "cannot be negative"),
        (LENET + 'attacks = ["pgd", "vote-pgd"]', "lenet has none"),
        (LENET + 'defences = ["none", "vote-at"]', "votes"),
        (LENET + 'datasets = ["absent/folder"]', "does not exist"),
        ('models = [{ weights = "absent.safetensors" }]', "no weights file"),
        (PGD + '[[block]]\nname = "a"\n[[block]]\nname = "a"', "same cell twice"),
        (PGD + 'defences = ["none", "pgd-at"]\n' + TABLE + 'rows = [{ model = "lenet" }]', "Say which defence"),
        (PGD.replace("0.1", "0.2") + TABLE + 'rows = [{ model = "lenet" }]', "has the budgets 0.2"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_fault_is_found_before_any_training(tmp_path, text, message):
    with watching() as diary, pytest.raises(robcaps.RobcapsError, match=message):
        robcaps.run_study(written(tmp_path, text), tmp_path / "out")
    assert diary.trained == 0
    assert not (tmp_path / "out").exists()


def test_the_grid_is_the_product_and_only_capsule_models_take_routings(tmp_path):
    text = """
    models = ["lenet", "deepcaps"]
    routings = ["default", "none"]
    defences = ["none", ["affine-augment", "pgd-at"]]
    datasets = ["mnist-5k", { name = "cifar10", tests = ["cifar10", "affcifar"] }]
    attacks = ["none", "pgd"]
    seeds = [4, 7]
    """
    tasks = tasks_of(tmp_path, text)
    assert len(tasks) == len({task.id for task in tasks}) == 3 * 2 * 3 * 2 * 2
    assert {(task.labels["model"], task.labels["routing"]) for task in tasks} == {
        ("lenet", ""),
        ("deepcaps", "3d"),
        ("deepcaps", "none"),
    }
    assert {task.labels["defence"] for task in tasks} == {"", "affine-augment + pgd-at"}
    assert len({(task.subjects[0].variant, task.seed) for task in tasks}) == 3 * 2 * 2 * 2


def test_spelling_does_not_change_a_cell(tmp_path):
    (plain,) = tasks_of(tmp_path, LENET + f'attacks = [{{ name = "pgd", step_size = 0.5 }}]\neps = [{8 / 255}, 0.1]')
    text = '\ufeffModels = "LeNet"\nATTACKS = { Name = "PGD", step-size = "1/2" }\nbudgets = [0.1, "8/255"]'
    (other,) = tasks_of(tmp_path, text)
    assert (other.id, other.labels) == (plain.id, plain.labels)


def test_the_most_particular_setting_wins(tmp_path):
    text = """
    models = ["lenet", { name = "small-cnn", train = { epochs = 4 } }]
    attacks = ["pgd", { name = "pgd", steps = 5, eps = 0.3 }]
    eps = 0.1
    train = { epochs = 1, batch_size = 8 }
    scale.big = { seeds = 2, train = { shift = 0.5 } }
    [[block]]
    train = { epochs = 2 }
    datasets = ["mnist", { name = "cifar10", eps = 0.2, train = { epochs = 3 } }]
    """
    tasks = tasks_of(tmp_path, text, "BIG")
    lenets = [task for task in tasks if task.labels["model"] == "lenet" and task.seed == 1]
    assert [(task.subjects[0].recipe.options["epochs"], task.labels["attack"], task.eps) for task in lenets] == [
        (2, "pgd", (0.1,)),
        (2, "pgd (steps=5)", (0.3,)),
        (3, "pgd", (0.2,)),
        (3, "pgd (steps=5)", (0.3,)),
    ]
    assert tasks[-1].subjects[0].recipe.options == {"epochs": 4, "batch_size": 8, "shift": 0.5}


def test_a_study_file_runs_no_code_until_the_user_allows_it(tmp_path):
    code = tmp_path / "net.py"
    code.write_text(
        f"import pathlib, torch\npathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "def make():\n    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))\n"
    )
    study = written(tmp_path, 'models = ["net.py:make"]\nsamples = 8\ntrain = { epochs = 0.1 }')
    for more in ([], ["--dry-run"], ["--allow-code", tmp_path / "other.py"]):
        refused = robcaps_("study --out", tmp_path / "out", study, *more)
        assert (refused.exit_code, "--allow-code" in refused.stderr) == (2, True)
    assert not (tmp_path / "ran").exists()

    def trainings():
        with watching() as diary:
            (cell,) = robcaps.run_study(study, tmp_path / "out", allow_code=code, report=False).cells
        assert cell.status == "done"
        return diary.trained

    assert (trainings(), trainings()) == (1, 0)
    code.write_text(code.read_text() + "# edited\n")
    assert trainings() == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("robcap", "Did you mean 'robcaps'?"),
        ("absent.toml", "no study file"),
        ("thesis --scale smal", "Did you mean 'small'?"),
        ("robcaps --only cifar", "Did you mean 'cifar10'?"),
        ("robcaps --only atack=pgd", "Did you mean 'attack'?"),
        ("robcaps --only affine --only attack=cw", "No cell is at once"),
    ],
)
def test_bad_arguments(tmp_path, line, message):
    ran = robcaps_(f"study {line} --out", tmp_path)
    assert (ran.exit_code, message in in_one_line(ran.stderr)) == (2, True)


@pytest.mark.parametrize("scale", ["small", "full"])
@pytest.mark.parametrize("name", ["robcaps", "thesis"])
def test_the_larger_scales_of_the_built_in_studies_are_sound(name, scale):
    document = read_document(name, scale)
    tasks = expand(document, ())
    assert read_exhibits(document, tasks)["claim"]
    assert {task.seed for task in tasks} == ({0, 1, 2} if scale == "full" else {0})
    if name == "robcaps":
        assert {task.test.resize for task in tasks if task.labels["dataset"] == "cifar10"} == {
            64 if scale == "full" else None
        }
        for data in ("mnist40", "gtsrb", "cifar10"):
            recipes = [subject.recipe for task in tasks if task.labels["dataset"] == data for subject in task.subjects]
            assert all(recipe == recipes[0] for recipe in recipes)


@pytest.mark.parametrize(
    "text", re.findall(r"```toml\n(.*?)```", MANUAL.read_text("utf-8"), re.S), ids=lambda text: text[:24]
)
def test_the_examples_in_the_manual(tmp_path, text):
    document = read_document(written(tmp_path, text))
    exhibits = read_exhibits(document, expand(document, ()))
    assert sum(map(len, exhibits.values())) == len(re.findall(r"^\[\[(?!block)", text, re.M))


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ('first = { attack = "pgd" }, second = { attack = "bim" }', "at which `eps`"),
        ('first = { attack = "pgd" }, second = { attack = "pgd" }, below = 2', "Both sides"),
        ('first = { attack = "pgd" }, second = { attack = "fgsm" }, above = 5, below = 1', "Swap"),
    ],
)
def test_a_claim_that_cannot_be_meant_is_refused(tmp_path, pair, message):
    text = LENET + 'eps = [0.1]\nattacks = ["pgd", "fgsm", { name = "bim", eps = [0.1, 0.2] }]\n'
    document = read_document(written(tmp_path, text + f'[[claim]]\ntitle = "C"\ncompare = [{{ {pair} }}]'))
    with pytest.raises(robcaps.RobcapsError, match=message):
        read_exhibits(document, expand(document, ()))


@pytest.mark.parametrize(
    ("line", "message"),
    [("epochs = 3", "train = { epochs"), ("steps = 3", "option of an attack"), ("eps = [0.1]", "need an attack")],
)
def test_a_key_out_of_place_is_shown_its_place(tmp_path, line, message):
    with pytest.raises(robcaps.RobcapsError, match=message):
        tasks_of(tmp_path, LENET + line)
