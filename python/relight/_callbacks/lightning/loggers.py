"""Lets Lightning's CSV and TensorBoard loggers go on where an earlier attempt left them.

They choose a version, and delete the rows in it, before any hook of a callback runs. So a file in
the version's folder says which run it belongs to, and three of Lightning's functions are wrapped.
"""

import contextlib
import csv
import functools
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from ..._abi.process import is_a_restart
from ..._frameworks.patching import replaced
from .. import versions
from ..adapter import Plan
from .notes import Notes

_MARK = ".relight-run"


def _is_a(logger: Any, name: str) -> bool:
    return any(cls.__name__ == name for cls in type(logger).__mro__)


def _loggers(trainer: Any, *names: str) -> list[Any]:
    loggers = trainer.loggers if trainer.is_global_zero else []
    return [logger for logger in loggers if any(_is_a(logger, name) for name in names)]


def install(plan_of: Callable[[Any], Plan | None]) -> None:
    """`plan_of` gives the plan that will protect a trainer."""
    for trainers, fabric in (
        ("lightning.pytorch", "lightning.fabric"),
        ("pytorch_lightning", "lightning_fabric"),
    ):
        call = sys.modules.get(f"{trainers}.trainer.call")
        if call and not versions.too_old(trainers.partition(".")[0]):
            set_up = functools.partial(_prepare_and_set_up, call._call_setup_hook, plan_of)
            vars(call)["_call_setup_hook"] = set_up
            csv_logs = sys.modules[f"{fabric}.loggers.csv_logs"]
            writer = csv_logs._ExperimentWriter
            writer.__init__ = functools.partialmethod(_begin_writer, writer.__init__, csv_logs)
            writer.save = functools.partialmethod(_save, writer.save)


def _prepare_and_set_up(set_up: Any, plan_of: Callable[[Any], Plan | None], trainer: Any) -> None:
    loggers = _loggers(trainer, "CSVLogger", "TensorBoardLogger")
    if (plan := plan_of(trainer)) is not None and loggers:
        dir, resumes = plan.preview()
        notes = Notes(dir)
        for logger in loggers:
            _prepare(logger, dir, resumes, notes.are_of_this_run(resumes), trainer)
        if trainer.state.fn == "fit":
            notes.claim(resumes)
    set_up(trainer)


def _begin_writer(writer: Any, begin: Callable[..., None], csv_logs: Any, log_dir: str) -> None:
    files = csv_logs.get_filesystem(log_dir)
    if not files.exists(os.path.join(log_dir, _MARK)):
        begin(writer, log_dir)
        return
    with tempfile.TemporaryDirectory() as empty:  # It would warn of the rows, and delete them.
        begin(writer, empty)
    writer._fs, writer.log_dir = files, log_dir
    writer.metrics_file_path = os.path.join(log_dir, writer.NAME_METRICS_FILE)
    table = _table(writer)
    writer.metrics_keys, writer.earlier_rows = next(iter(table), []), len(table[1:])
    writer.added_rows = []  # Those that are written before a restore, which it may find repeated.


def _cells(row: dict[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in row.items() if value not in (None, "")}


def _save(writer: Any, save: Callable[[Any], None]) -> None:
    """After a finished fit, a row that is logged again takes the place that it had."""
    if writer.metrics and "next_row" in vars(writer):
        table = _table(writer)
        while writer.metrics and (at := 1 + writer.next_row) < len(table):
            old, new = (
                _cells(dict(zip(table[0], table[at], strict=False))),
                _cells(writer.metrics[0]),
            )
            if old.keys() != new.keys() or old["step"] != new["step"]:
                break
            table[at] = [new.get(name, "") for name in table[0]]
            del writer.metrics[0]
            writer.next_row += 1
        _write(writer, table)
        if writer.metrics:
            del writer.next_row
    vars(writer).get("added_rows", []).extend(map(_cells, writer.metrics))
    save(writer)


def _prepare(logger: Any, dir: str, resumes: bool, continues: bool, trainer: Any) -> None:
    chosen = logger.version
    if vars(logger).setdefault("_relight_run", dir) != dir:
        return  # A restart finds its version by the first run that it served.
    if continues or is_a_restart():
        _return_to_version(logger, dir)
        for callback in trainer.callbacks:  # LightningCLI's refuses to find its file there.
            if _is_a(callback, "SaveConfigCallback"):
                callback.overwrite = True
    logger._fs.makedirs(logger.log_dir, exist_ok=True)
    logger._fs.write_text(os.path.join(logger.log_dir, _MARK), dir)
    if logger.version != chosen and resumes and not is_a_restart():
        logger.experiment.earlier_rows = 0  # Lightning would have left them alone.


def marks(trainer: Any) -> list[Callable[[], None]]:
    """For each of the trainer's marks, what removes it."""
    marked = _loggers(trainer, "CSVLogger", "TensorBoardLogger")
    return [functools.partial(one._fs.rm_file, os.path.join(one.log_dir, _MARK)) for one in marked]


def _return_to_version(logger: Any, name: str) -> None:
    chosen = logger.version
    # A version that the logger chose is the next, or else the last if the script has logged.
    if chosen != logger._get_next_version() - (logger._experiment is not None):
        return
    for version in range(chosen, -1, -1):
        logger._version = version
        mark = os.path.join(logger.log_dir, _MARK)
        if logger._fs.isfile(mark) and logger._fs.read_text(mark) == name:
            if version != chosen and logger._experiment is not None:
                logger._version = chosen
                logger.finalize("success")
                logger._version, logger._experiment = version, None
            return
    logger._version = chosen


def _table(writer: Any) -> list[list[str]]:
    """With its header, and without a line that a kill has cut short."""
    if not writer._fs.isfile(writer.metrics_file_path):
        return []
    text = writer._fs.cat_file(writer.metrics_file_path).decode()
    return list(csv.reader(io.StringIO(text[: text.rfind("\n") + 1], newline="")))


def _write(writer: Any, table: list[list[str]]) -> None:
    path = writer.metrics_file_path
    writer.metrics_keys = list(table[0]) if table[1:] else []
    if table[1:]:
        with writer._fs.open(f"{path}.partial", "w", newline="") as file:
            csv.writer(file).writerows(table)
        writer._fs.mv(f"{path}.partial", path)
    elif writer._fs.isfile(path):
        writer._fs.rm_file(path)


class Logs:
    """Each snapshot finds the rows before it on disk, and knows how many they are."""

    def __init__(self, trainer: Any) -> None:
        self._writers = [logger.experiment for logger in _loggers(trainer, "CSVLogger")]
        self._tensorboards = _loggers(trainer, "TensorBoardLogger")
        self._earlier = [vars(writer).pop("earlier_rows", 0) for writer in self._writers]
        self._rows = [
            len(_table(writer)[1 + earlier :]) + len(writer.metrics)
            for writer, earlier in zip(self._writers, self._earlier, strict=True)
        ]
        for place, writer in enumerate(self._writers):
            if "next_row" in vars(writer):  # The rows from there on are this fit's, or later.
                writer.save()
                self._rows[place] = vars(writer).pop("next_row", self._rows[place])
        self._restored = self._goes_on = False

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        def log(place: int, original: Callable[..., None], *given: Any, **named: Any) -> None:
            original(*given, **named)
            self._rows[place] += 1

        with contextlib.ExitStack() as stack:
            for place, writer in enumerate(self._writers):
                counted = functools.partial(log, place, writer.log_metrics)
                stack.enter_context(replaced(writer, log_metrics=counted))
            yield

    def state(self) -> list[int]:
        for writer in self._writers:
            writer.save()
        for logger in self._tensorboards:
            logger.experiment.flush()
        return list(self._rows)

    def put(self, rows: list[int] | None) -> None:
        self._earlier = [0] * len(self._writers)
        if rows is not None and len(rows) == len(self._rows):
            self._rows = list(rows)
        else:  # The state was saved with other loggers.
            self._rows = [len(_table(writer)[1:]) for writer in self._writers]
        self._restored, self._goes_on = True, False

    def drop_repeated_rows(self) -> None:
        """Call it as the training goes on: the steps since the restored one will log again."""
        for place, writer in enumerate(() if self._goes_on else self._writers):
            vars(writer).pop("added_rows", None)
            if self._restored:
                writer.metrics.clear()
            table = _table(writer)
            rows = table[1 + self._earlier[place] :][: self._rows[place]]
            _write(writer, table[:1] + rows)
            self._rows[place] = len(rows) + len(writer.metrics)
        self._goes_on = True

    def expect_repeated_rows(self) -> None:
        """Call it at the fit's end. If it was restored as finished, later rows may be another's."""
        for place, writer in enumerate(
            self._writers if self._restored and not self._goes_on else ()
        ):
            writer.metrics.clear()
            table, added = _table(writer), vars(writer).get("added_rows", [])
            for at in range(len(table) - 1, self._rows[place], -1):
                if added and _cells(dict(zip(table[0], table[at], strict=False))) == added[-1]:
                    del table[at], added[-1]
            _write(writer, table)
            writer.next_row, writer.added_rows = self._rows[place], []
