"""sweep_tables.py STEM LINES: pandas and DuckDB must find in STEM.* what JSON itself does."""

import json
import sys
from pathlib import Path

import duckdb
import pandas as pd

stem, lines = sys.argv[1], int(sys.argv[2])
records = [json.loads(line) for line in Path(f"{stem}.jsonl").read_text().splitlines()]
assert len(records) == lines
expected = pd.DataFrame(records)
assert set(expected.dry_sequence_breaker.dropna()) == {'"'}
assert set(expected.ban.dropna()) == {"1,2"}

tables = {
    "pandas tsv": pd.read_table(f"{stem}.tsv", keep_default_na=False, na_values=[""]),
    "pandas csv": pd.read_csv(f"{stem}.csv", keep_default_na=False, na_values=[""]),
    "pandas jsonl": pd.read_json(f"{stem}.jsonl", lines=True),
}
for kind in ("tsv", "csv", "jsonl"):
    tables[f"duckdb {kind}"] = duckdb.sql(f"select * from '{stem}.{kind}'").df()

for name, table in tables.items():
    # A table gains no column without a flag, so these keys are only in JSON.
    added = ("certain", "uncertain", "order")
    columns = [key for key in expected if "jsonl" in name or key not in added]
    assert list(table.columns) == columns, name
    for column in columns:
        want, got = expected[column], table[column]
        assert list(want.isna()) == list(got.isna()), (name, column)
        if pd.api.types.is_numeric_dtype(want):
            assert pd.api.types.is_numeric_dtype(got), (name, column)
            assert (want.astype(float) - got.astype(float)).abs().max() < 1e-9, (name, column)
        else:
            assert list(want.dropna()) == list(got.dropna()), (name, column)
