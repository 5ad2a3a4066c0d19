"""`jaxdial bench`."""

from jaxdial.cli import output


def bench(names: tuple[str, ...] = (), /, json: bool = False) -> None:
    """Measure speed. Pin the command to one core (taskset -c 0) for figures per core.

    Args:
        names: Tasks, or single benchmarks such as movie:rule. By default, the built-in tasks.
        json: Print only a JSON list, with one object per benchmark.
    """
    from jaxdial.api import benchmarks

    (output.print_json if json else output.print_table)(benchmarks.run(names))
