import java.util.*;
import java.util.function.Supplier;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.types.*;

/** One random table's columns, keys and options. */
class TablePlan {
    enum Buckets { UNAWARE, FIXED, DYNAMIC, CROSS_PARTITION, POSTPONE }

    private static final String SHREDDED_SHAPE = """
            {"type":"ROW","fields":[{"name":"n","type":"BIGINT"},{"name":"s","type":"STRING"},\
            {"name":"list","type":{"type":"ARRAY","element":"INT"}},\
            {"name":"inner","type":{"type":"ROW","fields":[{"name":"ok","type":"BOOLEAN"}]}}]}""";

    final Dice dice;
    final Release release;
    final RandomTypes types;
    final RandomValues values;

    final Map<String, DataType> columns = new LinkedHashMap<>();
    final List<String> partitionKeys = new ArrayList<>();
    /** The primary key without the partition columns. */
    final List<String> keys = new ArrayList<>();
    final Map<String, String> options = new TreeMap<>();
    /** Columns whose values come from a narrower range than their type's. */
    final Map<String, Supplier<Object>> domains = new HashMap<>();
    /** Columns that a key or an option names, which schema changes therefore leave alone. */
    final Set<String> pinned = new HashSet<>();

    /** A merge engine's name, or "append". */
    final String engine;
    final Buckets buckets;
    final boolean hasVectors;
    final boolean hasRetractions;
    boolean retractsOnlyByDelete;

    TablePlan(Dice dice, Release release) {
        this.dice = dice;
        this.release = release;
        types = new RandomTypes(dice, release, dice.chance(70));
        values = new RandomValues(dice);
        engine = dice.oneOf("append", "append", "append", "deduplicate", "deduplicate", "deduplicate", "deduplicate",
                "first-row", "partial-update", "partial-update", "aggregation", "aggregation");
        buckets = chooseBuckets();
        hasVectors = !engine.equals("first-row") && (isKeyed() || release.atLeast(2, 0)) && dice.chance(35);

        addPartitions();
        addKeys();
        hasRetractions = isKeyed() && new MergeOptions(this).choose();
        for (int i = dice.between(2, 6); i > 0; i--) columns.put("c" + i, types.any().copy(isComputed() || dice.chance(90)));
        if (hasVectors) chooseVectorOptions();
        chooseFileOptions();
        chooseFileIndexes();
        chooseCompactionOptions();
        chooseShredding();
    }

    boolean isKeyed() {
        return !engine.equals("append");
    }

    boolean isComputed() {
        return engine.equals("partial-update") || engine.equals("aggregation");
    }

    Schema schema() {
        Schema.Builder schema = Schema.newBuilder().partitionKeys(partitionKeys).options(options);
        for (String name : dice.shuffled(columns.keySet())) schema.column(name, columns.get(name));
        List<String> primaryKey = new ArrayList<>(keys);
        if (isKeyed() && buckets != Buckets.CROSS_PARTITION) primaryKey.addAll(partitionKeys);
        return schema.primaryKey(dice.shuffled(primaryKey)).build();
    }

    String addPinned(String prefix, DataType type) {
        String name = prefix + columns.size();
        columns.put(name, type);
        pinned.add(name);
        return name;
    }

    /** Sets the option to one of the choices, with the given chance. Says whether it did. */
    boolean maybe(int percent, String option, String... choices) {
        if (!dice.chance(percent)) return false;
        options.put(option, dice.oneOf(choices));
        return true;
    }

    private Buckets chooseBuckets() {
        if (!isKeyed()) return dice.chance(60) ? Buckets.UNAWARE : Buckets.FIXED;
        if (dice.chance(60)) return Buckets.FIXED;
        if (release.atLeast(2, 0) && dice.chance(25)) return Buckets.POSTPONE;
        return dice.oneOf(Buckets.DYNAMIC, Buckets.CROSS_PARTITION);
    }

    private void addPartitions() {
        if (buckets != Buckets.CROSS_PARTITION && dice.chance(45)) return;
        if (release.atLeast(1, 0)) maybe(65, "partition.legacy-name", "false", "false", "true");
        maybe(10, "partition.default-name", "none");
        for (int i = dice.oneOf(1, 1, 2); i > 0; i--) {
            DataType type = types.primitive();
            // The legacy folder name of a binary is its address in memory, so not even Java finds the files again.
            while (type.is(DataTypeFamily.BINARY_STRING) && !"false".equals(options.get("partition.legacy-name"))) type = types.primitive();
            partitionKeys.add(addPinned("p", type));
        }
    }

    private void addKeys() {
        if (buckets == Buckets.UNAWARE) return;
        String function = buckets == Buckets.FIXED && release.atLeast(2, 0) ? dice.oneOf("default", "default", "default", "mod", "hive") : "default";
        List<String> names = new ArrayList<>();
        for (int i = dice.oneOf(1, 1, 2, 3); i > 0; i--) {
            DataType type = names.isEmpty() ? types.ordered() : types.primitive();
            if (names.isEmpty() && function.equals("mod")) type = dice.oneOf(new IntType(), new BigIntType());
            while (function.equals("hive") && type.is(DataTypeFamily.TIMESTAMP)) type = types.ordered();
            names.add(addPinned("k", type.copy(!function.equals("mod"))));
        }
        if (isKeyed()) keys.addAll(names);
        options.put("bucket", buckets == Buckets.FIXED ? dice.oneOf("1", "2", "3", "5") : buckets == Buckets.POSTPONE ? "-2" : "-1");
        if (!function.equals("default")) options.put("bucket-function.type", function);
        if (function.equals("mod")) options.put("bucket-key", names.get(0));
        else if (buckets == Buckets.FIXED && (!isKeyed() || dice.chance(35))) {
            options.put("bucket-key", String.join(",", dice.shuffled(names).subList(0, dice.between(1, names.size()))));
        }
    }

    private void chooseVectorOptions() {
        options.put("deletion-vectors.enabled", "true");
        if (release.atLeast(1, 3)) maybe(50, "deletion-vectors.bitmap64", "true");
        if (release.atLeast(2, 0)) maybe(20, "index-file-in-data-file-dir", "true");
        if (release.atLeast(2, 0) && isKeyed() && maybe(30, "deletion-vectors.merge-on-read", "true")) options.put("write-only", "true");
    }

    private void chooseFileOptions() {
        maybe(45, "metadata.stats-mode", "none", "counts", "full", "truncate(2)");
        chooseFormats();
        maybe(20, "parquet.enable.dictionary", "false");
        maybe(25, "manifest.merge-min-count", "2");
        maybe(15, "manifest.compression", "snappy", "deflate", "null");
        maybe(25, "target-file-size", "1 kb");
        if (maybe(45, "parquet.block.size", "256", "2048")) {
            options.putAll(Map.of("parquet.page.size", "128", "parquet.page.size.row.check.min", "8", "parquet.page.size.row.check.max", "16"));
        }
        if (dice.chance(15)) {
            String column = dice.pick(new ArrayList<>(columns.keySet()));
            pinned.add(column);
            options.put("fields." + column + ".stats-mode", dice.oneOf("none", "full", "truncate(1)"));
        }
        if (release.atLeast(1, 0)) {
            maybe(25, "metadata.stats-dense-store", "false");
            maybe(10, "data-file.path-directory", "data");
            if (isKeyed()) maybe(25, "data-file.thin-mode", "true");
        }
        if (release.atLeast(2, 0)) {
            maybe(25, "target-file-row-num", "25", "60");
            maybe(15, "manifest.delete-file-drop-stats", "true");
        }
    }

    private void chooseFormats() {
        boolean hasVariant = columns.values().stream().anyMatch(type -> type.getTypeRoot().name().equals("VARIANT"));
        if (hasVariant || !maybe(45, "file.format", "orc", "orc", "avro")) {
            // Postponed files are Avro, which has other codec names.
            if (buckets != Buckets.POSTPONE) maybe(35, "file.compression", "snappy", "gzip", "uncompressed");
            return;
        }
        if (!(isKeyed() && maybe(30, "file.format.per.level", "0:parquet", "0:orc,1:parquet"))) maybe(30, "file.compression", "snappy");
        maybe(30, "orc.compress", "zlib", "lz4", "none");
        maybe(30, "avro.codec", "deflate", "null");
        if (release.atLeast(1, 0)) maybe(50, "orc.timestamp-ltz.legacy.type", "false");
        if (maybe(45, "orc.stripe.row.count", "20", "500")) options.putAll(Map.of("orc.rows.between.memory.checks", "10", "write.batch-size", "10"));
    }

    private void chooseFileIndexes() {
        List<String> indexable = columns.keySet().stream()
                .filter(name -> columns.get(name).isAnyOf(DataTypeFamily.INTEGER_NUMERIC, DataTypeFamily.CHARACTER_STRING, DataTypeFamily.TIMESTAMP))
                .toList();
        if (indexable.isEmpty() || !release.atLeast(1, 3) || !dice.chance(30)) return;
        String column = dice.pick(indexable), type = dice.oneOf("bitmap", "bloom-filter");
        pinned.add(column);
        options.put("file-index." + type + ".columns", column);
        if (type.equals("bloom-filter")) options.put("file-index.bloom-filter." + column + ".items", dice.oneOf("100", "5000"));
    }

    private void chooseCompactionOptions() {
        // Where Java hides level 0, a table that never compacts shows few rows.
        maybe(hasVectors || engine.equals("first-row") ? 15 : 50, "write-only", "true");
        maybe(60, "compaction.min.file-num", "2");
        if (!isKeyed()) return;
        maybe(50, "num-sorted-run.compaction-trigger", "2", "3");
        maybe(25, "num-levels", "3", "8");
        // Keeps compactions off the top level, so that the levels between fill.
        if (maybe(70, "compaction.max-size-amplification-percent", "100000")) options.put("compaction.size-ratio", "0");
        if (!engine.equals("first-row") && buckets != Buckets.POSTPONE) maybe(25, "changelog-producer", "input", "lookup");
    }

    private void chooseShredding() {
        columns.forEach((name, type) -> {
            if (!type.getTypeRoot().name().equals("VARIANT") || maybe(30, "variant.inferShreddingSchema", "true")) return;
            String schema = "{\"type\":\"ROW\",\"fields\":[{\"name\":\"" + name + "\",\"type\":" + SHREDDED_SHAPE + "}]}";
            if (maybe(55, "variant.shreddingSchema", schema)) pinned.add(name);
        });
    }
}
