import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.LocalDate;
import java.util.*;
import org.apache.paimon.data.*;
import org.apache.paimon.data.variant.GenericVariant;
import org.apache.paimon.types.*;

/** Draws values in Paimon's internal form, with the edges of each type made likely. */
class RandomValues {
    private static final List<String> ODD_TEXT = List.of("", " ", "a/b=c", "50% off", "%41", "q?#[x]:y", "it's", "\"q\"", "back\\slash",
            "Zürich+1", "漢字", "🙂", "\uFFFD", "tab\there", "line\nbreak", "{^*}", "..", "null", "seven77", "eight888", "__DEFAULT_PARTITION__");
    private static final long FIRST_DAY = LocalDate.of(1, 1, 1).toEpochDay(), LAST_DAY = LocalDate.of(9999, 12, 31).toEpochDay();
    /** Days either side of 1970 that 64 bits of nanoseconds can hold. */
    private static final long NANOSECOND_DAYS = 106_000;

    private final Dice dice;

    RandomValues(Dice dice) {
        this.dice = dice;
    }

    Object orNull(DataType type, int nullPercent) {
        return type.isNullable() && dice.chance(nullPercent) ? null : of(type);
    }

    /** Without NaN and -0.0, which Java's key comparator cannot order. */
    Object sortable(DataType type) {
        while (true) {
            Object value = of(type);
            if (!(value instanceof Number number) || !Double.isNaN(number.doubleValue()) && !Double.valueOf(-0.0).equals(number.doubleValue())) return value;
        }
    }

    /** A small number as the given numeric type. */
    static Object number(DataType type, double value) {
        return switch (type.getTypeRoot()) {
            case TINYINT -> (Object) (byte) value;
            case SMALLINT -> (Object) (short) value;
            case INTEGER -> (Object) (int) value;
            case BIGINT -> (Object) (long) value;
            case FLOAT -> (Object) (float) value;
            case DOUBLE -> (Object) value;
            default -> Decimal.fromBigDecimal(BigDecimal.valueOf(value), ((DecimalType) type).getPrecision(), ((DecimalType) type).getScale());
        };
    }

    Object of(DataType type) {
        return switch (type.getTypeRoot()) {
            case BOOLEAN -> (Object) dice.chance(50);
            case TINYINT -> (Object) (byte) integer(8);
            case SMALLINT -> (Object) (short) integer(16);
            case INTEGER -> (Object) (int) integer(32);
            case BIGINT -> (Object) integer(64);
            case FLOAT -> (Object) (float) floating(Float.MIN_VALUE, Float.MAX_VALUE);
            case DOUBLE -> (Object) floating(Double.MIN_VALUE, Double.MAX_VALUE);
            case DECIMAL -> decimal((DecimalType) type);
            case CHAR -> text(((CharType) type).getLength());
            case VARCHAR -> text(((VarCharType) type).getLength());
            case BINARY -> bytes(((BinaryType) type).getLength());
            case VARBINARY -> bytes(dice.between(0, Math.min(24, ((VarBinaryType) type).getLength())));
            case DATE -> (Object) (int) day(FIRST_DAY, LAST_DAY);
            case TIME_WITHOUT_TIME_ZONE -> (Object) (int) (nanoOfDay(((TimeType) type).getPrecision()) / 1_000_000);
            case TIMESTAMP_WITHOUT_TIME_ZONE -> timestamp(((TimestampType) type).getPrecision());
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE -> timestamp(((LocalZonedTimestampType) type).getPrecision());
            case ARRAY -> array(((ArrayType) type).getElementType());
            case MAP -> map(((MapType) type).getKeyType(), ((MapType) type).getValueType());
            case MULTISET -> map(((MultisetType) type).getElementType(), null);
            case ROW -> GenericRow.of(((RowType) type).getFieldTypes().stream().map(field -> orNull(field, 20)).toArray());
            case VARIANT -> GenericVariant.fromJson(dice.chance(75) ? jsonObject(2) : json(2));
            default -> throw new IllegalArgumentException("no values for " + type);
        };
    }

    private long integer(int bits) {
        if (dice.chance(8)) return dice.oneOf(Long.MIN_VALUE, Long.MAX_VALUE, 0L, -1L) >> (64 - bits);
        return dice.chance(60) ? dice.between(-120, 120) : dice.seed() >> (64 - bits);
    }

    private double floating(double smallest, double largest) {
        if (dice.chance(12)) return dice.oneOf(Double.NaN, -0.0, 0.0, Double.POSITIVE_INFINITY, Double.NEGATIVE_INFINITY, smallest, largest, -largest);
        if (dice.chance(20)) return dice.oneOf(0.1, 1.0, 1e7, 1e10, 0.001, 1e-4, -2.5e-7);
        return dice.between(-100_000, 100_000) / 100.0;
    }

    private Decimal decimal(DecimalType type) {
        BigInteger limit = BigInteger.TEN.pow(dice.chance(40) ? type.getPrecision() : dice.between(1, type.getPrecision()));
        BigInteger digits = dice.chance(8) ? dice.oneOf(limit.subtract(BigInteger.ONE), BigInteger.ZERO)
                : new BigInteger(130, new Random(dice.seed())).mod(limit);
        return Decimal.fromBigDecimal(new BigDecimal(dice.chance(40) ? digits.negate() : digits, type.getScale()), type.getPrecision(), type.getScale());
    }

    private BinaryString text(int maxLength) {
        // A long shared prefix makes truncated statistics equal for different values.
        StringBuilder text = new StringBuilder(dice.chance(20) ? "a prefix over sixteen long " : "");
        if (dice.chance(30)) text.append(dice.pick(ODD_TEXT));
        else for (int i = dice.between(1, 10); i > 0; i--) text.append((char) dice.between('a', 'z'));
        int[] codePoints = text.codePoints().limit(maxLength).toArray();
        return BinaryString.fromString(new String(codePoints, 0, codePoints.length));
    }

    private byte[] bytes(int length) {
        byte[] bytes = new byte[length];
        if (dice.chance(10)) Arrays.fill(bytes, dice.oneOf((byte) 0, (byte) 0xff));
        else new Random(dice.seed()).nextBytes(bytes);
        return bytes;
    }

    private long day(long first, long last) {
        if (dice.chance(8)) return dice.oneOf(first, last, -1L, 0L);
        return dice.chance(10) ? dice.longBetween(first, last) : dice.between(-10_000, 25_000);
    }

    private long nanoOfDay(int precision) {
        long dayLength = 86_400_000_000_000L;
        long nanos = dice.chance(8) ? dice.oneOf(0L, dayLength - 1) : dice.longBetween(0, dayLength - 1);
        // Whole minutes, seconds and milliseconds are each spelled their own way in a partition folder.
        if (dice.chance(35)) nanos -= nanos % dice.oneOf(60_000_000_000L, 1_000_000_000L, 100_000_000L, 1_000_000L);
        return nanos - nanos % (long) Math.pow(10, 9 - precision);
    }

    private Timestamp timestamp(int precision) {
        long day = precision > 6 ? day(-NANOSECOND_DAYS, NANOSECOND_DAYS) : day(FIRST_DAY, LAST_DAY), nanos = nanoOfDay(precision);
        return Timestamp.fromEpochMillis(day * 86_400_000 + nanos / 1_000_000, (int) (nanos % 1_000_000));
    }

    private GenericArray array(DataType element) {
        Object[] items = new Object[dice.between(0, 3)];
        Arrays.setAll(items, i -> orNull(element, 15));
        return new GenericArray(items);
    }

    /** With no value type, the values are a multiset's counts. */
    private GenericMap map(DataType keyType, DataType valueType) {
        Map<Object, Object> entries = new LinkedHashMap<>();
        for (int i = dice.between(0, 3); i > 0; i--) entries.put(of(keyType), valueType == null ? (Object) dice.between(1, 5) : orNull(valueType, 15));
        return new GenericMap(entries);
    }

    private String json(int depth) {
        return switch (dice.between(0, depth > 0 ? 6 : 4)) {
            case 0 -> dice.oneOf("null", "true", "false");
            case 1 -> Long.toString(integer(64));
            case 2 -> dice.oneOf("2.5", "-0.125", "1e100", "12345678901234567890.5");
            case 3, 4 -> dice.oneOf("\"x\"", "\"\"", "\"漢字\"", "\"" + "long ".repeat(20) + "\"");
            case 5 -> "[" + (dice.chance(20) ? "" : json(depth - 1) + "," + json(depth - 1)) + "]";
            default -> jsonObject(depth - 1);
        };
    }

    /** Mostly of the shape that TablePlan shreds, so that a column has typed, mistyped and missing fields. */
    private String jsonObject(int depth) {
        Map<String, String> usual = new TreeMap<>(Map.of("n", Long.toString(integer(32)), "s", "\"s" + dice.between(0, 9) + "\"",
                "list", "[1," + dice.between(0, 999) + "]", "inner", "{\"ok\":" + dice.chance(50) + "}", "extra", "0.5"));
        StringJoiner object = new StringJoiner(",", "{", "}");
        for (String name : dice.shuffled(usual.keySet())) {
            if (dice.chance(70)) object.add("\"" + name + "\":" + (dice.chance(85) ? usual.get(name) : json(depth)));
        }
        return object.toString();
    }
}
