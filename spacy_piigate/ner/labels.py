"""Which labels of a NER the user has selected, and their entity types."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from ..gate.entities import NAME_TYPES, get_label_rank
from ..gate.type_resolver import TypeResolver


class LabelFilter:
    """`label in label_filter` caches `is_selected(rename(label))`."""

    def __init__(
        self,
        resolver: TypeResolver,
        is_selected: Callable[[str], bool],
        rename: Callable[[str], str] = str,
    ) -> None:
        self._resolver, self._is_selected, self._rename = resolver, is_selected, rename
        self._cache: dict[str, tuple[bool, str]] = {}

    def __contains__(self, label: str) -> bool:
        return self._look_up(label)[0]

    def resolve_type(self, label: str) -> str:
        return self._look_up(label)[1]

    def is_name(self, label: str) -> bool:
        """Return whether `label` is selected, and denotes a person or a location."""
        return label in self and self.resolve_type(label) in NAME_TYPES

    def group_by_type(self, labels: Iterable[str]) -> dict[str, list[str]]:
        """Return the `labels` of each type that has a selected one, the most general first."""
        groups = defaultdict(list)
        for label in sorted(labels, key=lambda label: (label not in self, get_label_rank(label))):
            groups[self.resolve_type(label)].append(label)
        return {name: group for name, group in groups.items() if group[0] in self}

    def _look_up(self, label: str) -> tuple[bool, str]:
        if label not in self._cache:
            renamed = self._rename(label)
            self._cache[label] = self._is_selected(renamed), self._resolver.resolve_type(renamed)
        return self._cache[label]
