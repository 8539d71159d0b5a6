import java.math.BigDecimal;
import java.time.*;
import java.util.*;
import org.apache.paimon.data.*;
import org.apache.paimon.data.variant.GenericVariant;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.types.*;

/** Parses values in the form that PaimonRows prints, except that a variant is its JSON. */
class JsonValues {
    static GenericRow row(JsonNode value, RowType type) {
        return GenericRow.of(type.getFields().stream().map(field -> parse(value.get(field.name()), field.type())).toArray());
    }

    static Object parse(JsonNode value, DataType type) {
        if (value.isNull()) return null;
        String text = value.asText();
        return switch (type.getTypeRoot().name()) {
            case "BOOLEAN" -> value.asBoolean();
            case "TINYINT" -> (byte) value.asInt();
            case "SMALLINT" -> (short) value.asInt();
            case "INTEGER" -> value.asInt();
            case "BIGINT" -> value.asLong();
            case "FLOAT" -> (float) value.asDouble();
            case "DOUBLE" -> value.asDouble();
            case "DECIMAL" -> Decimal.fromBigDecimal(new BigDecimal(text), ((DecimalType) type).getPrecision(), ((DecimalType) type).getScale());
            case "CHAR", "VARCHAR" -> BinaryString.fromString(text);
            case "BINARY", "VARBINARY", "GEOMETRY", "GEOGRAPHY" -> HexFormat.of().parseHex(text);
            case "DATE" -> (int) LocalDate.parse(text).toEpochDay();
            case "TIME_WITHOUT_TIME_ZONE" -> (int) (LocalTime.parse(text).toNanoOfDay() / 1_000_000);
            case "TIMESTAMP_WITHOUT_TIME_ZONE", "TIMESTAMP_WITH_LOCAL_TIME_ZONE" -> Timestamp.fromLocalDateTime(LocalDateTime.parse(text));
            case "VARIANT" -> GenericVariant.fromJson(value.toString());
            case "ARRAY" -> array(value, ((ArrayType) type).getElementType());
            case "MAP" -> map(value, ((MapType) type).getKeyType(), ((MapType) type).getValueType());
            case "MULTISET" -> map(value, ((MultisetType) type).getElementType(), new IntType());
            case "ROW" -> row(value, (RowType) type);
            default -> throw new IllegalArgumentException("no JSON form for " + type);
        };
    }

    private static GenericArray array(JsonNode items, DataType type) {
        List<Object> parsed = new ArrayList<>();
        items.forEach(item -> parsed.add(parse(item, type)));
        return new GenericArray(parsed.toArray());
    }

    private static GenericMap map(JsonNode pairs, DataType keyType, DataType valueType) {
        Map<Object, Object> parsed = new LinkedHashMap<>();
        pairs.forEach(pair -> parsed.put(parse(pair.get(0), keyType), parse(pair.get(1), valueType)));
        return new GenericMap(parsed);
    }
}
