import java.io.IOException;
import java.util.*;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.io.DataFileMeta;
import org.apache.paimon.stats.SimpleStats;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.source.DataSplit;
import org.apache.paimon.types.RowType;

/** What the manifests say of each live file of a table with one schema, and the rows of its split. */
class FileListing {
    static List<Object> of(FileStoreTable table) throws IOException {
        RowType keyType = table.schema().logicalTrimmedPrimaryKeysType();
        List<Object> files = new ArrayList<>();
        for (DataSplit split : table.newSnapshotReader().read().dataSplits()) {
            List<Object> rows = PaimonRows.read(table, List.of(split));
            for (DataFileMeta file : split.dataFiles()) {
                Map<String, Object> entry = new LinkedHashMap<>();
                entry.put("path", split.bucketPath() + "/" + file.fileName());
                entry.put("size", file.fileSize());
                entry.put("partition", hex(split.partition()));
                entry.put("bucket", split.bucket());
                entry.put("rows", rows);
                Map<String, Object> facts = new LinkedHashMap<>();
                facts.put("total buckets", split.totalBuckets());
                facts.put("row count", file.rowCount());
                facts.put("delete row count", file.deleteRowCount().orElse(null));
                facts.put("min key", List.of(PaimonRows.plain(file.minKey(), keyType), hex(file.minKey())));
                facts.put("max key", List.of(PaimonRows.plain(file.maxKey(), keyType), hex(file.maxKey())));
                facts.put("statistics columns", file.valueStatsCols());
                addStatistics(facts, "key", file.keyStats(), keyType);
                addStatistics(facts, "value", file.valueStats(), file.valueStatsCols() == null ? table.rowType() : table.rowType().project(file.valueStatsCols()));
                entry.put("facts", facts);
                files.add(entry);
            }
        }
        return files;
    }

    private static void addStatistics(Map<String, Object> facts, String part, SimpleStats statistics, RowType type) {
        Map<?, ?> low = (Map<?, ?>) PaimonRows.plain(statistics.minValues(), type), high = (Map<?, ?>) PaimonRows.plain(statistics.maxValues(), type);
        var nulls = statistics.nullCounts();
        for (int i = 0; i < type.getFieldCount(); i++) {
            String name = type.getFieldNames().get(i);
            facts.put("min, max and nulls of " + part + " " + name, Arrays.asList(low.get(name), high.get(name), nulls.isNullAt(i) ? null : nulls.getLong(i)));
        }
    }

    private static String hex(BinaryRow row) {
        return HexFormat.of().formatHex(row.toBytes());
    }
}
