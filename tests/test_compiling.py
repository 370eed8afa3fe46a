"""Kernels are compiled by several processes where that is possible, and otherwise by this one."""

import os
import sys

import pytest

from yolov3.backends.native.jit import compiler
from yolov3.backends.native.jit.processes import map_in_processes
from yolov3.backends.native.kernels.selection import Select
from yolov3.backends.native.kernels.simple import Move
from yolov3.backends.native.target import host_target


def with_process(item):
    return item, os.getpid()


def test_a_helper_gives_the_same_machine_code():
    kernels = [Move(host_target()), Select(host_target())]
    assert map_in_processes(compiler.machine_code, kernels, 2) == list(map(compiler.machine_code, kernels))


def test_results_keep_their_order():
    items, processes = zip(*map_in_processes(with_process, range(5), 2))
    assert (items, len(set(processes))) == ((0, 1, 2, 3, 4), 2)


@pytest.mark.parametrize(("name", "value"), [("executable", "/no/python"), ("executable", None), ("frozen", True)])
def test_without_helpers_this_process_does_it_all(monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    assert map_in_processes(with_process, range(5), 3) == [(item, os.getpid()) for item in range(5)]
