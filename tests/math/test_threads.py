import threading

import numpy as np
import pytest
import torch
from support import simulated

import mucluster as mc
from mucluster._math._threads import in_parallel, single_threaded_operations, split_operations


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_items_run_side_by_side_each_on_one_thread_in_the_callers_mode(three_threads):
    meeting = threading.Barrier(3, timeout=30)

    def work(item):
        meeting.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled(), in_parallel(abs, [-1, -2])

    with torch.no_grad():
        assert in_parallel(work, range(6)) == [(item, 1, False, [1, 2]) for item in range(6)]
    assert torch.get_num_threads() == 3


def test_a_failure_reaches_the_caller_and_leaves_no_thread(three_threads):
    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda item: 1 / item, range(5))
    assert (threading.active_count(), torch.get_num_threads()) == (before, 3)


def test_the_number_of_threads_changes_no_bit(tool, three_threads, monkeypatch):
    monkeypatch.setattr("mucluster._math._linear._PART_PRODUCTS", 2**18)
    several = getattr(mc.tl, tool)(simulated(2500), device="cpu", copy=True)
    torch.set_num_threads(1)
    one = getattr(mc.tl, tool)(simulated(2500), device="cpu", copy=True)
    np.testing.assert_array_equal(several.obsm[f"X_{tool}"], one.obsm[f"X_{tool}"])
    assert several.obs.equals(one.obs)


@pytest.mark.parametrize(("quota", "expected"), [(8, 3), (2, 2)])
def test_split_operations_get_all_threads_within_the_quota_for_a_while(three_threads, monkeypatch, quota, expected):
    monkeypatch.setattr("joblib.cpu_count", lambda: quota)
    with single_threaded_operations():
        with split_operations():
            assert torch.get_num_threads() == expected
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == 3
