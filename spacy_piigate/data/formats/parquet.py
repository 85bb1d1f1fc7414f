"""Parquet. Rewriting preserves the Arrow schema. Requires the `parquet` extra."""

import io
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.parquet
from pyarrow import types

from ...batching import iter_batches
from ...errors import GateError
from ..cells import Cell, Column, Columns, Keys, Part
from ..source import Source
from . import FileChunks, Row, RowOutput
from .output import buffer_rows

_BATCH_ROWS, _BATCH_BYTES = 1024, 4_000_000
_GROUP_BYTES = 32_000_000
# Each batch includes a column's whole dictionary, so the number of unused values is limited.
_MAX_CATEGORIES = 4096
_LIST_TYPES = {
    pyarrow.ListType: pyarrow.list_,
    pyarrow.LargeListType: pyarrow.large_list,
    pyarrow.ListViewType: pyarrow.list_view,
    pyarrow.LargeListViewType: pyarrow.large_list_view,
}


def _open_file(binary: IO[bytes]) -> Any:
    """Open the file. Read Spark's INT96 times as microseconds if nanoseconds overflow.

    As nanoseconds, the year 9999 would wrap to 1816.
    """
    open_parquet = partial(
        pyarrow.parquet.ParquetFile, binary, buffer_size=1 << 20, pre_buffer=False
    )
    nanosecond_file = open_parquet()
    if int96_columns := [
        column.path for column in nanosecond_file.schema if column.physical_type == "INT96"
    ]:
        microsecond_file = open_parquet(coerce_int96_timestamp_unit="us")
        batch_iterators = (
            file.iter_batches(columns=int96_columns, use_threads=False)
            for file in (nanosecond_file, microsecond_file)
        )
        if not all(
            a.cast(b.schema, safe=False).equals(b) for a, b in zip(*batch_iterators, strict=True)
        ):
            return microsecond_file
    return nanosecond_file


def _get_writer_options(file: Any) -> dict[str, Any]:
    """Return the `ParquetWriter` options that reproduce the storage of `file`.

    Spark cannot read nanoseconds unless they are INT96. pyarrow reports its own LZ4 as UNKNOWN.
    """
    has_data = file.num_row_groups and len(file.schema)
    codec = file.metadata.row_group(0).column(0).compression if has_data else "SNAPPY"
    return {
        "compression": {"UNCOMPRESSED": "NONE", "UNKNOWN": "LZ4"}.get(codec, codec),
        "use_deprecated_int96_timestamps": any(c.physical_type == "INT96" for c in file.schema),
    }


def _iter_batches(source: Source) -> Iterator[Any]:
    with source.open() as binary:
        try:
            file = _open_file(binary if binary.seekable() else io.BytesIO(binary.read()))
            source.schema, source.columns = file.schema_arrow, file.schema_arrow.names
            source.writer_options = _get_writer_options(file)
            for group_index in range(file.num_row_groups):
                group = file.metadata.row_group(group_index)
                row_limit = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
                size = min(max(row_limit, 1), _BATCH_ROWS)
                yield from file.iter_batches(size, [group_index], use_threads=False)
        except MemoryError:
            raise
        except pyarrow.ArrowException:
            raise GateError(
                f"{source.path} is not a readable Parquet file. Export it again."
            ) from None


def iter_rows(source: Source) -> Iterator[tuple[int, Row]]:
    """Yield rows. A value that Python would round or reject remains an Arrow scalar."""
    value_tuples = (
        row for b in _iter_batches(source) for row in zip(*map(_to_values, b.columns), strict=True)
    )
    return enumerate((dict(zip(source.columns, row, strict=True)) for row in value_tuples), 1)


def _to_values(array: Any) -> list[Any]:
    if "[ns" not in str(array.type):
        with suppress(OverflowError, ValueError):
            return list(array.to_pylist())
    return [value if value.is_valid else None for value in array]


def iter_parts(source: Source, columns: Columns) -> Iterator[Part]:
    """Yield the names of the columns and their fields as row 0, and then a part per batch."""
    batches = _iter_batches(source)
    first = next(batches, None)
    empty = pyarrow.RecordBatch.from_pylist([], source.schema)
    # A file with no rows still has columns to check.
    _build_part(source, empty, 1, columns)
    yield _build_schema_part(empty, columns)
    row = 1
    for batch in chain([first], batches) if first else ():
        yield _build_part(source, batch, row, columns)
        row += len(batch)


def _build_schema_part(empty_batch: Any, columns: Columns) -> Part:
    cells: list[Cell] = []
    # `build` may run while a later file is read, so it must not update the shared `columns`.
    fields, columns = list(empty_batch.schema), Columns(columns.selected, columns.kept)

    def build(texts: list[str]) -> Any:
        if texts == [cell.text for cell in cells]:
            return empty_batch
        remaining = iter(texts)
        # The metadata of pandas and Spark repeats the names, so it is left out.
        renamed = _rename_fields(fields, (), columns, lambda _: next(remaining))
        return pyarrow.RecordBatch.from_pylist([], pyarrow.schema(renamed))

    _rename_fields(fields, (), columns, partial(_collect_cell, cells))
    return Part(cells, build, 0, 0)


def _rename_fields(
    fields: list[Any], parent: Column, columns: Columns, get_text: Callable[[Cell], str]
) -> list[Any]:
    def rename_children(field: Any, column: Column) -> Any:
        data_type = field.type
        if types.is_struct(data_type):
            data_type = pyarrow.struct(_rename_fields(list(data_type), column, columns, get_text))
        elif types.is_map(data_type):
            data_type = pyarrow.map_(
                data_type.key_field,
                rename_children(data_type.item_field, column),
                data_type.keys_sorted,
            )
        elif types.is_fixed_size_list(data_type):
            data_type = pyarrow.list_(
                rename_children(data_type.value_field, column), data_type.list_size
            )
        elif types.is_nested(data_type):
            data_type = _LIST_TYPES[type(data_type)](rename_children(data_type.value_field, column))
        return field.with_type(data_type)

    keys, renamed = Keys({field.name for field in fields}), []
    for field in fields:
        cell = columns.build_key_cell(field.name, parent)
        name = keys.deduplicate(field.name, get_text(cell)) if cell else field.name
        renamed.append(rename_children(field, (*parent, field.name)).with_name(name))
    return renamed


def _collect_cell(cells: list[Cell], cell: Cell) -> str:
    cells.append(cell)
    return cell.text


def _build_part(source: Source, batch: Any, first_row: int, columns: Columns) -> Part:
    """Build the part for `batch`. One traversal collects the cells, and `build` replaces them."""
    cells, cell_rows = list[Cell](), list[int]()
    rows = np.arange(first_row, first_row + len(batch))

    def collect(cell: Cell, row: int) -> str:
        cell_rows.append(row)
        return _collect_cell(cells, cell)

    def build(texts: list[str]) -> Any:
        remaining = iter(texts)
        visitor = _ArrayVisitor(
            source, Columns(columns.selected, columns.kept), lambda *_: next(remaining)
        )
        return visitor.visit_batch(batch, rows)

    _ArrayVisitor(source, columns, collect).visit_batch(batch, rows)
    return Part(cells, build, batch.nbytes, cell_rows=cell_rows)


class _ArrayVisitor(NamedTuple):
    """Rebuilds arrays, calling `get_text` with each cell at any depth and its row number."""

    source: Source
    columns: Columns
    get_text: Callable[[Cell, int], str]

    def visit_batch(self, batch: Any, rows: Any) -> Any:
        arrays = self.visit_fields(batch.columns, batch.schema, (), rows)
        return pyarrow.record_batch(arrays, schema=batch.schema)

    def visit_fields(
        self, arrays: Iterable[Any], fields: Any, parent: Column, rows: Any
    ) -> list[Any]:
        pairs = zip(arrays, fields, strict=True)
        return [
            self.visit(array, (*parent, field.name), rows, field.nullable) for array, field in pairs
        ]

    def visit(self, array: Any, column: Column, rows: Any, nullable: bool = True) -> Any:
        data_type, rule = array.type, self.columns.get_rule(column)
        if isinstance(data_type, pyarrow.BaseExtensionType) and _is_text(data_type.storage_type):
            return pyarrow.ExtensionArray.from_storage(
                data_type, self.visit(array.writer_options, column, rows)
            )
        if types.is_dictionary(data_type):
            return self.visit_categories(array, column, rows)
        if types.is_struct(data_type):
            children = self.visit_fields(
                map(array.field, range(len(data_type))), data_type, column, rows
            )
            return _replace_children(array, *children)
        if types.is_map(data_type):
            return self.visit_map(array, column, _get_item_rows(array, rows))
        if types.is_nested(data_type):
            items = self.visit(
                array.values, column, _get_item_rows(array, rows), data_type.value_field.nullable
            )
            return _replace_children(array, items)
        is_birth_date = rule.is_birth_date and (
            types.is_date(data_type) or types.is_timestamp(data_type)
        )
        if rule.is_examined and (_is_text(data_type) or _is_number(data_type) or is_birth_date):
            return self.visit_values(array, [column] * len(array), rows, nullable)
        if rule.is_examined and rule.requested_name and not types.is_null(data_type):
            raise GateError(
                f"{self.source.path}: {rule.label!r} holds {data_type}, not text. Cast it to a "
                "string, or leave it out of --text-column."
            )
        self.columns.mark_unexamined(column)
        return array

    def visit_values(self, array: Any, columns: Sequence[Column], rows: Any, nullable: bool) -> Any:
        is_text, old_texts = _is_text(array.type), _to_texts(array)
        cells = (
            v and self.columns.build_cell(v, c, not is_text)
            for v, c in zip(old_texts, columns, strict=True)
        )
        new_texts = self.replace(old_texts, cells, rows)
        if is_text:
            return pyarrow.array(new_texts, array.type)
        # The type must stay, so a masked value becomes null, or 0 where null is forbidden.
        masked_value = pyarrow.scalar(None if nullable else 0, array.type)
        masked = pyarrow.array(map(operator.ne, old_texts, new_texts, strict=True), pyarrow.bool_())
        return pyarrow.compute.if_else(masked, masked_value, array)

    def replace(self, texts: list[str], cells: Iterable[Cell | None], rows: Any) -> list[str]:
        triples = zip(texts, cells, rows.tolist(), strict=True)
        return [self.get_text(cell, row) if cell else text for text, cell, row in triples]

    def visit_categories(self, array: Any, column: Column, rows: Any) -> Any:
        """Rebuild a dictionary array, preserving the order and the unused categories.

        Rows with the same category may be masked differently.
        """
        data_type, categories = array.type, array.dictionary[:_MAX_CATEGORIES]
        categories = self.visit(categories, column, np.full(len(categories), Part.UNUSED))
        values = self.visit(array.dictionary_decode(), column, rows)
        merged = pyarrow.concat_arrays([categories, values]).dictionary_encode()
        indices = merged.indices[len(categories) :].cast(data_type.index_type)
        return pyarrow.DictionaryArray.from_arrays(
            indices, merged.dictionary, ordered=data_type.ordered
        )

    def visit_map(self, array: Any, column: Column, rows: Any) -> Any:
        keys, items, nullable = array.keys, array.items, array.type.item_field.nullable
        # A key cannot be null, so a key that is not text is left unchanged.
        if not _is_text(keys.type):
            items = self.visit(items, column, rows, nullable)
            return _replace_children(array, _replace_children(array.values, keys, items))
        old_texts = keys.to_pylist()
        new_texts = self.replace(
            old_texts, (self.columns.build_key_cell(key, column) for key in old_texts), rows
        )
        for start, end in pairwise(array.offsets.to_pylist()):
            names = old_texts[start:end]
            new_texts[start:end] = map(
                Keys(set(names)).deduplicate, names, new_texts[start:end], strict=True
            )
        if _is_text(items.type) or _is_number(items.type):
            items = self.visit_values(items, [(*column, key) for key in old_texts], rows, nullable)
        else:
            items = self.visit(items, column, rows, nullable)
        return _replace_children(
            array, _replace_children(array.values, pyarrow.array(new_texts, keys.type), items)
        )


def _get_item_rows(array: Any, rows: Any) -> Any:
    """Return the row of each item in `array.values`, given the `rows` of the lists in `array`."""
    if types.is_fixed_size_list(array.type):
        return rows.repeat(array.type.list_size)
    starts = array.offsets.to_numpy()[: len(array)]
    return rows[starts.searchsorted(np.arange(len(array.values)), "right") - 1]


def _to_texts(array: Any) -> list[Any]:
    """Convert `array` to strings.

    Arrow gives large floats an exponent, and Python rejects some times.
    """
    values = (array.cast("string") if types.is_temporal(array.type) else array).to_pylist()
    return [value if value is None else str(value) for value in values]


def _is_number(data_type: Any) -> bool:
    return bool(
        types.is_integer(data_type) or types.is_decimal(data_type) or types.is_float64(data_type)
    )


def _is_text(data_type: Any) -> bool:
    return data_type in (pyarrow.string(), pyarrow.large_string(), pyarrow.string_view())


def _replace_children(array: Any, *children: Any) -> Any:
    """Return `array` with new `children`, and the same nulls and offsets.

    Arrays that were read from a file start at offset 0.
    """
    buffers = array.buffers()[: array.type.num_buffers]
    return pyarrow.Array.from_buffers(array.type, len(array), buffers, children=list(children))


def write_chunks(files: FileChunks, stream: IO[bytes]) -> None:
    for source, batches in files:
        # The first batch is empty, and has the masked names.
        schema = next(batches).schema
        if not schema.equals(source.schema):
            batches = map(partial(_view_batch, schema), batches)
        _write_table(batches, schema, source.writer_options, stream)


def _view_batch(schema: Any, batch: Any) -> Any:
    arrays = [array.view(field.type) for array, field in zip(batch.columns, schema, strict=True)]
    return pyarrow.record_batch(arrays, schema=schema)


def _write_table(
    batches: Iterable[Any], schema: Any, writer_options: dict[str, Any], stream: IO[bytes]
) -> None:
    with pyarrow.parquet.ParquetWriter(stream, schema, **writer_options) as writer:
        for group in iter_batches(batches, 1000, lambda batch: batch.nbytes, _GROUP_BYTES):
            if len(table := pyarrow.Table.from_batches(group, schema)):
                writer.write_table(table)


def write_rows(rows: Iterable[Row], output: RowOutput) -> None:
    with buffer_rows(rows, output.sources) as (names, read_batches):
        _write_row_batches(read_batches, names, output.sources, output.stream)


def _write_row_batches(
    read_batches: Callable[[], Iterator[list[Row]]],
    names: Sequence[str],
    sources: Sequence[Source],
    stream: IO[bytes],
) -> None:
    """Write the batches. A column has its type in `sources`, or one inferred from all rows."""
    schemas = [source.schema for source in sources if source.schema is not None]
    unify_schemas = partial(pyarrow.unify_schemas, promote_options="permissive")
    try:
        source_schema = unify_schemas(schemas or [pyarrow.schema([])])
        inferred = pyarrow.schema(
            (name, pyarrow.null()) for name in names if name not in source_schema.names
        )
        for batch in read_batches() if len(inferred) else ():
            batch_schema = pyarrow.schema(
                (name, _build_array(batch, name, None).type) for name in inferred.names
            )
            inferred = unify_schemas([inferred, batch_schema])
        fields = {field.name: field for field in (*source_schema, *map(_make_writable, inferred))}
        schema = pyarrow.schema(map(fields.get, names), source_schema.metadata)
        arrays = ([_build_array(batch, f.name, f.type) for f in schema] for batch in read_batches())
        writer_options = next(
            (source.writer_options for source in sources if source.writer_options), {}
        )
        batches = (pyarrow.record_batch(columns, schema=schema) for columns in arrays)
        _write_table(batches, schema, writer_options, stream)
    except MemoryError:
        raise
    except pyarrow.ArrowException, UnicodeError, OverflowError:
        raise GateError(
            "A column's values do not fit one Parquet type. Write to a .jsonl file."
        ) from None


def _make_writable(field: Any) -> Any:
    """Give a concrete type to a `field` whose values were all null or all `{}`."""
    data_type = field.type
    if types.is_struct(data_type):
        empty = pyarrow.map_(pyarrow.string(), pyarrow.string())
        data_type = (
            pyarrow.struct(map(_make_writable, data_type)) if data_type.num_fields else empty
        )
    elif types.is_list(data_type):
        data_type = pyarrow.list_(_make_writable(data_type.value_field))
    return field.with_type(pyarrow.string() if types.is_null(data_type) else data_type)


def _build_array(batch: list[Row], name: str, data_type: Any) -> Any:
    values = [row.get(name) for row in batch]
    if any(isinstance(v, float) and math.isinf(v) and "inf" not in repr(v) for v in values):
        raise OverflowError
    try:
        return pyarrow.array(values, data_type)
    except OverflowError:
        return pyarrow.array(values, data_type or pyarrow.uint64())
