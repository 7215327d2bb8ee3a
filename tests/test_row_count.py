from decimal import Decimal

import numpy as np
import pytest

from airflow_timeliness.common.row_count import row_count


@pytest.mark.parametrize(
    "result",
    [42, 42.0, np.int64(42), Decimal(42), " 42\n", [(42,)], [[42]], (42,), [{"n": 42}], "[(42,)]", "[[Decimal('42')]]"],
    ids=repr,
)
def test_what_profiling_tasks_return(result):
    assert row_count(result) == 42


@pytest.mark.parametrize(
    "result",
    [None, "None", "", True, -1, 4.2, float("nan"), 10**400, "1,234", "1.000", [], [(1, 2)], [(1,), (2,)], [(None,)]],
    ids=lambda result: repr(result)[:20],
)
def test_anything_else_is_an_error(result):
    with pytest.raises(ValueError, match="not a number of rows"):
        row_count(result)
