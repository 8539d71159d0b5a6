import java.util.*;
import org.apache.paimon.CoreOptions.ChangelogProducer;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.table.source.StreamTableScan;

/** Adds two actions to PaimonRequests: a write as Flink's batch sink makes it, and a read as its streaming source does. */
class ChangelogRequests {
    public static void main(String[] args) throws Exception {
        PaimonRequests.serve(request -> switch (request.get("action").asText()) {
            case "sink" -> sink(request);
            case "stream" -> stream(PaimonRequests.table(request));
            default -> PaimonRequests.answer(request);
        });
    }

    private static boolean sink(JsonNode request) throws Exception {
        FileStoreTable table = PaimonRequests.table(request);
        RoutedWrites.commit(table, PaimonRequests.changes(request, table.rowType()));
        if (table.coreOptions().changelogProducer() == ChangelogProducer.FULL_COMPACTION) Commits.compact(table, true);
        return true;
    }

    /** For each snapshot that has changes, its records as pairs of a kind and a row. */
    private static List<Object> stream(FileStoreTable table) throws Exception {
        ReadBuilder builder = table.copy(Map.of("scan.snapshot-id", "1")).newReadBuilder();
        StreamTableScan scan = builder.newStreamScan();
        List<Object> commits = new ArrayList<>();
        long latest = table.snapshotManager().latestSnapshotId();
        while (scan.checkpoint() == null || scan.checkpoint() <= latest) {
            List<Object> records = new ArrayList<>();
            builder.newRead().createReader(scan.plan())
                    .forEachRemaining(row -> records.add(List.of(row.getRowKind().shortString(), PaimonRows.plain(row, table.rowType()))));
            if (!records.isEmpty()) commits.add(records);
        }
        return commits;
    }
}
