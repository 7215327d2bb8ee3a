"""Examples from the manual, for tests that have what they need to run."""

import re
from pathlib import Path


def example_in(page, holding):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    [example] = [block for block in re.findall(r"^```python\n(.*?)^```", text, re.S | re.M) if holding in block]
    return example
