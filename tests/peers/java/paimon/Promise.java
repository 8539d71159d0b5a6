import java.io.IOException;
import java.util.*;
import java.util.stream.Collectors;
import org.apache.paimon.CoreOptions;
import org.apache.paimon.Snapshot;
import org.apache.paimon.io.DataFileMeta;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.source.*;

/** Works out, with Java Paimon alone, the rows that Iceberg readers are promised in each visibility. */
class Promise {
    /** A live data file. `split` is the one that Java listed it in. */
    private record File(DataSplit split, DataFileMeta meta, DeletionFile vector) {
        /** Paimon moves a file up a level by removing it and adding it again. */
        String identity() {
            return meta.fileName() + "@" + meta.level();
        }

        String path() {
            return split.bucketPath() + "/" + meta.fileName();
        }

        boolean hasDeleteRows() {
            return meta.deleteRowCount().orElse(0L) > 0;
        }

        /** A split of just this file. Java drops its retractions only if the split is not read raw. */
        Split alone() {
            var alone = DataSplit.builder().withSnapshot(split.snapshotId()).withPartition(split.partition()).withBucket(split.bucket())
                    .withBucketPath(split.bucketPath()).withTotalBuckets(split.totalBuckets()).withDataFiles(List.of(meta)).rawConvertible(!hasDeleteRows());
            return (vector == null ? alone : alone.withDataDeletionFiles(List.of(vector))).build();
        }
    }

    /**
     * The newest snapshot of the last first publication or rebuild, and its files that needed no merge. Snapshots up to
     * it show their own such files. Later ones keep these until Paimon removes them.
     */
    record Rebuild(long snapshotId, Set<String> files) {
        static final Rebuild NOW = new Rebuild(Long.MAX_VALUE, Set.of());
    }

    private final FileStoreTable table;
    private final Rebuild rebuild;
    private final CoreOptions options;

    Promise(FileStoreTable table, Rebuild rebuild) {
        this.table = table;
        this.rebuild = rebuild;
        this.options = table.coreOptions();
    }

    /** The newest snapshot and each tag, and the schema id of every data file that they or older snapshots show. */
    Map<String, Object> describe() throws IOException {
        Map<String, Object> tags = new TreeMap<>();
        Map<String, Long> files = new TreeMap<>();
        List<Snapshot> snapshots = new ArrayList<>();
        table.snapshotManager().snapshots().forEachRemaining(snapshots::add);
        Snapshot head = table.snapshotManager().latestSnapshot();
        for (var tagged : table.tagManager().tags().entrySet()) {
            snapshots.add(tagged.getKey());
            for (String tag : tagged.getValue()) tags.put(tag, state(table.copy(Map.of("scan.tag-name", tag)), tagged.getKey()));
        }
        // An overwrite moves its files to the top level unread, retractions and all.
        boolean showsRetractions = false;
        Set<String> shownByDefault = new TreeSet<>();
        for (Snapshot snapshot : snapshots) {
            List<File> read = readByPaimon(live(snapshot));
            shownByDefault(snapshot, read).forEach(file -> shownByDefault.add(file.path()));
            for (File file : read) {
                files.put(file.path(), file.meta.schemaId());
                showsRetractions |= isOnPublishedLevel(file) && file.hasDeleteRows();
            }
        }
        Map<String, Object> description = new HashMap<>(Map.of("tags", tags, "files", files, "shown_by_default", shownByDefault, "shows_retractions", showsRetractions));
        description.put("head", head == null ? null : state(table, head));
        return description;
    }

    private Map<String, Object> state(FileStoreTable reading, Snapshot snapshot) throws IOException {
        List<File> live = live(snapshot), read = readByPaimon(live), shown = shownByDefault(snapshot, read);
        return Map.of("snapshot_id", snapshot.id(), "schema_id", reading.schema().id(),
                "latest_rows", PaimonRows.read(reading),
                "default_rows", PaimonRows.read(reading, shown.stream().map(File::alone).toList()),
                "live_files", live.size(), "read_files", read.size(), "default_files", shown.size(), "unmerged_files", needingNoMerge(read));
    }

    private List<File> shownByDefault(Snapshot snapshot, List<File> read) {
        Set<String> kept = snapshot.id() > rebuild.snapshotId ? rebuild.files : needingNoMerge(read);
        return read.stream().filter(file -> isOnPublishedLevel(file) || kept.contains(file.identity())).toList();
    }

    private boolean isOnPublishedLevel(File file) {
        if (table.primaryKeys().isEmpty()) return true;
        if (options.deletionVectorsEnabled() || options.mergeEngine() == CoreOptions.MergeEngine.FIRST_ROW) return file.meta.level() > 0;
        return file.meta.level() == options.numLevels() - 1;
    }

    private static Set<String> needingNoMerge(List<File> files) {
        Set<String> identities = new HashSet<>();
        for (List<File> bucket : files.stream().collect(Collectors.groupingBy(file -> List.of(file.split.partition(), file.split.bucket()))).values()) {
            int level = bucket.get(0).meta.level();
            boolean isOneRun = bucket.size() == 1 || level > 0 && bucket.stream().allMatch(file -> file.meta.level() == level);
            if (isOneRun && bucket.stream().noneMatch(File::hasDeleteRows)) bucket.forEach(file -> identities.add(file.identity()));
        }
        return identities;
    }

    private List<File> readByPaimon(List<File> files) {
        boolean hidesLevel0 = !table.primaryKeys().isEmpty() && options.batchScanSkipLevel0();
        return files.stream().filter(file -> file.split.bucket() >= 0 && !(hidesLevel0 && file.meta.level() == 0)).toList();
    }

    private List<File> live(Snapshot snapshot) {
        List<File> files = new ArrayList<>();
        for (DataSplit split : table.newSnapshotReader().withSnapshot(snapshot).read().dataSplits()) {
            for (int i = 0; i < split.dataFiles().size(); i++) {
                files.add(new File(split, split.dataFiles().get(i), split.deletionFiles().isPresent() ? split.deletionFiles().get().get(i) : null));
            }
        }
        return files;
    }
}
