import java.util.*;
import java.util.function.Supplier;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.GenericArray;
import org.apache.paimon.data.GenericMap;
import org.apache.paimon.types.*;

/** Adds a merge engine's options, and the columns that they name, to a keyed table's plan. */
class MergeOptions {
    private static final List<String> RETRACTABLE = List.of("sum", "product", "last_value", "last_non_null_value", "collect", "merge_map");
    private static final List<String> NOT_RETRACTABLE = List.of("min", "max", "first_value", "first_non_null_value", "listagg", "bool_and", "bool_or");

    private final TablePlan plan;
    private final Dice dice;

    MergeOptions(TablePlan plan) {
        this.plan = plan;
        this.dice = plan.dice;
    }

    /** Says whether the table is to be sent retractions. */
    boolean choose() {
        if (!plan.engine.equals("deduplicate")) plan.options.put("merge-engine", plan.engine);
        return switch (plan.engine) {
            case "deduplicate" -> {
                maybeSequenceField(45);
                // A row changes partition by a delete, which must not be ignored.
                boolean ignores = plan.buckets != TablePlan.Buckets.CROSS_PARTITION && plan.maybe(15, "ignore-delete", "true");
                yield ignores || dice.chance(75);
            }
            case "first-row" -> plan.maybe(40, "ignore-delete", "true");
            case "partial-update" -> partialUpdate();
            default -> aggregation();
        };
    }

    private boolean partialUpdate() {
        if (dice.chance(50)) {
            maybeSequenceField(35);
            return plan.maybe(45, "partial-update.remove-record-on-delete", "true") || plan.maybe(50, "ignore-delete", "true");
        }
        boolean retracts = dice.chance(55);
        String ordering = null;
        for (int group = dice.between(1, 2); group > 0; group--) {
            ordering = sequenceColumns();
            List<String> members = new ArrayList<>();
            for (int i = dice.between(1, 3); i > 0; i--) members.add(dice.chance(45) ? aggregate(retracts) : plan.addPinned("g", plan.types.any()));
            plan.options.put("fields." + ordering + ".sequence-group", String.join(",", members));
        }
        if (retracts && plan.release.atLeast(1, 0)) plan.maybe(35, "partial-update.remove-record-on-sequence-group", ordering.split(",")[0]);
        return retracts;
    }

    private boolean aggregation() {
        maybeSequenceField(25);
        boolean retracts = dice.chance(55);
        // Java forbids ignore-retract beside this option, so such a table gets no update-before rows to ignore.
        plan.retractsOnlyByDelete = retracts && plan.release.atLeast(1, 3) && plan.maybe(35, "aggregation.remove-record-on-delete", "true");
        if (retracts && !plan.retractsOnlyByDelete) plan.maybe(15, "ignore-delete", "true");
        plan.maybe(15, "fields.default-aggregate-function", "last_value");
        for (int i = dice.between(3, 7); i > 0; i--) aggregate(retracts && !plan.retractsOnlyByDelete);
        return retracts;
    }

    private void maybeSequenceField(int percent) {
        if (plan.buckets == TablePlan.Buckets.CROSS_PARTITION || !dice.chance(percent)) return;
        plan.options.put("sequence.field", sequenceColumns());
        if (plan.release.atLeast(1, 0)) plan.maybe(40, "sequence.field.sort-order", "descending");
    }

    /** Columns with few values, so that ties and late rows are common. */
    private String sequenceColumns() {
        StringJoiner names = new StringJoiner(",");
        for (int i = dice.oneOf(1, 1, 2); i > 0; i--) {
            DataType type = plan.types.ordered();
            List<Object> pool = new ArrayList<>();
            while (pool.size() < 5) pool.add(plan.values.sortable(type));
            String name = plan.addPinned("seq", type);
            plan.domains.put(name, () -> dice.pick(pool));
            names.add(name);
        }
        return names.toString();
    }

    private String aggregate(boolean retracts) {
        String function = dice.pick(dice.chance(50) ? RETRACTABLE : NOT_RETRACTABLE);
        DataType type = switch (function) {
            case "sum", "product" -> dice.oneOf(plan.types.integer(), plan.types.floating(), new DecimalType(dice.oneOf(12, 30), 2));
            case "min", "max" -> plan.types.ordered();
            case "listagg" -> DataTypes.STRING();
            case "bool_and", "bool_or" -> new BooleanType();
            case "collect" -> new ArrayType(dice.oneOf(new IntType(), DataTypes.STRING()));
            case "merge_map" -> new MapType(dice.oneOf(new IntType(), DataTypes.STRING()), plan.types.primitive());
            default -> plan.types.any();
        };
        String name = plan.addPinned(function + "_", type), prefix = "fields." + name;
        plan.options.put(prefix + ".aggregate-function", function);
        if (retracts) plan.maybe(RETRACTABLE.contains(function) ? 15 : 100, prefix + ".ignore-retract", "true");
        if (function.equals("collect")) plan.maybe(40, prefix + ".distinct", "true");
        if (function.equals("listagg")) plan.maybe(40, prefix + ".list-agg-delimiter", "|", "--");
        Supplier<Object> domain = domain(function, type);
        if (domain != null) plan.domains.put(name, domain);
        return name;
    }

    /** Numbers stay small, since Java fails on overflow. Elements repeat, so that retractions and merges meet them. */
    private Supplier<Object> domain(String function, DataType type) {
        boolean isWhole = type.is(DataTypeFamily.INTEGER_NUMERIC);
        return switch (function) {
            case "sum" -> () -> RandomValues.number(type, isWhole ? dice.between(-4, 4) : dice.between(-9999, 9999) / 100.0);
            case "product" -> () -> RandomValues.number(type, dice.oneOf(1.0, 1.0, -1.0, -1.0, 2.0, isWhole ? 1.0 : 0.5));
            case "collect" -> () -> {
                Object[] items = new Object[dice.between(0, 3)];
                Arrays.setAll(items, i -> commonElement(((ArrayType) type).getElementType()));
                return new GenericArray(items);
            };
            case "merge_map" -> () -> {
                Map<Object, Object> entries = new LinkedHashMap<>();
                MapType map = (MapType) type;
                for (int i = dice.between(0, 3); i > 0; i--) entries.put(commonElement(map.getKeyType()), plan.values.orNull(map.getValueType(), 15));
                return new GenericMap(entries);
            };
            default -> null;
        };
    }

    private Object commonElement(DataType type) {
        int choice = dice.between(0, 4);
        return type instanceof IntType ? (Object) choice : BinaryString.fromString("e" + choice);
    }
}
