"""Which stored rows to show. A filter hides rows, and never changes the rank of those that stay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from mmbench.leaderboard.averages import SUITE, average_boards, suite_boards
from mmbench.leaderboard.board import Board
from mmbench.leaderboard.records import Listed, Protocol, Row, starts_key
from mmbench.leaderboard.reported import reported_rows
from mmbench.leaderboard.store import Store


@dataclass(frozen=True)
class Query:
    """Empty sequences allow anything. Methods and backbones may have wildcards, and protocols be only their start."""

    tasks: Sequence[str] = ()
    families: Sequence[str] = ()
    protocols: Sequence[str] = ()
    methods: Sequence[str] = ()
    backbones: Sequence[str] = ()
    tunings: Sequence[str] = ()
    only: str | None = None  # standard, real or synthetic
    superseded: bool = False
    average: bool = False
    reported: bool = False

    def boards(self, store: Store) -> list[Board]:
        """Those of the stored protocols, or the averages that are made of them."""
        tasks = [None] if SUITE in self.tasks or not self.tasks else dict.fromkeys(self.tasks)
        protocols = [protocol for task in tasks for protocol in store.protocols(task)]
        if tasks == [None] and self.tasks:
            protocols = [each for each in protocols if each.task in self.tasks or "suite" in each.identity]
        boards = [Board.stored(store, each, self.superseded) for each in protocols if self._may_show(each)]
        if self.average:
            return average_boards([board for board in boards if self._shows(board.protocol)], self.tasks)
        return [board for board in boards + suite_boards(boards) if self._shows(board.protocol)]

    def rows(self, store: Store | None, with_runs: bool = True) -> list[Row]:
        """Each protocol's rows, best first, and then the figures from papers."""
        rows = [row for board in (self.boards(store) if store else ()) for row in board.rows(with_runs)]
        if self.reported:
            shown = self.tasks or {row["task"] for row in rows}
            rows += [row for row in reported_rows() if row["task"] in (shown or [row["task"]])]
        return [row for row in rows if self._keeps(row)]

    def stored_boards(self, store: Store) -> list[Board]:
        return [Board.stored(store, each, self.superseded) for each in store.protocols() if self._shows(each)]

    def entries(self, store: Store) -> list[tuple[Protocol, Listed]]:
        """The stored entries themselves, oldest first within each protocol."""
        return [
            (protocol, each)
            for protocol in filter(self._shows, store.protocols())
            for each in store.listed(protocol, self.superseded)
            if self._names(each.entry.key, each.entry.method, *each.tags) and self._fits(each.entry.conditions)
        ]

    def _may_show(self, protocol: Protocol) -> bool:
        return "suite" in protocol.identity or self._shows(protocol)

    def _shows(self, protocol: Protocol) -> bool:
        kinds = {"synthetic" if protocol.synthetic else "real", None}
        kinds |= set() if protocol.synthetic or protocol.partial or protocol.deviations else {"standard"}
        return (
            self.only in kinds
            and protocol.task in (self.tasks or [protocol.task])
            and protocol.family in (self.families or [protocol.family])
            and protocol.key.startswith(tuple(self.protocols) or "")
        )

    def _keeps(self, row: Row) -> bool:
        names = row["method"], row.get("stands_for") or row["method"]
        return (
            self._names(row.get("entry", ""), *names, *row.get("tags", ()))
            and self._fits(row["conditions"], row["reported"])
            and row["family"] in (self.families or [row["family"]])
        )

    def _names(self, key: str, *names: str) -> bool:
        return any(
            name == pattern or fnmatchcase(name, pattern) or starts_key(pattern, key)
            for pattern in self.methods or ["*"]
            for name in names
        )

    def _fits(self, conditions: Mapping[str, Any], reported: bool = False) -> bool:
        backbone, tuning = conditions["backbone"], conditions["tuning"]
        fits = not backbone or any(fnmatchcase(backbone, f"*{pattern}*") for pattern in self.backbones or [""])
        return fits and (reported or tuning in (self.tunings or [tuning]))
