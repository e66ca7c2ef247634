import pytest
import torch

pytest.register_assert_rewrite("comparison")


@pytest.fixture(autouse=True)
def _fixed_seed():
    torch.manual_seed(0)
