"""The last lines of a run: what was found, and where to look."""

import polars as pl

from relprobe import cells
from relprobe.errors import listing
from relprobe.report.census import describe
from relprobe.report.results import Results
from relprobe.scores import mass_warning

_MOST_REVERSED = 6


def cautions(results: Results) -> list[str]:
    lines = [
        f"{dataset}: {warning}"
        for dataset in results.datasets
        for warning in results.census(dataset)["warnings"]
    ]
    lines += results.judged["warnings"]
    lines += [f"`{method}` can run on none of this study's questions." for method in results.idle]
    if stopped := results.all_metrics.filter(converged=False)["target"].to_list():
        lines.append(f"These fits stopped before they converged: {listing(stopped)}.")
    for question, verdict in zip(results.questions, results.judged["verdicts"], strict=True):
        lines += results.asked(question).get("warnings", [])
        lines += mass_warning(str(question), verdict["label_mass"])
    return list(dict.fromkeys(lines))


def reversals(results: Results) -> list[str]:
    """Probes that rank another data set's or paraphrase's rows clearly the wrong way round."""
    rows, lines = results.transfer_at_verdicts(), []
    for row in rows.filter(
        (pl.col("auroc_llm_high") < 0.5) | (pl.col("auroc_gt_high") < 0.5)
    ).to_dicts():
        source, target = (
            "/".join(row[side + key] for key in cells.Question._fields[1:])
            for side in ("source_", "")
        )
        own = rows.filter(
            probe=row["probe"], **{k: row[f"source_{k}"] for k in cells.Question._fields[1:]}
        )
        for metric, against in (("auroc_llm", "the answers"), ("auroc_gt", "the labels")):
            if (row[f"{metric}_high"] or 0) < 0.5 < (own[metric][0] or 0) and row[
                metric
            ] is not None:
                lines.append(
                    f"`{row['method']}` of {row['model']}/{source} is reversed on {target}: its "
                    f"AUROC against {against} falls from {own[metric][0]:.2f} to {row[metric]:.2f}."
                )
                break
    return lines


def summary(results: Results) -> str:
    lines = [f"Study {results.name}"]
    lines += [f"  {name}: {describe(results.census(name))}" for name in results.datasets]
    for question, row in zip(results.questions, results.judged["verdicts"], strict=True):
        lines += [
            f"  {row['verdict']:<11}{question}, layer {row['layer']}",
            f"{'':13}{row['sentence']}",
        ]
    turned = reversals(results)
    lines += [f"  Transfer: {line}" for line in turned[:_MOST_REVERSED]]
    lines += [f"  The page names {len(turned) - _MOST_REVERSED} more."] * (
        len(turned) > _MOST_REVERSED
    )
    lines += [f"  Warning: {caution}" for caution in cautions(results)]
    report = results.path(cells.REPORT)
    return "\n".join([*lines, f"Open {report}; tables and figures are beside it.", ""])
