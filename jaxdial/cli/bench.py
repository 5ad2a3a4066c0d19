"""`jaxdial bench`."""

from pathlib import Path
from typing import Annotated

import tyro

from jaxdial.cli import arguments
from jaxdial.errors import UsageError, unknown

Sizes = Annotated[tuple[int, ...], tyro.conf.arg(metavar="N ...", help_behavior_hint="")]
_PICTURES = (".png", ".pdf", ".svg")
_CREATOR = "Drawn by jaxdial bench --plot"  # in the file, so that an earlier plot is known
_FOOTER = """
Medians and ranges of the repeats, by the {clock} clock, with JAX {jax}
Devices: {devices} ({device}). Cores: {cores} of {processor}"""


def bench(
    names: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME...", help_behavior_hint="")] = (),
    /,
    batches: Sizes = (),
    widths: Sizes = (),
    preset: str = "tuned",
    set: arguments.Pairs = (),
    budget: arguments.Count | None = None,
    cpu_time: bool = False,
    plot: str | None = None,
    trace: str | None = None,
    json: bool = False,
) -> None:
    """Measure speed. Pin the command to one core (taskset -c 0) for figures per core.

    Args:
        names: TASK:WORK, a task for all of its work, or matmul. WORK is rule or random; a learner
            such as dqn for its updates, dqn-step for its gradient steps, or dqn-run for whole
            runs; or greedy or beam. By default, a selection on the built-in tasks.
        batches: Sizes to try: dialogues or examples side by side.
        widths: Numbers of runs to try together.
        preset: `tuned`, or `paper` for the published method and settings.
        set: Settings of the learners or tasks, such as slot_error=0.2.
        budget: Dialogues or updates in each timed run.
        cpu_time: Count CPU seconds, for a machine that is busy with other work.
        plot: A .png, .pdf or .svg file for speed against batch size and width.
        trace: A folder for a profile of each row, to open with Perfetto or XProf.
        json: Print only a JSON list, with one object per row.
    """
    from jaxdial.bench import suite
    from jaxdial.files import local_path

    chosen = suite.choose(names, batches, widths, preset, arguments.pairs(set), budget)
    picture, folder = (None if path is None else local_path(path) for path in (plot, trace))
    if picture:
        _check_picture(picture, [each.name for each in chosen])
    if folder:
        folder.mkdir(parents=True, exist_ok=True)

    rows = suite.run(chosen, cpu_time, folder)
    if json:
        arguments.print_json(rows)
    else:
        arguments.print_table([_line(row) for row in rows])
        print(_FOOTER.format(**rows[0]))
    if picture:
        _plot(rows, picture)


def _check_picture(file: Path, names: list[str]) -> None:
    from jaxdial import files

    if file.suffix.lower() not in _PICTURES:
        raise unknown("kind of picture", file.suffix, _PICTURES)
    files.require_replaceable(file, "plot", _CREATOR.encode())
    if len({*names}) == len(names):
        raise UsageError("--plot needs several --batches or --widths")


def _line(row: arguments.Row) -> arguments.Row:
    share = row.get("share_of_peak")
    return {
        **{name: row[name] for name in ("benchmark", "batch", "width")},
        "per second": f"{_rounded(row['per_second'])} {row['unit']}",
        "range": f"{_rounded(row['slowest'])} to {_rounded(row['fastest'])}",
        "compile s": row["compile_seconds"],
        "peak MB": row["peak_mb"] and _rounded(row["peak_mb"]),
        **(
            {"of matrix peak": f"{share:.0%} of {row['peak_gflops']:,.0f} GFLOP/s"} if share else {}
        ),
    }


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def _plot(table: list[arguments.Row], file: Path) -> None:
    """A panel for each benchmark and size that varies in it: medians, with the repeats' range."""
    import pandas as pd
    from matplotlib.figure import Figure

    rows = pd.DataFrame(table)
    panels = [
        (name, own, axis, other)
        for name, own in rows.groupby("benchmark", sort=False)
        for axis, other in (("batch", "width"), ("width", "batch"))
        if own[axis].nunique() > 1
    ]
    across = min(len(panels), 3)
    down = -(-len(panels) // across)
    figure = Figure(figsize=(4.5 * across, 3.5 * down), layout="constrained")
    for place, (name, own, axis, other) in enumerate(panels, 1):
        ax = figure.add_subplot(down, across, place)
        for size, line in own.groupby(other, dropna=False):
            spread = [line.per_second - line.slowest, line.fastest - line.per_second]
            ax.errorbar(line[axis], line.per_second, spread, marker="o", label=f"{other} {size:g}")
        ax.set(xscale="log", xlabel=axis, ylabel=f"{own.unit.iloc[0]} a second")
        ax.set_ylim(0, 1.1 * own.fastest.max())
        ax.set_xticks(own[axis].unique(), [f"{size:,.0f}" for size in own[axis].unique()])
        ax.minorticks_off()
        ax.set_title(str(name), parse_math=False)
        ax.grid(alpha=0.3)
        if own[other].nunique() > 1:
            ax.legend()
    figure.savefig(file, metadata={"Creator": _CREATOR})
