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
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.sink.CommitMessageImpl;
import org.apache.paimon.types.*;

/**
 * Fills the empty tables of a warehouse from TPC-H's text files. Arguments: WAREHOUSE TEXT_FOLDER.
 *
 * <p>tables.py says what each table holds. The rows of those named *_live come from the text, not from a Paimon reader.
 */
class Load {
    static final int RUNS = 5;
    static final int PART_KEY = 1, PRICE = 5;
    static Catalog catalog;
    static java.nio.file.Path text;

    public static void main(String[] args) throws Exception {
        catalog = CatalogFactory.createCatalog(CatalogContext.create(new Path(args[0])));
        text = java.nio.file.Path.of(args[1]);
        catalog.listTables("default").parallelStream().forEach(name -> {
            try {
                load(name, (FileStoreTable) catalog.getTable(Identifier.create("default", name)));
            } catch (Exception cause) {
                throw new RuntimeException(cause);
            }
        });
        System.exit(0);
    }

    static void load(String name, FileStoreTable table) throws Exception {
        switch (name) {
            case "vectors" -> {
                commit(table, "lineitem", part -> 0);
                deleteRows(table);
            }
            case "vectors_live" -> commit(table, "lineitem", part -> isDeleted(part) ? null : 0);
            case "keyed" -> {
                for (int next = 0; next < RUNS; next++) {
                    int run = next;
                    commit(table, "lineitem", part -> run == 0 || lastRun(part) == run ? run : null);
                }
            }
            case "keyed_live" -> commit(table, "lineitem", Load::lastRun);
            default -> commit(table, name, null);
        }
    }

    static boolean isDeleted(long part) {
        return part % 100 < 10;
    }

    static int lastRun(long part) {
        return part % 100 < 20 ? 1 + (int) (part % (RUNS - 1)) : 0;
    }

    static long partOf(String line) {
        return Long.parseLong(line.split("\\|", PART_KEY + 2)[PART_KEY]);
    }

    /** Writes each line that has a version. The version is added to its price. */
    static void commit(FileStoreTable table, String source, LongFunction<Integer> versionOf) throws Exception {
        var builder = table.newBatchWriteBuilder();
        var types = table.rowType().getFieldTypes();
        try (var spill = IOManager.create(text.toString());
                var write = builder.newWrite();
                var commit = builder.newCommit();
                var lines = Files.newBufferedReader(text.resolve(source + ".tbl"))) {
            write.withIOManager(spill);
            for (String line; (line = lines.readLine()) != null; ) {
                Integer version = versionOf == null ? Integer.valueOf(0) : versionOf.apply(partOf(line));
                if (version == null) continue;
                String[] cells = line.split("\\|");
                if (version > 0) cells[PRICE] = new BigDecimal(cells[PRICE]).add(BigDecimal.valueOf(version)).toString();
                write.write(row(cells, types));
            }
            commit.commit(write.prepareCommit());
        }
    }

    static GenericRow row(String[] cells, List<DataType> types) {
        var row = new GenericRow(cells.length);
        for (int column = 0; column < cells.length; column++) {
            String cell = cells[column];
            row.setField(column, switch (types.get(column).getTypeRoot()) {
                case BIGINT -> Long.valueOf(cell);
                case INTEGER -> Integer.valueOf(cell);
                case DECIMAL -> Decimal.fromBigDecimal(new BigDecimal(cell), 15, 2);
                case DATE -> Integer.valueOf((int) LocalDate.parse(cell).toEpochDay());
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
        try (var lines = Files.newBufferedReader(text.resolve("lineitem.tbl"))) {
            for (DataFileMeta file : files) {
                var vector = new BitmapDeletionVector();
                for (long position = 0; position < file.rowCount(); position++) if (isDeleted(partOf(lines.readLine()))) vector.delete(position);
                vectors.notifyNewDeletionVector(file.fileName(), vector);
            }
        }
        var added = vectors.persist().stream().map(entry -> entry.indexFile()).toList();
        var increment = new DataIncrement(List.of(), List.of(), List.of(), added, List.of());
        try (var commit = table.newBatchWriteBuilder().newCommit()) {
            commit.commit(List.of(new CommitMessageImpl(BinaryRow.EMPTY_ROW, 0, -1, increment, CompactIncrement.emptyIncrement())));
        }
    }
}
