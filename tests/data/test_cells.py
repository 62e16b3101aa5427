import pandas as pd
import pytest

import hglib as hg
from hglib.data.cells import as_numbers


def test_numbers_with_commas():
    assert list(as_numbers(pd.Series(["0,5", "-1,25e1", "3"]))) == [0.5, -12.5, 3]
    for cells in (["1,234", "5"], ["1,5", "2.5"], ["1", ""], ["inf"]):
        with pytest.raises(hg.InputError, match="row"):
            as_numbers(pd.Series(cells))
