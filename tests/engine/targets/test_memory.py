from opcheck.engine.targets.c_memory import Pool
from opcheck.spec.dtypes import UINT8


def test_a_block_is_leased_again_only_once_no_view_of_it_lives():
    pool = Pool()
    first = pool.lease((100_000,), UINT8)
    address, view = first.ctypes.data, first[5:][::2]
    del first
    second = pool.lease((100_000,), UINT8)
    assert second.ctypes.data != address
    del view
    assert pool.lease((100_001,), UINT8).ctypes.data == address


def test_results_that_keep_growing_leave_few_idle_blocks():
    pool = Pool()
    for size in range(70_000, 700_000, 100):
        pool.lease((size,), UINT8)
    assert sum(map(len, pool._idle.values())) <= 2
