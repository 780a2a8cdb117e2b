"""The status as one HTML file, without scripts or outside links. It is written for a reader who knows none of this."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from adc_gym.campaign.io.charts import Charts
from adc_gym.campaign.status import Status
from adc_gym.campaign.summary import (
    LIMITS,
    agreement_text,
    evidence_text,
    need_text,
    number_text,
    score_text,
    total_text,
)

MARK = "<!doctype html>\n<!-- adc-gym report -->"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 64rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: break-word }
h2 { margin: 2.2rem 0 .4rem } small, th { color: #556 } b.flag { color: #b3261e } svg { display: block }
.table { overflow-x: auto; margin: .8rem 0 } table { border-collapse: collapse; width: 100% }
td, th { padding: .4rem .7rem; border-bottom: 1px solid #dde; text-align: left }
.advice { background: #eef4fb; border-left: 4px solid #2563a8; padding: .7rem 1rem }
.bar { display: flex; height: .8rem; min-width: 8rem; background: #eceff4 }
.spent { background: #2563a8 } .pending { background: #9cc0e8 }
"""
_MEANINGS = {
    "accuracy": "the share of items that the model gets right",
    "balanced-accuracy": "the share of items that the model gets right, with every class counting the same",
    "macro-f1": "from 0 to 1, how well the model finds each class without raising false alarms",
    "micro-f1": "from 0 to 1, how well the model finds each item's classes without raising false alarms",
    "auc": "the chance that the model ranks an item of a class above one that is not of it; guessing gives 0.5",
    "recall": "the share of the items of that class that the model finds",
    "f1": "from 0 to 1, how well the model finds that class without raising false alarms",
    "RMSE": "the typical size of the model's error, in the labels' own units, with large errors counting most",
    "MAE": "the average size of the model's error, in the labels' own units",
    "mAP@50": "from 0 to 1, how well the model finds and outlines objects without raising false alarms",
    "your loss": "the average of the losses that your own trainer reported",
}


def render(name: str, status: Status) -> str:
    verdict = "Keep labelling." if status.advice == "continue" else "Stop labelling."
    return f"""{MARK}
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{escape(name)}</title><style>{_STYLE}</style>
<h1>Labelling report: {escape(name)}</h1>
<p>People label items so that a model can learn from them. The items come from several sources, and the aim is a model
that does well on every one, the weakest included.</p>
<p class="advice"><b>{verdict}</b> {escape(status.reason)}</p>
<h2>How good is it now?</h2>
{_scores(status)}
<h2>What will it take?</h2>
{_needs(status)}
{_spending(status)}
<h2>Which labels are wrong?</h2>
{_suspects(status)}
{_agreement(status)}
</html>
"""


def _scores(status: Status) -> str:
    if status.worst is None:
        return _paragraph("Nothing has been measured yet. Scores appear once a model has answered labelled items.")
    charts = Charts(status)
    sign = 1 if status.higher_is_better else -1
    weakest_first = sorted(status.sources, key=lambda each: (each["score"] is None, sign * (each["score"] or 0)))
    worst = next(source for source in status.sources if source["source"] == status.worst)
    rows = [
        [
            escape(source["source"]) + _flags(source, status),
            f"{score_text(source)}<br><small>{evidence_text(source)}</small>",
            charts.interval(source),
            charts.progress(source),
        ]
        for source in weakest_first
    ]
    heads = ["Source", "Score (likely range)", f"On a scale of {charts.scores_now}", "As the labels grew"]
    meaning = _MEANINGS.get(status.metric.partition(":")[0])
    axes = f"The charts on the right span {charts.labels.last:,} labels, and scores from {charts.all_scores}."
    dashes = " The dashed line is the target." if status.target is not None else ""
    return "\n".join(
        [
            f"<p>The weakest source is <b>{escape(status.worst)}</b>, at <b>{score_text(worst)}</b>.</p>",
            _paragraph(
                f"The score is {': '.join(filter(None, [status.metric, meaning]))}. "
                f"{'Higher' if sign > 0 else 'Lower'} is better. "
                "The true score lies in the range nine times in ten."
            ),
            _table(heads, rows),
            f"<p><small>{axes}{dashes}</small></p>",
            *(f"<p><small>{escape(note)}</small></p>" for note in status.notes),
        ]
    )


def _flags(source: dict[str, Any], status: Status) -> str:
    flags = {"weakest": source["source"] == status.worst, "noisy labels": source["noisy"]}
    raised = ", ".join(flag for flag, is_raised in flags.items() if is_raised)
    return raised and f'<br><b class="flag">{raised}</b>'


def _needs(status: Status) -> str:
    if status.target is None:
        return (
            "<p>No target is set. Name the score that every source should reach, with "
            "<code>adc campaign set FOLDER --target SCORE</code>, to see the labels and the money that it takes.</p>"
        )
    rows = [
        [
            escape(source["source"]),
            need_text(source, "labels_to_target"),
            need_text(source, "cost_to_target") or LIMITS.get(source["limit"], "").capitalize(),
        ]
        for source in status.sources
    ]
    return "\n".join(
        [
            _paragraph(f"The target is a score of {status.target:g} in every source. {total_text(status)}"),
            _table(["Source", "More labels (likely range)", "Cost (likely range), or what is in the way"], rows),
            "<p><small>The forecast extends the progress so far, and narrows as labels come in. Out of reach means "
            "that labelling all of the source's items would probably not be enough.</small></p>",
        ]
    )


def _spending(status: Status) -> str:
    most = max(source["spent"] + source["pending"] for source in status.sources)
    rows = [
        [
            escape(source["source"]),
            *(f"{source[name]:,}" for name in ("labels", "unlabelled", "price", "spent", "pending")),
            _bar(source["spent"], source["pending"], most),
        ]
        for source in status.sources
    ]
    return f"""<h3>Spending so far</h3>
<p>Of a budget of {status.budget:,}, <b>{status.spent:,}</b> is spent on {status.labels:,} labels,
<b>{status.pending:,}</b> is out for labelling and <b>{status.left:,}</b> is left.</p>
{_bar(status.spent, status.pending, status.budget)}
{_table(["Source", "Labels", "Unlabelled items", "Price of a label", "Spent", "Out for labelling", ""], rows)}"""


def _suspects(status: Status) -> str:
    how = (
        "<p>To have the most doubtful labels checked by a person, hand them out with "
        "<code>adc campaign next FOLDER --recheck 50 --out recheck.csv</code>.</p>"
    )
    if not status.suspects:
        return _paragraph("There is no label to show that the model disputes.") + how
    rows = [
        [escape(_label_text(each[name])) for name in ("item_id", "source", "label", "answer")]
        for each in status.suspects
    ]
    introduction = (
        "The model disputes these labels most strongly, when it is asked without having learnt them. "
        "Either the label or the model may be the one that is wrong."
    )
    return _paragraph(introduction) + _table(["Item", "Source", "Its label", "The model says"], rows) + how


def _label_text(label: str | float | list[str]) -> str:
    if isinstance(label, list):
        return " | ".join(label) or "none"
    return label if isinstance(label, str) else number_text(label, like=label)


def _agreement(status: Status) -> str:
    parts = ["<h3>Do the labellers agree?</h3>"]
    if any(entry["compared"] for entry in status.agreement["sources"]):
        parts.append(
            _paragraph(
                "This compares the answers to items that were labelled more than once. "
                "Re-checked items were chosen for being doubtful, so they agree less than the rest would."
            )
        )
        kinds = ["source", "labeller"]
    else:
        parts.append(_paragraph("That is not known, since no item has been labelled twice."))
        kinds = ["labeller"]
    for kind in kinds:
        entries = status.agreement[f"{kind}s"]
        rows = [[escape(entry[kind]), f"{entry['answers']:,}", agreement_text(entry)] for entry in entries]
        if rows:
            parts.append(_table([kind.capitalize(), "Answers", "Agreement"], rows))
    return "\n".join(parts)


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML already."""
    head = "".join(f"<th>{each}</th>" for each in heads)
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="table"><table><tr>{head}</tr>\n{body}\n</table></div>'


def _bar(spent: float, pending: float, whole: float) -> str:
    parts = {"spent": spent, "pending": pending}
    spans = "".join(
        f'<span class="{name}" style="width:{part / (whole or 1):.1%}"></span>' for name, part in parts.items()
    )
    return f'<div class="bar">{spans}</div>'
