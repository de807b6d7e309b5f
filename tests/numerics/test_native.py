"""Python callbacks from compiled code."""

import pytest

from besovbnn.numerics.jit import jit
from besovbnn.numerics.native import call_native, export_callback


@jit
def call_three_times(address):
    for i in range(3):
        call_native(address, (i, -(2**40)))


def test_callback_receives_64_bit_arguments():
    calls = []
    with export_callback(lambda *arguments: calls.append(arguments), 2) as address:
        call_three_times(address)
    assert calls == [(0, -(2**40)), (1, -(2**40)), (2, -(2**40))]


@pytest.mark.parametrize("error_type", [MemoryError, KeyboardInterrupt])
def test_first_exception_stops_the_calls_and_is_raised_on_exit(error_type):
    indices = []

    def raise_error(index, _):
        indices.append(index)
        raise error_type

    with pytest.raises(error_type), export_callback(raise_error, 2) as address:
        call_three_times(address)
    assert indices == [0]
