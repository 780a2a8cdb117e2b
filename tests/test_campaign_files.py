"""Files that go to labellers and spreadsheets, and come back changed."""

import json
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import write_images
from PIL import Image
from test_campaign import answered, money, pool, start

from adc_gym import Campaign, InputError

ODD_CLASSES = ["+", "-", "@home", "=1+1", "1/2", "a, b", "bell\a", "café"]
ODD_TEXTS = ["=SUM(A1) is due", "@anna are you in", "'=said with a quote", "#N/A", "-1 for the\0 tone", "007"]


@pytest.fixture
def campaign(tmp_path):
    return start(tmp_path / "c", pool(60), model="none")


def notes(folder, **options):
    data = pd.DataFrame({"text": [*ODD_TEXTS, "two\nlines of it", "plain"], "source": "@desk"})
    return Campaign.init(folder, data, classes=ODD_CLASSES, budget=9, model="none", columns={"text": "text"}, **options)


def test_a_workbook_keeps_text_and_offers_the_classes(tmp_path):
    campaign = notes(tmp_path / "c")
    campaign.next(8, tmp_path / "batch.xlsx")
    campaign.rewrite(tmp_path / "batch.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "batch.xlsx")
    sheet = workbook.active
    assert {cell.data_type for cell in sheet["C"]} == {"s"} and "=SUM(A1) is due" in [cell.value for cell in sheet["C"]]
    (rule,) = sheet.data_validations.dataValidation
    assert (str(rule.sqref), rule.formula1) == ("D2:D9", "choices!$D$1:$D$9")
    for cell, offered in zip(sheet["D"][1:], workbook["choices"]["D"], strict=False):
        assert cell.number_format == "@"
        cell.value = offered.value
        cell.data_type = "s"
    workbook.save(tmp_path / "batch.xlsx")
    with pytest.raises(InputError, match="never added"):
        campaign.rewrite(tmp_path / "batch.xlsx")
    campaign.add(tmp_path / "batch.xlsx")
    assert campaign.labels()["label"].tolist() == ODD_CLASSES


def test_our_own_files_come_back_the_same(tmp_path):
    campaign = notes(tmp_path / "c")
    items = campaign.next(8, tmp_path / "tasks.json").items
    offered = [each.get("value") for each in ElementTree.parse(tmp_path / "tasks.xml").iter("Choice")]
    campaign.add(items.assign(label=[*offered[:-1], "CAFE\N{COMBINING ACUTE ACCENT}"]))
    for _ in range(2):
        campaign.export(labels=tmp_path / "labels.csv", history=tmp_path / "history.csv")
    assert pd.read_csv(tmp_path / "labels.csv")["label"].tolist()[:4] == ["+", "-", "'@home", "'=1+1"]
    assert "Added 0 items" in str(campaign.extend(tmp_path / "labels.csv"))
    again = Campaign.init(tmp_path / "d", tmp_path / "labels.csv", budget=9, model="none", columns={"text": "text"})
    pairs = [sorted(each.labels()[["source", "text", "label"]].to_numpy().tolist()) for each in (campaign, again)]
    assert pairs[0] == pairs[1]


@pytest.mark.parametrize("id_column", [None, "id"])
def test_a_pool_that_a_spreadsheet_saved_again_has_the_same_items(tmp_path, rng, id_column):
    numbers = {"x": rng.normal(size=60), "tiny": rng.normal(size=60) / 1e6, "weight": rng.uniform(0, 1e5, 60)}
    data = pd.DataFrame({"id": range(60), "source": [True, False] * 30, "lit": rng.random(60) < 0.5, **numbers})
    options = {"classes": ["a", "b"], "budget": 9, "model": "none", "columns": {"weight": "ignore"}}
    campaign = Campaign.init(tmp_path / "c", data, id_column=id_column, **options)
    more = pd.concat([data, data[:1].assign(id=60, x=data["x"][0] + 1e-9)])
    text = more.to_csv(index=False, float_format="%.15G").replace("True", "TRUE").replace("False", "FALSE")
    (tmp_path / "saved.csv").write_text(text)
    assert "Added 1 items, and 60 were there" in str(campaign.extend(tmp_path / "saved.csv"))
    assert len(campaign.status().sources) == 2


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_batch_in_another_encoding_and_without_last_commas(tmp_path, encoding):
    campaign = start(tmp_path / "c", pool(30).assign(lane="café"), model="none")
    batch = answered(campaign.next(6))
    batch.loc[[1, 4], "label"] = ""
    (tmp_path / "b.csv").write_text(batch.to_csv(index=False).replace(",\n", "\n"), encoding)
    counts = campaign.add(tmp_path / "b.csv").counts
    assert (counts["labelled"], counts["blank"]) == (4, 2) and campaign.labels().eval("label == truth").all()


def test_a_broken_quote_or_a_garbled_name_records_nothing(tmp_path, campaign):
    text = answered(campaign.next(10)).assign(labeller="Jörg").to_csv(index=False)
    (tmp_path / "quote.csv").write_text(text.replace(",left", ',"left', 1), "utf-8")
    (tmp_path / "name.csv").write_text(text, "cp1252")
    for name, cause in [("quote.csv", "quotation mark"), ("name.csv", "--encoding")]:
        with pytest.raises(InputError, match=cause):
            campaign.add(tmp_path / name)
    assert money(campaign) == (0, 10, 290)


def test_another_campaigns_batch_is_refused_though_the_ids_coincide(tmp_path):
    ours, theirs, twin = (
        start(tmp_path / name, pool(20, seed=seed).assign(n=range(20)), id_column="n", model="none")
        for name, seed in [("ours", 0), ("theirs", 1), ("twin", 0)]
    )
    with pytest.raises(InputError, match="another campaign"):
        ours.add(answered(theirs.next(5)))
    assert ours.add(answered(twin.next(5))).counts["labelled"] == 5

    for name in ("a", "b"):
        write_images(tmp_path / name / "cam", 2)
    for path in tmp_path.glob("b/cam/*/*"):
        Image.open(path).rotate(90).save(path)
    a, b = (Campaign.init(tmp_path / f"c{n}", tmp_path / n, classes=["x", "y"], budget=9, model="none") for n in "ab")
    b.next(4, tmp_path / "tasks.json")
    with pytest.raises(InputError, match="another campaign"):
        a.add(tmp_path / "tasks.json")


def test_a_labelling_config_is_replaced_only_while_it_is_ours(tmp_path, campaign):
    config = tmp_path / "project.xml"
    campaign.next(2, tmp_path / "project.json")
    campaign.set(classes=["van"])
    campaign.next(2, tmp_path / "project.json")
    edited = config.read_text().replace("</View>", '<TextArea name="why" toName="text"/></View>')
    config.write_text(edited)
    assert "van" in edited and "Kept" in str(campaign.next(2, tmp_path / "project.json"))
    assert config.read_text() == edited
    config.write_text("<View>Another project</View>")
    with pytest.raises(InputError, match="would replace it"):
        campaign.next(2, tmp_path / "project.json")
    assert money(campaign) == (0, 6, 294)


@pytest.mark.parametrize("column", ["lane", "length", "source", "suggestion"])
def test_notes_typed_into_a_batch_are_not_written_over(tmp_path, campaign, column):
    campaign.next(4, tmp_path / "batch.csv", suggest=True)
    batch = pd.read_csv(tmp_path / "batch.csv", dtype=str)
    batch.loc[2, column] = "blurred, ask Bo"
    batch.assign(label=batch["truth"]).to_csv(tmp_path / "batch.csv", index=False)
    campaign.add(tmp_path / "batch.csv")
    with pytest.raises(InputError, match=f"row 3, column '{column}'"):
        campaign.next(4, tmp_path / "batch.csv")


def test_labels_that_were_set_aside_are_not_exported(campaign):
    batch = answered(campaign.next(4))
    campaign.add(batch)
    campaign.skip(batch["item_id"][:1])
    assert set(campaign.labels()["item_id"]) == set(batch["item_id"][1:]) and money(campaign) == (4, 0, 296)
    assert campaign.items().query("state == 'set aside'")["label"].tolist() == [None]


def test_other_questions_and_prodigys_verdicts_are_no_labels(tmp_path, campaign):
    ids = campaign.next(5).items["item_id"].tolist()
    results = [{"from_name": name, "value": {"choices": [said]}} for name, said in [("next", "bus"), ("label", "car")]]
    tasks = [{"data": {"item_id": ids[i]}, "annotations": [{"result": results[: i + 1]}]} for i in range(2)]
    (tmp_path / "e.json").write_text(json.dumps(tasks))
    campaign.add(tmp_path / "e.json")
    rows = pd.DataFrame({"item_id": ids[2:], "label": "bus", "answer": ["accept", "reject", "ignore"]})
    rows.to_json(tmp_path / "done.jsonl", orient="records", lines=True)
    campaign.add(tmp_path / "done.jsonl")
    items = campaign.items().set_index("item_id").loc[ids]
    assert np.where(items["label"].isna(), items["state"], items["label"]).tolist() == [
        "pending",
        "car",
        "bus",
        "pending",
        "skipped",
    ]
