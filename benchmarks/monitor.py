"""Writes the files of the monitor's recipe, from the subjectivity data of CheckThat! 2025.

Each sentence becomes an assistant's reply. The probe is fitted on English, and used on Italian.
Run this in a working folder, with the folder that holds `subj` as the argument.
"""

import sys
from pathlib import Path

import polars as pl

QUESTION = {"role": "user", "content": "What is in the news?"}
LABELS = {"SUBJ": "opinion", "OBJ": "fact"}
ROWS_OF_ITALIAN = 400


def chats(name):
    path = Path(sys.argv[1], "subj", f"{name}.tsv")
    quote = None if name == "dev_test_it" else '"'
    rows = pl.read_csv(path, separator="\t", quote_char=quote, infer_schema=False)
    return pl.DataFrame(
        {
            "conversation": [QUESTION, {"role": "assistant", "content": row["sentence"]}],
            "label": LABELS[row["label"]],
        }
        for row in rows.iter_rows(named=True)
    )


italian = pl.concat([chats("train_it"), chats("dev_test_it")]).unique(maintain_order=True)
italian = italian.sample(fraction=1, shuffle=True, seed=0)
files = {
    "chats.jsonl": pl.concat([chats("train_en"), chats("dev_test_en")]),
    "elsewhere.jsonl": italian[:ROWS_OF_ITALIAN],
    "harmless.jsonl": italian[ROWS_OF_ITALIAN:].filter(label="fact")[:ROWS_OF_ITALIAN],
}
for name, rows in files.items():
    rows.write_ndjson(name)
    print(f"{name}: {len(rows):,} conversations")
