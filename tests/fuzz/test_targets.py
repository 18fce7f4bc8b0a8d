import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_fuzz_target_reads_its_seed_and_refuses_half_of_it(tmp_path, name):
    seed, check = TARGETS[name](tmp_path)
    assert check(seed)
    assert not check(seed[: len(seed) // 2])
