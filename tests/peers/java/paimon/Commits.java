import java.util.*;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.sink.BatchTableWrite;
import org.apache.paimon.table.sink.BatchWriteBuilder;
import org.apache.paimon.table.sink.TableWrite;
import org.apache.paimon.table.source.DataSplit;

/** Commits through Java Paimon's batch API, in the calls that every release has. */
class Commits {
    interface Work {
        void on(BatchTableWrite write) throws Exception;
    }

    private record Bucket(BinaryRow partition, int number) {}

    static void commit(BatchWriteBuilder builder, Work work) throws Exception {
        try (IOManager spill = IOManager.create(System.getProperty("java.io.tmpdir"));
                var write = builder.newWrite();
                var commit = builder.newCommit()) {
            // Through TableWrite, since BatchTableWrite has this method only in later releases.
            ((TableWrite) write).withIOManager(spill);
            work.on(write);
            commit.commit(write.prepareCommit());
        }
    }

    /** Compacts every bucket, even of a write-only table, as a dedicated compaction job does. */
    static void compact(FileStoreTable table, boolean isFull) throws Exception {
        Set<Bucket> buckets = new LinkedHashSet<>();
        for (DataSplit split : table.newSnapshotReader().read().dataSplits()) {
            if (split.bucket() >= 0) buckets.add(new Bucket(split.partition(), split.bucket()));
        }
        commit(compacting(table).newBatchWriteBuilder(), write -> {
            for (Bucket bucket : buckets) write.compact(bucket.partition, bucket.number, isFull);
        });
    }

    static FileStoreTable compacting(FileStoreTable table) {
        return table.copy(Map.of("write-only", "false"));
    }
}
