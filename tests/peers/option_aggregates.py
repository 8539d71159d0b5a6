"""The nested, bitmap and sketch aggregates, beside Java Paimon's of the same commits."""

import random
from typing import Any

import pyarrow.parquet as pq

from rows import copied_rows
from stage import Stage, same, scenario
from table_kinds import array, row
from turns import KEYED, Pair, Table

AGGREGATION = KEYED | {"merge-engine": "aggregation"}
ITEMS = array(row(id="INT", version="INT", note="STRING"))
COMMITS = 8


def our_values(table: Table) -> list[Any]:
    file = table.shell.warehouse / "copy.arrow"
    table.shell.run(f"COPY (SELECT v FROM db.{table.name} ORDER BY k) TO '{file}' STORED AS ARROW")
    return [found["v"] for found in copied_rows(file)]


def every_reading(pair: Pair) -> list[list[Any]]:
    """Java's and the shell's, of both tables."""
    return [[found["v"] for found in table.javas_rows()] for table in pair.both] + list(map(our_values, pair.both))


@scenario
def nested_tables(stage: Stage) -> None:
    for function, options in [
        ("nested_update", {}),
        ("nested_update", {"count-limit": "3"}),
        ("nested_update", {"nested-key": "id"}),
        ("nested_update", {"nested-key": "id,version"}),
        ("nested_update", {"nested-key": "id", "nested-sequence-field": "version"}),
        ("nested_partial_update", {"nested-key": "id"}),
    ]:
        dice = random.Random(f"{function} {options}")
        own = {f"fields.v.{key}": value for key, value in (options | {"aggregate-function": function}).items()}
        pair = Pair.create(stage, {"k": "INT NOT NULL", "v": ITEMS}, AGGREGATION | own)
        for _ in range(COMMITS):
            items = [
                {"id": number, "version": dice.randrange(3), "note": dice.choice([None, "x", "y"])}
                for number in dice.sample(range(5), 4)
            ]
            pair.insert((1, items[:2]), (2, dice.choice([items[2:], None])), (1, items[3:]))
        readings = every_reading(pair)
        if "nested-key" in options:
            # Java keeps keyed items in its hash order.
            readings = [[sorted(items, key=str) for items in reading] for reading in readings]
        same(readings, [readings[0]] * 4)


@scenario
def bitmaps_and_sketches(stage: Stage) -> None:
    for function in ("rbm32", "rbm64", "hll_sketch", "theta_sketch"):
        dice = random.Random(function)
        options = AGGREGATION | {"fields.v.aggregate-function": function}
        pair = Pair.create(stage, {"k": "INT NOT NULL", "v": "BYTES"}, options)
        top = 2**50 if function == "rbm64" else 2**31
        for number in range(COMMITS):
            few, dense = dice.sample(range(20), 3), range(number * 3000, number * 3000 + 5000)
            sets = [few, [dice.randrange(top) for _ in range(300)], list(dense)]
            encoded = [pair.javas.java("encode_set", format=function, items=items) for items in sets]
            pair.javas.java("sink", rows=pair.javas.rows(*enumerate(encoded)))
            values = ", ".join(f"({key}, X'{value}')" for key, value in enumerate(encoded))
            pair.ours.shell.run(f"INSERT INTO db.ours VALUES {values}")
        wanted, *others = (
            [pair.javas.java("decode_set", format=function, hex=value) for value in reading]
            for reading in every_reading(pair)
        )
        for got in others:
            if function.startswith("rbm"):
                assert got == wanted, function
            else:
                # An estimate depends on the order of the unions, in Java too.
                assert all(abs(one / other - 1) < 0.03 for one, other in zip(got, wanted, strict=True)), (got, wanted)


@scenario
def a_partition_column_that_java_has_summed(stage: Stage) -> None:
    """Its file holds 20, and Java reads the partition's 10."""
    keys = {"primary-key": "k", "partition": "p", "merge-engine": "aggregation"}
    table = Table(stage, stage.shell(), "t", {"k": "INT NOT NULL", "p": "INT", "v": "INT"})
    table.create(keys | {"fields.default-aggregate-function": "sum"})
    table.java("write", rows=table.rows((1, 10, 1), (1, 10, 2)))
    (file,) = table.folder.glob("p=10/bucket-0/*.parquet")
    same(pq.ParquetFile(file).read()["p"].to_pylist(), [20])
    same(table.agreed_rows(), table.rows((1, 10, 3)))
    same(table.shell.run("SELECT v FROM db.t WHERE p = 10", "SELECT max(p) AS p FROM db.t"), [{"v": 3}, {"p": 10}])
