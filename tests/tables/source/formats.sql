-- ORC and Avro files, file indexes and a lookup changelog, as Java Paimon writes them.
CREATE DATABASE formats;
USE formats;

CREATE TABLE orc_types (id INT, flag BOOLEAN, tiny TINYINT, small SMALLINT, big BIGINT, f FLOAT, d DOUBLE, price DECIMAL(9, 2), wide DECIMAL(38, 10), padded CHAR(4), words STRING, data BYTES, dated DATE, clock TIME(3), ts TIMESTAMP(6), ltz TIMESTAMP_LTZ(3), list ARRAY<INT>, pairs MAP<INT, STRING>, record ROW<x INT, y ARRAY<STRING>>) WITH ('file.format' = 'orc');
INSERT INTO orc_types VALUES (1, true, CAST(-128 AS TINYINT), CAST(32767 AS SMALLINT), -9223372036854775807, CAST(1.5 AS FLOAT), -2.25e10, -1234567.89, CAST('1234567890123456789012345678.0123456789' AS DECIMAL(38, 10)), 'ab', 'größe', X'00ff', DATE '1500-03-01', TIME '23:59:59', TIMESTAMP '1969-06-30 10:00:00.250001', TO_TIMESTAMP_LTZ(1705320000123, 3), ARRAY[1, CAST(NULL AS INT)], MAP[1, 'one'], ROW(1, ARRAY['a']));
INSERT INTO orc_types (id) VALUES (2);
CREATE TABLE avro_types WITH ('file.format' = 'avro') LIKE orc_types (EXCLUDING OPTIONS);
INSERT INTO avro_types SELECT * FROM orc_types;

CREATE TEMPORARY VIEW numbers AS SELECT a * 100 + b * 10 + c AS n FROM (VALUES 0, 1, 2) AS x (a), (VALUES 0, 1, 2, 3, 4, 5, 6, 7, 8, 9) AS y (b), (VALUES 0, 1, 2, 3, 4, 5, 6, 7, 8, 9) AS z (c);

CREATE TABLE orc_stripes (k INT, a STRING, b INT, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket' = '1', 'file.format' = 'orc', 'deletion-vectors.enabled' = 'true', 'orc.stripe.row.count' = '50', 'orc.rows.between.memory.checks' = '10', 'write.batch-size' = '10');
INSERT INTO orc_stripes SELECT n, MD5(CAST(n AS STRING)), n * 2 FROM numbers;
ALTER TABLE orc_stripes RENAME a TO c;
ALTER TABLE orc_stripes ADD a STRING;
ALTER TABLE orc_stripes MODIFY b BIGINT;
INSERT INTO orc_stripes VALUES (5, 'replaced', 5000000000, 'new'), (250, 'replaced', 0, 'new');

CREATE TABLE by_level (k INT, a STRING, b STRING, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket' = '1', 'merge-engine' = 'partial-update', 'file.format' = 'orc', 'file.format.per.level' = '0:avro');
INSERT INTO by_level (k, a) VALUES (1, 'a1'), (2, 'a2');
INSERT INTO by_level (k, b) VALUES (1, 'b1');
CALL sys.compact('formats.by_level');
INSERT INTO by_level (k, b) VALUES (2, 'b2'), (3, 'b3');

CREATE TABLE indexed (id INT, color STRING) WITH ('file-index.bloom-filter.columns' = 'id', 'file-index.bloom-filter.id.items' = '2000', 'file-index.bitmap.columns' = 'color', 'metadata.stats-mode' = 'none');
INSERT INTO indexed VALUES (1, 'red'), (9, 'red');
INSERT INTO indexed VALUES (2, 'green'), (8, CAST(NULL AS STRING));

CREATE TABLE lookup_sums (k INT, total BIGINT, note STRING, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket' = '1', 'changelog-producer' = 'lookup', 'merge-engine' = 'aggregation', 'fields.total.aggregate-function' = 'sum');
INSERT INTO lookup_sums SELECT n, 10, MD5(CAST(n AS STRING)) FROM numbers;
INSERT INTO lookup_sums (k, total) VALUES (1, 5), (2, 5);
INSERT INTO lookup_sums (k, total) VALUES (1, 1);
