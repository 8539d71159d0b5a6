import java.util.*;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.types.*;

/** Draws a plan's rows from a fixed set of keys and partitions, so that commits overlap. */
class RandomRows {
    /** The bucket is set where the writer has to choose it, as an engine's assigner would. */
    record Routed(GenericRow row, OptionalInt bucket) {}

    private final TablePlan plan;
    private final Dice dice;
    private final List<Map<String, Object>> partitions, keys;
    private final int keysPerBucket;
    /** For cross-partition tables: the partition that each key is in. */
    private final Map<Integer, Map<String, Object>> homes = new HashMap<>();

    RandomRows(TablePlan plan, int keyCount) {
        this.plan = plan;
        this.dice = plan.dice;
        boolean mayBeNull = !plan.isKeyed() || plan.buckets == TablePlan.Buckets.CROSS_PARTITION;
        partitions = distinct(plan.partitionKeys, dice.between(2, 4), mayBeNull ? 20 : 0);
        keys = distinct(plan.keys, keyCount, 0);
        keysPerBucket = Math.max(1, keys.size() / dice.between(1, 3));
    }

    List<Routed> batch(RowType type, int size, boolean mayRetract) {
        List<Routed> rows = new ArrayList<>();
        int nullPercent = dice.chance(8) ? 100 : plan.isComputed() ? 35 : dice.oneOf(0, 15);
        List<Map<String, Object>> touched = dice.chance(30) ? List.of(dice.pick(partitions)) : partitions;
        boolean isAssigned = plan.buckets == TablePlan.Buckets.DYNAMIC || plan.buckets == TablePlan.Buckets.CROSS_PARTITION;
        for (int i = 0; i < size; i++) {
            int key = dice.between(0, keys.size() - 1);
            OptionalInt bucket = isAssigned ? OptionalInt.of(key / keysPerBucket) : OptionalInt.empty();
            Map<String, Object> partition = dice.pick(touched);
            if (plan.buckets == TablePlan.Buckets.CROSS_PARTITION) {
                // As in Java's assigner, only deduplicate moves a row. The other engines keep its first partition.
                Map<String, Object> home = homes.getOrDefault(key, partition);
                if (!plan.engine.equals("deduplicate")) partition = home;
                else if (home != partition) rows.add(new Routed(row(type, RowKind.DELETE, key, home, nullPercent), bucket));
                homes.put(key, partition);
            }
            RowKind kind = mayRetract && dice.chance(20) ? (plan.retractsOnlyByDelete || dice.chance(65) ? RowKind.DELETE : RowKind.UPDATE_BEFORE)
                    : plan.isKeyed() && dice.chance(20) ? RowKind.UPDATE_AFTER : RowKind.INSERT;
            rows.add(new Routed(row(type, kind, key, partition, nullPercent), bucket));
        }
        return rows;
    }

    private GenericRow row(RowType type, RowKind kind, int key, Map<String, Object> partition, int nullPercent) {
        GenericRow row = new GenericRow(kind, type.getFieldCount());
        for (int i = 0; i < type.getFieldCount(); i++) {
            String name = type.getFieldNames().get(i);
            if (partition.containsKey(name)) row.setField(i, partition.get(name));
            else if (plan.keys.contains(name)) row.setField(i, keys.get(key).get(name));
            else if (plan.domains.containsKey(name)) row.setField(i, dice.chance(15) ? null : plan.domains.get(name).get());
            else row.setField(i, plan.values.orNull(type.getTypeAt(i), nullPercent));
        }
        return row;
    }

    /** Up to `count` different tuples of the named columns. */
    private List<Map<String, Object>> distinct(List<String> names, int count, int nullPercent) {
        Map<String, Map<String, Object>> tuples = new LinkedHashMap<>();
        Map<String, Object> previous = null;
        for (int i = 0; i < count; i++) {
            Map<String, Object> tuple = new LinkedHashMap<>();
            for (String name : names) {
                DataType type = plan.columns.get(name);
                // Shared parts make the later columns of a key decide its order.
                if (previous != null && names.size() > 1 && dice.chance(40)) tuple.put(name, previous.get(name));
                else if (dice.chance(nullPercent)) tuple.put(name, null);
                else tuple.put(name, plan.isKeyed() ? plan.values.sortable(type) : plan.values.of(type));
            }
            tuples.putIfAbsent(Arrays.deepToString(tuple.values().toArray()), tuple);
            previous = tuple;
        }
        return new ArrayList<>(tuples.values());
    }
}
