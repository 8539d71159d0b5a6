import java.util.*;
import org.apache.paimon.types.*;

/** Draws column types. */
class RandomTypes {
    private final Dice dice;
    private final Release release;
    /** Keeps to precisions and type changes that Iceberg has, or hardly any table could be published. */
    private final boolean fitsIceberg;

    RandomTypes(Dice dice, Release release, boolean fitsIceberg) {
        this.dice = dice;
        this.release = release;
        this.fitsIceberg = fitsIceberg;
    }

    DataType integer() {
        return dice.oneOf(new TinyIntType(), new SmallIntType(), new IntType(), new BigIntType());
    }

    DataType floating() {
        return dice.oneOf(new FloatType(), new DoubleType());
    }

    DataType decimal() {
        // 9 and 18 digits are where the stored width changes.
        int precision = dice.chance(50) ? dice.oneOf(9, 10, 18, 19, 38) : dice.between(1, 38);
        return new DecimalType(precision, dice.between(0, precision));
    }

    DataType text() {
        return dice.oneOf(DataTypes.STRING(), DataTypes.STRING(), new VarCharType(dice.between(1, 30)), new CharType(dice.between(1, 9)));
    }

    DataType binary() {
        return dice.oneOf(DataTypes.BYTES(), new VarBinaryType(dice.between(1, 30)), new BinaryType(dice.between(1, 12)));
    }

    DataType temporal() {
        int precision = fitsIceberg ? dice.between(3, 6) : dice.between(0, 9);
        return dice.oneOf(new DateType(), new TimeType(dice.between(0, fitsIceberg ? 3 : 9)),
                new TimestampType(precision), new LocalZonedTimestampType(precision));
    }

    /** A type that has an order in Java's min and max. */
    DataType ordered() {
        return dice.oneOf(integer(), integer(), floating(), decimal(), text(), text(), binary(), temporal(), temporal(), temporal());
    }

    DataType primitive() {
        return dice.chance(7) ? new BooleanType() : ordered();
    }

    DataType any() {
        return release.atLeast(2, 0) && dice.chance(4) ? variant() : nested(2, 25);
    }

    DataType mapKey() {
        return dice.oneOf(DataTypes.STRING(), DataTypes.STRING(), integer(), integer(), decimal(), temporal());
    }

    private DataType nested(int depth, int percent) {
        if (depth < 0 || !dice.chance(percent)) return primitive();
        return switch (dice.between(0, 6)) {
            case 0, 1 -> new ArrayType(child(depth));
            case 2 -> new MapType(mapKey(), child(depth));
            case 3 -> new MultisetType(mapKey());
            default -> {
                List<DataField> fields = new ArrayList<>();
                // Paimon gives the fields their real ids when it creates the column.
                for (int i = dice.between(1, 3); i > 0; i--) fields.add(new DataField(nextFieldId++, "f" + i, child(depth)));
                yield new RowType(fields);
            }
        };
    }

    private int nextFieldId;

    private DataType child(int depth) {
        return nested(depth - 1, 35).copy(dice.chance(90));
    }

    private static DataType variant() {
        // Held as Object, so that verifying this class does not load one that old releases lack.
        Object type = new VariantType();
        return (DataType) type;
    }

    /** A type that holds every value of the given one, if there is any. */
    Optional<DataType> wider(DataType type) {
        List<DataType> choices = new ArrayList<>();
        switch (type.getTypeRoot()) {
            case TINYINT -> choices.addAll(List.of(new SmallIntType(), new IntType(), new BigIntType()));
            case SMALLINT -> choices.addAll(List.of(new IntType(), new BigIntType()));
            case INTEGER -> {
                choices.add(new BigIntType());
                if (!fitsIceberg) choices.addAll(List.of(new DoubleType(), new DecimalType(20, 2)));
            }
            case FLOAT -> choices.add(new DoubleType());
            case DECIMAL -> {
                DecimalType decimal = (DecimalType) type;
                if (decimal.getPrecision() == 38) break;
                int more = dice.between(1, 38 - decimal.getPrecision());
                choices.add(new DecimalType(decimal.getPrecision() + more, decimal.getScale() + (fitsIceberg ? 0 : dice.between(0, more))));
            }
            case CHAR, VARCHAR -> choices.add(DataTypes.STRING());
            case BINARY, VARBINARY -> choices.add(DataTypes.BYTES());
            // Not from 6 digits to 9: the years of the narrower type do not fit in 64 bits of nanoseconds.
            case TIMESTAMP_WITHOUT_TIME_ZONE -> choices.add(new TimestampType(((TimestampType) type).getPrecision() <= 6 ? 6 : 9));
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE ->
                    choices.add(new LocalZonedTimestampType(((LocalZonedTimestampType) type).getPrecision() <= 6 ? 6 : 9));
            default -> {}
        }
        choices.removeIf(type.copy(true)::equals);
        return choices.isEmpty() ? Optional.empty() : Optional.of(dice.pick(choices).copy(type.isNullable()));
    }
}
