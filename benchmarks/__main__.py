"""Run imagebuild and an expert's Dockerfile in turn, and print medians and ratios as a Markdown table."""

import argparse
import os
import shutil
import signal
import sys

from benchmarks import baseline, ours
from benchmarks.measuring import BenchmarkError
from benchmarks.suites import SUITES, Benchmark
from benchmarks.table import Figures
from benchmarks.workload import REPOSITORY, Workload
from builder.adapters.engine import connect
from builder.cli.display import showing_progress
from builder.errors import ImagebuildError
from builder.project import Project


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    suites = parser.add_subparsers(dest="suite", required=True)
    for name, suite in SUITES.items():
        each = suites.add_parser(name, help=f"images/{suite.image}.toml")
        each.add_argument("--runs", type=int, default=3, help="0 prints the saved figures (default: 3)")
        each.add_argument("--only", nargs="+", choices=suite.parts, default=suite.parts)
        each.add_argument("--shared-engine", action="store_true", help="go on if the engine is not cold")
        if "lock" in suite.parts:
            each.add_argument(
                "--lock-limit", type=float, default=600, help="pip-compile's seconds (default: 600)"
            )
    return parser.parse_args()


def require_surroundings(arguments: argparse.Namespace) -> None:
    baseline.buildkit_client()
    if not shutil.which("docker-registry"):
        raise BenchmarkError("docker-registry is not installed; Debian has it under that name")
    if (
        set(arguments.only) - {"baked", "lock"}
        and not arguments.shared_engine
        and (tags := ours.engine_images())
    ):
        raise BenchmarkError(
            "the engine has layers that would spare imagebuild a load. For cold figures, run:\n"
            f"  docker rmi {' '.join(sorted(tags))}"
        )


def measure(arguments: argparse.Namespace, figures: Figures) -> None:
    require_surroundings(arguments)
    about = connect().api.info()
    print(f"{os.cpu_count()} cores, Docker {about['ServerVersion']} on {about['Driver']}", file=sys.stderr)
    # On the cache's disk, so that downloads are linked and not copied.
    with showing_progress(False), Project().cache.scratch() as scratch:
        benchmark = Benchmark(Workload(SUITES[arguments.suite].image, scratch), figures, scratch)
        for _ in range(arguments.runs if set(arguments.only) - {"baked", "lock"} else 0):
            benchmark.builds(arguments.only)
        if "baked" in arguments.only:
            benchmark.baked_size()
        for _ in range(arguments.runs if "lock" in arguments.only else 0):
            benchmark.locks(arguments.lock_limit)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = parse_arguments()
    figures = Figures(
        REPOSITORY / "build" / f"benchmark-{arguments.suite}.json", SUITES[arguments.suite].rows
    )
    try:
        if arguments.runs:
            measure(arguments, figures)
    except KeyboardInterrupt:
        print(figures.table())
        sys.exit(130)
    except (BenchmarkError, ImagebuildError) as error:
        sys.exit(f"error: {error}")
    print(figures.table())


if __name__ == "__main__":
    main()
