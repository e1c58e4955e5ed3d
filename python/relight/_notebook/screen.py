"""Turns what a program draws on a terminal into text that a notebook's cell can show.

A cell can redraw its last line, after a carriage return, but cannot move up. So the rows that a
program redraws together, such as nested progress bars, are shown side by side on that line.
"""

import re

_TOKEN = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\r\n]|[^\r\n\x1b]+"
)
_UNFINISHED_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*)?\Z")


class Screen:
    def __init__(self) -> None:
        self._rows = [""]  # Those that may still change.
        self._cursor = 0
        self._overwrites = False
        self._shown = ""  # The cell's last line.
        self._held = ""

    def feed(self, text: str) -> str:
        """Takes a burst of the program's output, and gives what to write to the cell."""
        text, self._held = self._held + text, ""
        if unfinished := _UNFINISHED_ESCAPE.search(text):
            text, self._held = text[: unfinished.start()], unfinished.group()
        redrawn_from = None
        for token in _TOKEN.findall(text):
            if token.startswith("\x1b[") and token[-1] in "AF":
                self._move_up(int(token[2:-1]) if token[2:-1].isdigit() else 1)
                redrawn_from = self._cursor
            else:
                self._draw(token)
        settled = self._cursor if redrawn_from is None else redrawn_from
        done, self._rows = self._rows[:settled], self._rows[settled:]
        self._cursor -= settled
        live = [row for row in self._rows if row.strip()]
        last = live[0] if len(live) == 1 else " | ".join(row.rstrip() for row in live)
        return "".join(self._end_line(row) for row in done) + self._show(last)

    def close(self) -> str:
        """Gives what leaves the remaining rows on lines of their own."""
        return "".join(self._end_line(row) for row in self._rows if row.strip())

    def _move_up(self, count: int) -> None:
        missing = max(0, min(count - self._cursor, 100))
        self._rows[:0] = [""] * missing
        self._cursor = max(0, self._cursor - count)
        self._overwrites = True

    def _draw(self, token: str) -> None:
        if token == "\n":
            self._cursor += 1
            self._overwrites = True
            if self._cursor == len(self._rows):
                self._rows.append("")
        elif token == "\r":
            self._overwrites = True
        elif token[0] != "\x1b" or (token[1] == "[" and token[-1] == "m"):  # Text, or a colour.
            self._rows[self._cursor] = (
                "" if self._overwrites else self._rows[self._cursor]
            ) + token
            self._overwrites = False
        elif token == "\x1b[2K" or (token == "\x1b[K" and self._overwrites):
            self._rows[self._cursor] = ""

    def _show(self, line: str) -> str:
        before, self._shown = self._shown, line
        if line.startswith(before):
            return line[len(before) :]
        if len(line.rstrip()) >= len(before.rstrip()):
            return "\r" + line
        return "\r" + " " * len(before) + "\r" + line

    def _end_line(self, line: str) -> str:
        text, self._shown = self._show(line), ""
        return text + "\n"
