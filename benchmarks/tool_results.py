"""Generates agent tool results: a few rows as JSON, XML or SQL, a third with personal data."""

import json
import random
import re
from collections.abc import Callable, Iterator

from faker import Faker

from .repositories import Row

_RESULT_COUNT = 600
_LABELS = {"customer": "PERSON", "city": "LOCATION", "email": "EMAIL_ADDRESS"}


def _format_json(table: str, rows: list[Row]) -> str:
    return json.dumps({table: rows, "next": None}, indent=random.choice([None, 2]))


def _format_xml(table: str, rows: list[Row]) -> str:
    items = ("".join(f"<{key}>{value}</{key}>" for key, value in row.items()) for row in rows)
    return f"<{table}>\n" + "".join(f"  <item>{item}</item>\n" for item in items) + f"</{table}>"


def _format_sql(table: str, rows: list[Row]) -> str:
    values = ",\n".join(repr(tuple(row.values())) for row in rows)
    return f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES\n{values};"


def generate_tool_results() -> Iterator[Row]:
    random.seed(0)
    Faker.seed(0)
    fake = Faker("en_US")
    clean_columns: dict[str, Callable[[], object]] = {
        "status": lambda: random.choice(["open", "paid", "failed", "shipped"]),
        "amount": lambda: random.randint(100, 99999) / 100,
        "quantity": lambda: random.randint(1, 40),
        "sku": lambda: fake.bothify("??-####").upper(),
        "title": fake.catch_phrase,
        "path": fake.file_path,
        "updated": lambda: fake.numerify("202%-0%-1#T1#:2#:3#Z"),
    }
    personal_columns = {"customer": fake.name, "city": fake.city, "email": fake.email}
    for index in range(_RESULT_COUNT):
        columns = dict(random.sample(list(clean_columns.items()), 4))
        if random.random() < 1 / 3:
            columns |= personal_columns
        rows = [
            {"id": random.randint(1, 99999)}
            | {key: generate() for key, generate in columns.items()}
            for _ in range(random.randint(1, 6))
        ]
        render = (_format_json, _format_xml, _format_sql)[index % 3]
        text = render(random.choice(["orders", "invoices", "tickets"]), rows)
        labelled = {row[key]: label for row in rows for key, label in _LABELS.items() if key in row}
        spans = [
            {"start": match.start(), "end": match.end(), "label": label, "counts": True}
            for value, label in labelled.items()
            for match in re.finditer(re.escape(value), text)
        ]
        yield {"text": text, "spans": spans}
