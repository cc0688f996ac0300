import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


def test_an_ignored_sample_adds_nothing_even_if_it_is_infinite():
    x = np.array([[-1, -2], [-np.inf, -np.inf], [-np.inf, -5]])
    assert run_op("NegativeLogLikelihoodLoss", x, np.array([0, -1, 1]), ignore_index=-1).item() == 3


@pytest.mark.parametrize("label", [-1, 2])
def test_a_label_out_of_range_is_refused(label):
    with pytest.raises(InvalidModelError, match="label is out of range"):
        run_op("SoftmaxCrossEntropyLoss", np.zeros((1, 2)), np.array([label]))
