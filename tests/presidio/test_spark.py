import re
import sys

import pytest
import yaml
from pyspark.sql import SparkSession

from presidio_ext.spark import pii_column
from spacy_piigate import GateError

from ..helpers.texts import CLEAN, PERSONAL


@pytest.fixture(scope="module")
def spark():
    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    builder.config("spark.sql.execution.arrow.maxRecordsPerBatch", 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        with builder.getOrCreate() as session:
            yield session


def test_a_column_is_scored_and_redacted(spark, small_config, lite):
    frame = spark.createDataFrame([(CLEAN[0],), (PERSONAL[3],), (None,), (None,)], "text string")
    columns = (
        pii_column("text").alias("gate"),
        pii_column("text", redact=True, config=str(small_config)).alias("masked"),
    )
    rows = frame.select(*columns).collect()
    assert [row.masked for row in rows] == [
        CLEAN[0],
        "Dr. <PERSON> signed the discharge form.",
        None,
        None,
    ]
    assert [row.gate.pii_skip for row in rows] == [True, False, None, None]
    assert rows[1].gate.pii_prob == pytest.approx(lite.score(PERSONAL[3:])[0])


def test_the_configs_operators_apply_and_hashes_join(spark, small_config, tmp_path):
    config = yaml.safe_load(small_config.read_text())
    config["nlp_configuration"]["pii_operators"] = {"PERSON": "hash"}
    paths = [tmp_path / "a.yaml", tmp_path / "b.yaml"]
    for path in paths:
        path.write_text(yaml.dump(config))
    # Each config gets operators of its own, as each worker does.
    columns = [pii_column("text", redact=True, config=str(path)) for path in paths]
    frame = spark.createDataFrame([(PERSONAL[3],)], "text string")
    # `first()` would stop the Python worker, and the next test would import everything again.
    [(first, second)] = frame.select(*columns).collect()
    assert re.fullmatch(r"Dr\. [0-9a-f]{64} signed the discharge form\.", first)
    assert first == second


def test_the_gates_entities_can_be_switched_off(spark, small_config):
    frame = spark.createDataFrame([("The password is hT7!kq92x.",)], "text string")
    options = {"redact": True, "config": str(small_config)}
    columns = pii_column("text", **options), pii_column("text", add_gate_entities=False, **options)
    [row] = frame.select(*columns).collect()
    assert tuple(row) == ("The password is <ID>.", "The password is hT7!kq92x.")


def test_parquet_with_sparks_lz4_is_redacted(spark, piigate, small_analyzer, tmp_path):
    frame = spark.createDataFrame([(PERSONAL[3],)], "text string")
    frame.write.parquet(str(tmp_path / "in"), compression="lz4")
    assert piigate("redact", tmp_path / "in", "-o", tmp_path / "out")[0] == 0
    assert (
        spark.read.parquet(str(tmp_path / "out")).first().text
        == "Dr. <PERSON> signed the discharge form."
    )


def test_a_setting_that_would_be_ignored_fails_on_the_driver(lite):
    for settings, remedy in [
        ({"treshold": 0.1}, "threshold"),
        ({"audit_rate": 0.1}, "redact=True"),
        ({"model": {"en": lite}}, "its directory"),
    ]:
        with pytest.raises(GateError, match=remedy):
            pii_column("text", **settings)
