import java.util.*;
import org.apache.paimon.append.AppendCompactCoordinator;
import org.apache.paimon.append.AppendCompactTask;
import org.apache.paimon.deletionvectors.*;
import org.apache.paimon.deletionvectors.append.BaseAppendDeleteFileMaintainer;
import org.apache.paimon.index.IndexFileMeta;
import org.apache.paimon.io.*;
import org.apache.paimon.manifest.FileKind;
import org.apache.paimon.operation.BaseAppendFileStoreWrite;
import org.apache.paimon.table.BucketMode;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.sink.*;
import org.apache.paimon.table.source.DataSplit;
import org.apache.paimon.table.source.EndOfScanException;

/** What Spark's DELETE and compaction do to an append table. The batch API has no call for either. */
class AppendMaintenance {
    static void deleteSomeRows(FileStoreTable table) throws Exception {
        var index = table.store().newIndexFileHandler();
        var snapshot = table.snapshotManager().latestSnapshot();
        List<CommitMessage> messages = new ArrayList<>();
        // One split a bucket, since each bucket's vectors are rewritten together.
        for (DataSplit split : table.copy(Map.of("source.split.target-size", "100 gb")).newSnapshotReader().read().dataSplits()) {
            BaseAppendDeleteFileMaintainer vectors = table.bucketMode() == BucketMode.BUCKET_UNAWARE
                    ? BaseAppendDeleteFileMaintainer.forUnawareAppend(index, snapshot, split.partition())
                    : BaseAppendDeleteFileMaintainer.forBucketedAppend(index, snapshot, split.partition(), split.bucket());
            for (DataFileMeta file : split.dataFiles()) {
                DeletionVector vector = table.coreOptions().deletionVectorBitmap64() ? new Bitmap64DeletionVector() : new BitmapDeletionVector();
                // Java's order of partitions varies, so each file's choices must not depend on it.
                Dice rows = new Dice(snapshot.id() * 31 + file.fileSize());
                int percent = rows.oneOf(0, 5, 30, 30, 90, 100);
                for (long row = 0; row < file.rowCount(); row++) if (rows.chance(percent)) vector.delete(row);
                if (!vector.isEmpty()) vectors.notifyNewDeletionVector(file.fileName(), vector);
            }
            List<IndexFileMeta> added = new ArrayList<>(), removed = new ArrayList<>();
            vectors.persist().forEach(entry -> (entry.kind() == FileKind.ADD ? added : removed).add(entry.indexFile()));
            messages.add(new CommitMessageImpl(split.partition(), split.bucket(), split.totalBuckets(),
                    new DataIncrement(List.of(), List.of(), List.of(), added, removed), CompactIncrement.emptyIncrement()));
        }
        commit(table, messages);
    }

    static void compactUnaware(FileStoreTable table) throws Exception {
        List<AppendCompactTask> tasks;
        try {
            tasks = new AppendCompactCoordinator(table, false).run();
        } catch (EndOfScanException nothingToCompact) {
            return;
        }
        var write = (BaseAppendFileStoreWrite) table.store().newWrite("compactor");
        List<CommitMessage> messages = new ArrayList<>();
        for (AppendCompactTask task : tasks) messages.add(task.doCompact(table, write));
        write.close();
        commit(table, messages);
    }

    private static void commit(FileStoreTable table, List<CommitMessage> messages) throws Exception {
        try (var commit = table.newBatchWriteBuilder().newCommit()) {
            commit.commit(messages);
        }
    }
}
