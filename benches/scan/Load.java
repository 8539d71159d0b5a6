import java.math.BigDecimal;
import java.nio.file.Files;
import java.time.LocalDate;
import java.util.*;
import java.util.function.LongFunction;
import org.apache.paimon.catalog.*;
import org.apache.paimon.data.*;
import org.apache.paimon.deletionvectors.BitmapDeletionVector;
import org.apache.paimon.deletionvectors.append.BaseAppendDeleteFileMaintainer;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.fs.Path;
import org.apache.paimon.io.*;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.sink.CommitMessageImpl;
import org.apache.paimon.types.DataTypes;

/**
 * Loads TPC-H lineitem into the benchmark's tables. Arguments: WAREHOUSE LINEITEM.tbl.
 *
 * <p>A table named *_live has the rows that its namesake should return. They come from the text file, not from a
 * Paimon reader, and go through the same Parquet writer.
 */
class Load {
    static final int RUNS = 5;
    static Catalog catalog;
    static java.nio.file.Path lineitem;

    public static void main(String[] args) throws Exception {
        catalog = CatalogFactory.createCatalog(CatalogContext.create(new Path(args[0])));
        lineitem = java.nio.file.Path.of(args[1]);
        catalog.createDatabase("default", true);

        commit(create("append", columns()), line -> 0);

        FileStoreTable vectors = create("vectors", columns().option("deletion-vectors.enabled", "true"));
        commit(vectors, line -> 0);
        deleteRows(vectors);
        commit(create("vectors_live", columns()), line -> isDeleted(line) ? null : 0);

        // Write-only, so that no compaction merges the runs.
        FileStoreTable keyed = create("keyed", columns().primaryKey("l_orderkey", "l_linenumber").option("bucket", "4").option("write-only", "true"));
        for (int next = 0; next < RUNS; next++) {
            int run = next;
            commit(keyed, line -> run == 0 || lastRun(line) == run ? run : null);
        }
        commit(create("keyed_live", columns()), Load::lastRun);
        System.exit(0);
    }

    /** From 0 to 99, scattered over the file: the worst case for row selections. */
    static int percentile(long line) {
        return new SplittableRandom(line).nextInt(100);
    }

    static boolean isDeleted(long line) {
        return percentile(line) < 10;
    }

    /** The runs after the first replace 20% of the rows between them. */
    static int lastRun(long line) {
        int percentile = percentile(line);
        return percentile < 20 ? 1 + percentile % (RUNS - 1) : 0;
    }

    static Schema.Builder columns() {
        // By default one row group would hold nearly all of an append table, and keep the baseline to one core.
        var schema = Schema.newBuilder().option("parquet.block.size", String.valueOf(8 << 20));
        for (String name : List.of("l_orderkey", "l_partkey", "l_suppkey")) schema.column(name, DataTypes.BIGINT());
        schema.column("l_linenumber", DataTypes.INT());
        for (String name : List.of("l_quantity", "l_extendedprice", "l_discount", "l_tax")) schema.column(name, DataTypes.DECIMAL(15, 2));
        for (String name : List.of("l_returnflag", "l_linestatus")) schema.column(name, DataTypes.STRING());
        for (String name : List.of("l_shipdate", "l_commitdate", "l_receiptdate")) schema.column(name, DataTypes.DATE());
        for (String name : List.of("l_shipinstruct", "l_shipmode", "l_comment")) schema.column(name, DataTypes.STRING());
        return schema;
    }

    static FileStoreTable create(String name, Schema.Builder schema) throws Exception {
        System.err.println("loading " + name);
        Identifier identifier = Identifier.create("default", name);
        catalog.createTable(identifier, schema.build(), false);
        return (FileStoreTable) catalog.getTable(identifier);
    }

    /** Writes each line that has a version. The version raises the price, so that a stale row changes the answers. */
    static void commit(FileStoreTable table, LongFunction<Integer> versionOf) throws Exception {
        var builder = table.newBatchWriteBuilder();
        try (var spill = IOManager.create(lineitem.getParent().toString());
                var write = builder.newWrite();
                var commit = builder.newCommit();
                var lines = Files.newBufferedReader(lineitem)) {
            write.withIOManager(spill);
            long line = 0;
            for (String text; (text = lines.readLine()) != null; line++) {
                Integer version = versionOf.apply(line);
                if (version != null) write.write(row(text.split("\\|"), version));
            }
            commit.commit(write.prepareCommit());
        }
    }

    static GenericRow row(String[] cells, int version) {
        var row = new GenericRow(cells.length);
        for (int column = 0; column < cells.length; column++) {
            String cell = cells[column];
            row.setField(column, switch (column) {
                case 0, 1, 2 -> Long.valueOf(cell);
                case 3 -> Integer.valueOf(cell);
                case 4, 6, 7 -> Decimal.fromBigDecimal(new BigDecimal(cell), 15, 2);
                case 5 -> Decimal.fromBigDecimal(new BigDecimal(cell).add(BigDecimal.valueOf(version)), 15, 2);
                case 10, 11, 12 -> Integer.valueOf((int) LocalDate.parse(cell).toEpochDay());
                default -> BinaryString.fromString(cell);
            });
        }
        return row;
    }

    /** What Spark's DELETE does to an append table. The batch API has no call for it. */
    static void deleteRows(FileStoreTable table) throws Exception {
        var files = new ArrayList<DataFileMeta>();
        table.newSnapshotReader().read().dataSplits().forEach(split -> files.addAll(split.dataFiles()));
        // One writer wrote them, and their names end in its counter.
        files.sort(Comparator.comparing((DataFileMeta file) -> file.fileName().length()).thenComparing(DataFileMeta::fileName));
        var vectors = BaseAppendDeleteFileMaintainer.forUnawareAppend(table.store().newIndexFileHandler(), table.snapshotManager().latestSnapshot(), BinaryRow.EMPTY_ROW);
        long line = 0;
        for (DataFileMeta file : files) {
            var vector = new BitmapDeletionVector();
            for (long position = 0; position < file.rowCount(); position++) if (isDeleted(line++)) vector.delete(position);
            vectors.notifyNewDeletionVector(file.fileName(), vector);
        }
        var added = vectors.persist().stream().map(entry -> entry.indexFile()).toList();
        var increment = new DataIncrement(List.of(), List.of(), List.of(), added, List.of());
        try (var commit = table.newBatchWriteBuilder().newCommit()) {
            commit.commit(List.of(new CommitMessageImpl(BinaryRow.EMPTY_ROW, 0, -1, increment, CompactIncrement.emptyIncrement())));
        }
    }
}
