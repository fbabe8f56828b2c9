"""Size and speed of Parquet encodings, on the activations file that is named as the argument."""

import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

ENCODINGS = {
    "plain": {"use_dictionary": False, "compression": "none"},
    "PyArrow's default": {},
    "split bytes, lz4": {
        "use_dictionary": False,
        "compression": "lz4",
        "use_byte_stream_split": True,
    },
    "split bytes, zstd": {
        "use_dictionary": False,
        "compression": "zstd",
        "use_byte_stream_split": True,
    },
}

table = pq.ParquetFile(sys.argv[1]).read()
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "part.parquet")
    for name, options in ENCODINGS.items():
        start = time.perf_counter()
        pq.write_table(table, path, row_group_size=256, **options)
        written = time.perf_counter()
        for layer in table.column_names[1:]:
            pq.read_table(path, columns=[layer], use_threads=False)
        times = f"write {written - start:.2f} s, read {time.perf_counter() - written:.2f} s"
        print(f"{name}: {path.stat().st_size / table.nbytes:.0%} of the raw size, {times}")
