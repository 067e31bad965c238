import pytest

from app.core.artifact.format_versions import FileFormat
from app.core.errors import InputError


def make_upgrade_step(name):
    return lambda manifest, arrays: ({"steps": [*manifest["steps"], name]}, arrays)


FORMAT = FileFormat("model", 3, {1: make_upgrade_step("1 to 2"), 2: make_upgrade_step("2 to 3")})


@pytest.mark.parametrize(
    ("version", "expected"), [(1, ["1 to 2", "2 to 3"]), (2, ["2 to 3"]), (3, [])]
)
def test_upgrade_applies_each_later_step_in_order(version, expected):
    assert FORMAT.upgrade(version, {"steps": []}, {}) == ({"steps": expected}, {})


@pytest.mark.parametrize("version", [4, 0, None, "1", 1.0, True])
def test_upgrade_rejects_unknown_version(version):
    with pytest.raises(InputError, match=f"format version {version};.*Upgrade widefold"):
        FORMAT.upgrade(version, {"steps": []}, {})
