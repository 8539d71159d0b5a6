import java.util.*;
import org.apache.paimon.schema.SchemaChange;
import org.apache.paimon.types.*;

/** Draws schema changes, at any depth, to the columns that a plan leaves free. */
class RandomSchemaChanges {
    /** A named field, and the row that holds it. */
    private record Place(List<String> parent, RowType row, DataField field) {
        List<String> sibling(String name) {
            List<String> path = new ArrayList<>(parent);
            path.add(name);
            return path;
        }

        List<String> path() {
            return sibling(field.name());
        }
    }

    private final TablePlan plan;
    private final Dice dice;
    private int namesUsed;

    RandomSchemaChanges(TablePlan plan) {
        this.plan = plan;
        this.dice = plan.dice;
    }

    /** Changes to apply one after another, each making a schema. */
    List<SchemaChange> next(RowType table) {
        List<Place> places = new ArrayList<>();
        collect(List.of(), table, places);
        places.removeIf(place -> plan.pinned.contains(place.path().get(0)));
        String fresh = "n" + namesUsed++;
        if (places.isEmpty()) return List.of(add(List.of(fresh), plan.types.any()));

        Place place = dice.pick(places);
        // Old releases can only add primitives to a nested row.
        DataType newType = place.parent.isEmpty() ? plan.types.any() : plan.types.primitive();
        // A nested row keeps its oldest field. Without any field of a file, Java reads the whole row as NULL.
        boolean isOldest = place.row.getFields().stream().allMatch(field -> field.id() >= place.field.id());
        boolean canDrop = place.row.getFieldCount() > 1 && (place.parent.isEmpty() || !isOldest);
        return switch (dice.between(0, 8)) {
            case 0 -> List.of(add(place.sibling(fresh), newType));
            case 1 -> List.of(rename(place.path(), fresh));
            case 2 -> List.of(rename(place.path(), fresh), add(place.path(), newType));
            case 3 -> canDrop ? List.of(drop(place.path())) : List.of();
            case 4 -> canDrop ? List.of(drop(place.path()), add(place.path(), place.field.type().copy(true))) : List.of();
            case 5 -> reorder(table);
            default -> widen(places);
        };
    }

    private void collect(List<String> path, DataType type, List<Place> places) {
        if (type instanceof RowType row) {
            for (DataField field : row.getFields()) {
                Place place = new Place(path, row, field);
                places.add(place);
                if (plan.release.atLeast(1, 0)) collect(place.path(), field.type(), places);
            }
        } else if (plan.release.atLeast(1, 3) && (type instanceof ArrayType || type instanceof MapType)) {
            List<String> inner = new ArrayList<>(path);
            inner.add(type instanceof ArrayType ? "element" : "value");
            collect(inner, type instanceof ArrayType array ? array.getElementType() : ((MapType) type).getValueType(), places);
        }
    }

    private List<SchemaChange> reorder(RowType table) {
        List<String> names = table.getFieldNames();
        String moved = names.get(dice.between(1, names.size() - 1));
        return List.of(SchemaChange.updateColumnPosition(SchemaChange.Move.first(moved)));
    }

    private List<SchemaChange> widen(List<Place> places) {
        for (Place place : dice.shuffled(places)) {
            Optional<DataType> wider = plan.types.wider(place.field.type());
            if (wider.isEmpty()) continue;
            return List.of(place.parent.isEmpty() ? SchemaChange.updateColumnType(place.field.name(), wider.get(), true)
                    : SchemaChange.updateColumnType(array(place.path()), wider.get(), true));
        }
        return List.of();
    }

    // Release 0.9 has only the forms that take one name.

    private static SchemaChange add(List<String> path, DataType type) {
        return path.size() == 1 ? SchemaChange.addColumn(path.get(0), type) : SchemaChange.addColumn(array(path), type, null, null);
    }

    private static SchemaChange rename(List<String> path, String name) {
        return path.size() == 1 ? SchemaChange.renameColumn(path.get(0), name) : SchemaChange.renameColumn(array(path), name);
    }

    private static SchemaChange drop(List<String> path) {
        return path.size() == 1 ? SchemaChange.dropColumn(path.get(0)) : SchemaChange.dropColumn(array(path));
    }

    private static String[] array(List<String> path) {
        return path.toArray(String[]::new);
    }
}
