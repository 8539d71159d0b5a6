import java.util.List;
import org.apache.paimon.crosspartition.GlobalIndexAssigner;
import org.apache.paimon.crosspartition.IndexBootstrap;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.index.HashBucketAssigner;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.sink.BatchTableWrite;
import org.apache.paimon.table.sink.RowPartitionKeyExtractor;

/** Commits rows, choosing their buckets with the assigners that Flink and Spark use. */
class RoutedWrites {
    static void commit(FileStoreTable table, List<InternalRow> rows) throws Exception {
        Commits.commit(table.newBatchWriteBuilder(), write -> {
            switch (table.bucketMode().name()) {
                case "HASH_DYNAMIC" -> byHashIndex(table, rows, write);
                case "KEY_DYNAMIC" -> byGlobalIndex(table, rows, write);
                default -> {
                    for (InternalRow row : rows) write.write(row);
                }
            }
        });
    }

    private static void byHashIndex(FileStoreTable table, List<InternalRow> rows, BatchTableWrite write) throws Exception {
        var options = table.coreOptions();
        var assigner = new HashBucketAssigner(table.snapshotManager(), "assigner", table.store().newIndexFileHandler(), 1, 1, 0,
                options.dynamicBucketTargetRowNum(), options.dynamicBucketMaxBuckets());
        var keys = new RowPartitionKeyExtractor(table.schema());
        for (InternalRow row : rows) write.write(row, assigner.assign(keys.partition(row), keys.trimmedPrimaryKey(row).hashCode()));
    }

    private static void byGlobalIndex(FileStoreTable table, List<InternalRow> rows, BatchTableWrite write) throws Exception {
        try (IOManager spill = IOManager.create(System.getProperty("java.io.tmpdir"));
                var assigner = new GlobalIndexAssigner(table);
                var stored = new IndexBootstrap(table).bootstrap(1, 0).toCloseableIterator()) {
            assigner.open(0, null, spill, 1, 0, (row, bucket) -> {
                try {
                    write.write(row, bucket);
                } catch (Exception error) {
                    throw new IllegalStateException(error);
                }
            });
            while (stored.hasNext()) assigner.bootstrapKey(stored.next());
            assigner.endBoostrap(false);
            for (InternalRow row : rows) assigner.processInput(row);
        }
    }
}
