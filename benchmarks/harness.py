"""The command-line options and the process pool that the accuracy benchmarks share."""

import argparse
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

from threadpoolctl import threadpool_limits

from app.core.training.plan import Plan

Item = TypeVar("Item")
Result = TypeVar("Result")


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("--datasets", nargs="+", help="run only these datasets or cohort families")
    parser.add_argument("--normalization", default="auto", help="widefold's `Plan.normalization`")
    parser.add_argument("--processes", type=int, default=1, help="single-threaded worker processes")
    return parser


def create_plan(method: str, args: argparse.Namespace) -> Plan:
    return Plan(method=method, normalization=args.normalization)


def is_selected(name: str, args: argparse.Namespace) -> bool:
    return args.datasets is None or name in args.datasets


def map_in_processes(
    function: Callable[[Item], Result], items: Iterable[Item], process_count: int
) -> list[Result]:
    with ProcessPoolExecutor(process_count, initializer=_limit_threads) as executor:
        return list(executor.map(function, items))


def _limit_threads() -> None:
    threadpool_limits(1)
