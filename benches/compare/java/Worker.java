import java.io.*;
import java.nio.file.Files;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.data.*;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.fs.FileIO;
import org.apache.paimon.fs.Path;
import org.apache.paimon.fs.local.LocalFileIO;
import org.apache.paimon.iceberg.IcebergCommitCallback;
import org.apache.paimon.io.*;
import org.apache.paimon.manifest.ManifestCommittable;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.options.Options;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.table.*;
import org.apache.paimon.table.query.LocalTableQuery;
import org.apache.paimon.table.sink.*;
import org.apache.paimon.table.source.DataSplit;

/** Does and times one piece of work a line: VERB, a table's folder and arguments, with tabs between them. */
class Worker {
    /** The writer of "upsert". Once it is open, the process serves no other table. */
    static StreamTableWrite openWrite;
    static StreamTableCommit openCommit;
    /** The same for "lookup". */
    static LocalTableQuery openQuery;
    static FixedBucketRowKeyExtractor buckets;
    static FileIO hdfs;

    public static void main(String[] args) throws Exception {
        Thread.currentThread().setUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            System.exit(1);
        });
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            String[] words = line.split("\t");
            long started = System.nanoTime();
            FileStoreTable table = openWrite != null || openQuery != null ? null : FileStoreTableFactory.create(fileIO(new Path(words[1])), new Path(words[1]));
            long count = switch (words[0]) {
                case "fill" -> fill(table, Integer.parseInt(words[2]), Integer.parseInt(words[3]));
                case "plan" -> plan(table, words.length > 2 ? Long.valueOf(words[2]) : null);
                case "scan" -> scan(table);
                case "publish" -> publish(table);
                case "compact" -> compact(table);
                case "upsert" -> upsert(table, Long.parseLong(words[2]), Long.parseLong(words[3]), Long.parseLong(words[4]), Long.parseLong(words[5]));
                case "write" -> write(table, Long.parseLong(words[2]), Long.parseLong(words[3]), Long.parseLong(words[4]));
                case "copy" -> copy(FileStoreTableFactory.create(LocalFileIO.create(), new Path(words[2])), table);
                case "snapshots" -> snapshots(table, Long.parseLong(words[2]));
                case "expire" -> expire(table, Integer.parseInt(words[2]));
                case "lookup" -> lookup(table, words[2], Long.parseLong(words[3]), Long.parseLong(words[4]), Long.parseLong(words[5]), Long.parseLong(words[6]));
                default -> throw new IllegalArgumentException(words[0]);
            };
            System.out.println("{\"seconds\": " + (System.nanoTime() - started) / 1e9 + ", \"rows\": [[\"" + count + "\"]]}");
        }
        System.exit(0);
    }

    static FileIO fileIO(Path folder) throws IOException {
        if (folder.toUri().getScheme() == null) return LocalFileIO.create();
        if (hdfs == null) hdfs = FileIO.get(folder, CatalogContext.create(new Options()));
        return hdfs;
    }

    /** Adds up two numbers and the length of a text in every row, a file to a thread. */
    static long scan(FileStoreTable table) {
        var builder = table.copy(Map.of("source.split.target-size", "1 b")).newReadBuilder();
        return builder.newScan().plan().splits().parallelStream().mapToLong(split -> {
            long[] sum = {0};
            try {
                builder.newRead().createReader(split).forEachRemaining(row -> sum[0] += row.getLong(0) + row.getLong(1) + row.getString(2).getSizeInBytes());
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
            return sum[0];
        }).sum();
    }

    /** Writes one file a partition, and commits it with links to it under other names, ten partitions a commit. */
    static long fill(FileStoreTable table, int partitions, int filesEach) throws Exception {
        for (long first = 0; first < partitions; first += 10) {
            var builder = table.newBatchWriteBuilder();
            try (var write = builder.newWrite(); var commit = builder.newCommit()) {
                for (long p = first; p < first + 10; p++) write.write(GenericRow.of(p * filesEach, p, 0L, BinaryString.fromString("row of " + p)));
                var messages = new ArrayList<CommitMessage>();
                for (CommitMessage message : write.prepareCommit()) {
                    DataFileMeta file = ((CommitMessageImpl) message).newFilesIncrement().newFiles().get(0);
                    var folder = java.nio.file.Path.of(table.store().pathFactory().bucketPath(message.partition(), 0).toUri().getPath());
                    var files = new ArrayList<>(List.of(file));
                    while (files.size() < filesEach) {
                        String name = "data-" + UUID.randomUUID() + "-0.parquet";
                        Files.createLink(folder.resolve(name), folder.resolve(file.fileName()));
                        files.add(file.rename(name));
                    }
                    messages.add(new CommitMessageImpl(message.partition(), 0, -1, new DataIncrement(files, List.of(), List.of()), CompactIncrement.emptyIncrement()));
                }
                commit.commit(messages);
            }
        }
        return (long) partitions * filesEach;
    }

    /** One checkpoint of a streaming job, which waits for the compaction that produces its changelog. */
    static long upsert(FileStoreTable table, long version, long keys, long stride, long rows) throws Exception {
        if (openWrite == null) {
            var builder = table.newStreamWriteBuilder();
            openWrite = builder.newWrite();
            openWrite.withIOManager(IOManager.create(System.getProperty("java.io.tmpdir")));
            openCommit = builder.newCommit();
        }
        for (long n = version * keys; n < (version + 1) * keys; n++) {
            openWrite.write(GenericRow.of(n * stride % rows, version, BinaryString.fromString("new")));
        }
        openCommit.commit(version, openWrite.prepareCommit(true, version));
        return keys;
    }

    /** Commits one version of every step-th key below rows, with a text that does not compress well. */
    static long write(FileStoreTable table, long version, long step, long rows) throws Exception {
        var builder = table.newBatchWriteBuilder();
        var md5 = MessageDigest.getInstance("MD5");
        try (var spill = IOManager.create(System.getProperty("java.io.tmpdir")); var write = builder.newWrite(); var commit = builder.newCommit()) {
            write.withIOManager(spill);
            for (long key = 0; key < rows; key += step) {
                String note = HexFormat.of().formatHex(md5.digest((key + "/" + version).getBytes()));
                write.write(GenericRow.of(key, version, BinaryString.fromString(note)));
            }
            commit.commit(write.prepareCommit());
        }
        return rows / step;
    }

    /** Writes the rows of another table, in their order. */
    static long copy(FileStoreTable source, FileStoreTable target) throws Exception {
        var reading = source.newReadBuilder();
        var writing = target.newBatchWriteBuilder();
        long count = 0;
        try (var rows = reading.newRead().createReader(reading.newScan().plan()).toCloseableIterator(); var write = writing.newWrite(); var commit = writing.newCommit()) {
            for (; rows.hasNext(); count++) write.write(rows.next());
            commit.commit(write.prepareCommit());
        }
        return count;
    }

    /** Commits one row at a time as a streaming job, until the table has this many snapshots. Compactions count too. */
    static long snapshots(FileStoreTable table, long count) throws Exception {
        var builder = table.newStreamWriteBuilder();
        try (var write = builder.newWrite(); var commit = builder.newCommit()) {
            for (long n = 0; n == 0 || table.snapshotManager().latestSnapshotId() < count; n++) {
                write.write(GenericRow.of(n % 1000, n, BinaryString.fromString("row")));
                commit.commit(n, write.prepareCommit(true, n));
            }
        }
        return table.snapshotManager().latestSnapshotId();
    }

    /** Returns how many snapshots went. */
    static long expire(FileStoreTable table, int kept) {
        var config = ExpireConfig.builder().snapshotRetainMax(kept).snapshotRetainMin(1).snapshotTimeRetain(Duration.ofDays(10_000));
        return table.newExpireSnapshots().config(config.snapshotMaxDeletes(Integer.MAX_VALUE).build()).expire();
    }

    /** Adds up two numbers and the first byte of a text, in the rows of some scattered keys. */
    static long lookup(FileStoreTable table, String cacheFolder, long first, long keys, long stride, long rows) throws Exception {
        if (openQuery == null) {
            openQuery = table.newLocalTableQuery().withIOManager(IOManager.create(cacheFolder));
            buckets = new FixedBucketRowKeyExtractor(table.schema());
            for (DataSplit split : table.newSnapshotReader().read().dataSplits()) {
                openQuery.refreshFiles(split.partition(), split.bucket(), List.of(), split.dataFiles());
            }
        }
        long sum = 0;
        for (long n = first; n < first + keys; n++) {
            long key = n * stride % rows;
            buckets.setRecord(GenericRow.of(key, null, null));
            InternalRow row = openQuery.lookup(BinaryRow.EMPTY_ROW, buckets.bucket(), GenericRow.of(key));
            sum += row.getLong(0) + row.getLong(1) + row.getString(2).byteAt(0);
        }
        return sum;
    }

    /** Returns the number of files to read. */
    static long plan(FileStoreTable table, Long partition) {
        var builder = table.newReadBuilder();
        if (partition != null) builder.withFilter(new PredicateBuilder(table.rowType()).equal(1, partition));
        return builder.newScan().plan().splits().stream().mapToLong(split -> ((DataSplit) split).dataFiles().size()).sum();
    }

    /** What Java does after a commit, here for the newest snapshot. Returns its id. */
    static long publish(FileStoreTable table) throws Exception {
        var snapshot = table.snapshotManager().latestSnapshot();
        var options = Map.of("metadata.iceberg.storage", "hadoop-catalog");
        try (var publisher = new IcebergCommitCallback(table.copy(options), snapshot.commitUser())) {
            publisher.retry(new ManifestCommittable(snapshot.commitIdentifier()));
        }
        return snapshot.id();
    }

    /** One writer for each bucket, on as many threads as there are cores, as an engine would run them. */
    static long compact(FileStoreTable writeOnly) throws Exception {
        var builder = writeOnly.copy(Map.of("write-only", "false")).newBatchWriteBuilder();
        var jobs = new ArrayList<Callable<List<CommitMessage>>>();
        for (int next = 0; next < writeOnly.coreOptions().bucket(); next++) {
            int bucket = next;
            jobs.add(() -> {
                try (var write = builder.newWrite()) {
                    write.compact(BinaryRow.EMPTY_ROW, bucket, true);
                    return write.prepareCommit();
                }
            });
        }
        var messages = new ArrayList<CommitMessage>();
        for (var done : new ForkJoinPool().invokeAll(jobs)) messages.addAll(done.get());
        try (var commit = builder.newCommit()) {
            commit.commit(messages);
        }
        return messages.size();
    }
}
