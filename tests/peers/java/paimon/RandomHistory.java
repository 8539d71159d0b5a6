import java.time.*;
import java.time.format.DateTimeFormatter;
import java.util.*;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.schema.SchemaChange;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.sink.BatchWriteBuilder;

/** Creates a plan's table and takes it through random commits, compactions, schema changes, tags and expiry. */
class RandomHistory {
    private final Catalog catalog;
    private final Identifier name;
    private final TablePlan plan;
    private final Dice dice;
    private final int size;
    private final RandomRows rows;
    private final List<Case> cases = new ArrayList<>();

    RandomHistory(Catalog catalog, Identifier name, TablePlan plan) {
        this.catalog = catalog;
        this.name = name;
        this.plan = plan;
        this.dice = plan.dice;
        // Writers look at a file's size every 1,000 rows, so only large commits roll files by size.
        size = dice.chance(4) ? 2500 : dice.oneOf(12, 60, 200);
        rows = new RandomRows(plan, size);
    }

    /** Returns the reads to check. */
    List<Case> write() throws Exception {
        catalog.createTable(name, plan.schema(), false);
        var changes = new RandomSchemaChanges(plan);
        boolean evolves = dice.chance(50);
        for (int commit = 0, commits = dice.between(2, 6); commit < commits; commit++) {
            insert(commit == 0);
            if (plan.hasVectors && !plan.isKeyed() && dice.chance(60)) AppendMaintenance.deleteSomeRows(table());
            if (dice.chance(commit == 0 ? 50 : 25)) compact(dice.chance(commit == 0 ? 80 : 30));
            if (dice.chance(12)) tag("tag" + commit);
            for (int i = evolves ? dice.between(0, 3) : 0; i > 0; i--) {
                for (SchemaChange change : changes.next(table().rowType())) catalog.alterTable(name, change, false);
            }
            if (plan.hasVectors && plan.release.atLeast(2, 0) && plan.isKeyed() && dice.chance(8)) switchVectorWidth();
        }
        if (dice.chance(25)) expire();
        addCases();
        return cases;
    }

    private FileStoreTable table() throws Exception {
        return (FileStoreTable) catalog.getTable(name);
    }

    /** A postpone table's files reach real buckets through a view of it that has some. */
    private FileStoreTable withRealBuckets() throws Exception {
        FileStoreTable table = table();
        if (plan.buckets != TablePlan.Buckets.POSTPONE) return table;
        Map<String, String> options = new HashMap<>(table.options());
        options.put("bucket", "2");
        return table.copy(table.schema().copy(options));
    }

    private void insert(boolean isFirst) throws Exception {
        boolean isPostponed = plan.buckets == TablePlan.Buckets.POSTPONE && !isFirst && dice.chance(40);
        FileStoreTable table = isPostponed ? table() : withRealBuckets();
        BatchWriteBuilder builder = table.newBatchWriteBuilder();
        if (!isFirst && !isPostponed && dice.chance(8)) builder.withOverwrite();
        // Later commits are smaller, or every compaction would rewrite the whole bucket.
        var batch = rows.batch(table.rowType(), isFirst ? size : dice.between(1, size / 3), plan.hasRetractions && !isFirst);
        Commits.commit(builder, write -> {
            for (var routed : batch) {
                if (routed.bucket().isPresent()) write.write(routed.row(), routed.bucket().getAsInt());
                else write.write(routed.row());
            }
        });
    }

    private void compact(boolean isFull) throws Exception {
        if (plan.buckets != TablePlan.Buckets.UNAWARE) {
            Commits.compact(withRealBuckets().copy(Map.of("compaction.force-up-level-0", String.valueOf(!isFull))), isFull);
        } else if (plan.release.atLeast(2, 0)) {
            AppendMaintenance.compactUnaware(Commits.compacting(table()));
        }
    }

    private void switchVectorWidth() throws Exception {
        boolean isWide = table().coreOptions().deletionVectorBitmap64();
        catalog.alterTable(name, SchemaChange.setOption("deletion-vectors.bitmap64", String.valueOf(!isWide)), false);
    }

    private void tag(String tag) throws Exception {
        table().createTag(tag, table().snapshotManager().latestSnapshotId());
        addCase("." + tag, " VERSION AS OF '" + tag + "'", " scan.tag-name=" + tag);
    }

    private void expire() throws Exception {
        var keep = ExpireConfig.builder().snapshotRetainMin(1).snapshotRetainMax(dice.between(1, 3)).build();
        table().newExpireSnapshots().config(keep).expire();
    }

    private void addCases() throws Exception {
        addCase("", "", "");
        var snapshots = table().snapshotManager();
        long id = dice.longBetween(snapshots.earliestSnapshotId(), snapshots.latestSnapshotId());
        if (dice.chance(25)) {
            addCase(".snapshot", " VERSION AS OF " + id, " scan.snapshot-id=" + id);
        } else if (dice.chance(12)) {
            long millis = snapshots.snapshot(id).timeMillis();
            String time = DateTimeFormatter.ofPattern("uuuu-MM-dd HH:mm:ss.SSS").format(Instant.ofEpochMilli(millis).atOffset(ZoneOffset.UTC));
            addCase(".time", " TIMESTAMP AS OF '" + time + "'", " scan.timestamp-millis=" + millis);
        } else if (plan.isKeyed() && dice.chance(12)) {
            String full = name.getFullName();
            cases.add(new Case(full + ".ro", name.getDatabaseName() + ".\"" + name.getObjectName() + "$ro\"", full + "$ro"));
        }
    }

    private void addCase(String suffix, String clause, String option) {
        String full = name.getFullName();
        cases.add(new Case(full + suffix, full + clause, full + option));
    }
}
