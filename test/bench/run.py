"""Runs the benchmarks of every bench_*.py in this directory. Start it with `make bench`."""

import argparse
import importlib
import re
import sys
from pathlib import Path

import psycopg

from harness.bench import BENCHMARKS, HEADER, ROW, Bench


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for FAMILY.benchmark")
    parser.add_argument("--side", choices=["both", "ours"], default="both")
    parser.add_argument("--repeat", type=int, default=5, help="maximum runs per statement")
    parser.add_argument("--prepare", action="store_true", help="only create the tables")
    parser.add_argument("--onedal", type=Path, required=True, help="oneDAL's interpreter")
    parser.add_argument("--data", type=Path, required=True, help="directory of the cached arrays")
    parser.add_argument(
        "--programs", type=Path, required=True, help="directory of the kernel programs"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    for module in sorted(Path(__file__).parent.glob("bench_*.py")):
        importlib.import_module(module.stem)
    selected = [entry for name, entry in BENCHMARKS.items() if re.search(arguments.only, name)]
    if not selected:
        sys.exit(f"no benchmark matches; there are: {', '.join(BENCHMARKS)}")

    if not arguments.prepare:
        print(ROW.format(*HEADER).rstrip(), flush=True)
    for function, datasets in selected:
        with psycopg.connect(autocommit=True, prepare_threshold=None) as connection:
            for dataset in datasets:
                dataset.create_tables(connection, arguments.data)
            if not arguments.prepare:
                function(Bench(connection, arguments), *datasets)


if __name__ == "__main__":
    main()
