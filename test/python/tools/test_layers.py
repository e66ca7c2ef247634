"""A folder uses only those above it in the map of docs/architecture.md."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
LAYERS = re.findall(
    r"^\| `((?:lib|python)/[\w/]+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
)


def find_layer(path):
    name = path.relative_to(ROOT).as_posix().replace("include/shardc/", "lib/") + "/"
    return max((x for x in LAYERS if name.startswith(x + "/")), key=len, default=None)


def list_includes(path):
    for name in re.findall(r'^#?include "(.*)"', path.read_text(), re.MULTILINE):
        places = (path.parent, ROOT / "include", ROOT / "lib/Runtime")
        yield from [(x / name).resolve() for x in places if (x / name).exists()][:1]


def list_imports(path):
    for name in re.findall(r"^\s*(?:from|import) (shardc\.[\w.]+)", path.read_text(), re.MULTILINE):
        yield ROOT / "python" / name.replace(".", "/")


def list_sources(*patterns):
    return [path for pattern in patterns for path in ROOT.glob(pattern)]


CXX = list_sources("lib/**/*.cpp", "lib/**/*.h", "lib/**/*.cu", "include/shardc/*/**/*.*")
PYTHON = list_sources("python/shardc/*/**/*.py")


def test_the_map_has_every_folder_and_no_other():
    assert {find_layer(path) for path in CXX + PYTHON} == set(LAYERS)


@pytest.mark.parametrize(
    ("sources", "list_uses"), [(CXX, list_includes), (PYTHON, list_imports)], ids=["c++", "python"]
)
def test_no_folder_uses_a_later_one(sources, list_uses):
    backward = [
        f"{path.relative_to(ROOT)} uses {used.relative_to(ROOT)}"
        for path in sources
        for used in list_uses(path)
        if find_layer(used) and LAYERS.index(find_layer(used)) > LAYERS.index(find_layer(path))
    ]
    assert backward == []


def test_the_compiler_knows_nothing_of_the_runtime():
    for path in CXX:
        if not find_layer(path).startswith(("lib/Runtime", "lib/Explain")):
            assert not [x for x in list_includes(path) if "lib/Runtime" in x.as_posix()], path


def test_the_scheduler_uses_only_the_c_api():
    allowed = (ROOT / "lib/Generation", ROOT / "include/shardrt")
    used = [x for path in list_sources("lib/Generation/*.*") for x in list_includes(path)]
    assert {path.parent for path in used} == set(allowed)


def test_the_manual_names_only_paths_that_exist():
    for page in ROOT.glob("docs/*.md"):
        for name in re.findall(r"`((?:lib|python|test|include)/[\w/.]+)`", page.read_text()):
            assert (ROOT / name).exists(), f"{page.name}: {name}"
