import pytest

from tests.manual.reader import Reader


@pytest.mark.timeout(480)
def test_the_first_operator_works_as_written(tmp_path):
    with Reader("start/operator.md", tmp_path) as reader:
        reader.follow()
