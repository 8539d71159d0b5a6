import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.*;
import java.time.format.DateTimeFormatter;
import java.util.*;
import org.apache.paimon.data.*;
import org.apache.paimon.data.variant.Variant;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.core.json.*;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.json.JsonMapper;
import org.apache.paimon.table.Table;
import org.apache.paimon.table.source.Split;
import org.apache.paimon.types.*;
import org.apache.paimon.utils.InternalRowUtils;

/** Prints a table's rows as Java Paimon reads them, one JSON object a line. Arguments: WAREHOUSE DB.TABLE [option=value ...]. */
class PaimonRows {
    static final JsonMapper JSON = JsonMapper.builder().enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS).disable(JsonWriteFeature.WRITE_NAN_AS_STRINGS).build();

    public static void main(String[] args) throws Exception {
        var out = new PrintStream(System.out, false, StandardCharsets.UTF_8);
        for (Object row : read(Case.table(Case.openCatalog(args[0]), List.of(args).subList(1, args.length)))) out.println(JSON.writeValueAsString(row));
        out.flush();
    }

    static List<Object> read(Table table) throws IOException {
        return read(table, table.newReadBuilder().newScan().plan().splits());
    }

    static List<Object> read(Table table, List<Split> splits) throws IOException {
        List<Object> rows = new ArrayList<>();
        table.newReadBuilder().newRead().createReader(splits).forEachRemaining(row -> rows.add(plain(row, table.rowType())));
        return rows;
    }

    static Object plain(Object value, DataType type) {
        if (value == null) return null;
        if (value instanceof byte[] bytes) return HexFormat.of().formatHex(bytes);
        if (value instanceof Float number) return number.doubleValue();
        if (value instanceof Decimal decimal) return decimal.toBigDecimal().toPlainString();
        if (value instanceof BinaryString text) return text.toString();
        if (value instanceof Timestamp at) return at.toLocalDateTime().format(DateTimeFormatter.ofPattern("uuuu-MM-dd'T'HH:mm:ss.SSSSSSSSS"));
        // The name comes first, since old releases lack the class.
        if (type.getTypeRoot().name().equals("VARIANT") && value instanceof Variant variant) return new TreeMap<>(Map.of("metadata", plain(variant.metadata(), type), "value", plain(variant.value(), type)));
        if (type instanceof DateType) return LocalDate.ofEpochDay((int) value).toString();
        if (type instanceof TimeType) return LocalTime.ofNanoOfDay((int) value * 1_000_000L).format(DateTimeFormatter.ofPattern("HH:mm:ss.SSSSSSSSS"));
        if (type instanceof ArrayType array) return elements((InternalArray) value, array.getElementType());
        if (type instanceof MapType map) return pairs((InternalMap) value, map.getKeyType(), map.getValueType());
        if (type instanceof MultisetType set) return pairs((InternalMap) value, set.getElementType(), new IntType());
        if (type instanceof RowType row) {
            Map<String, Object> fields = new LinkedHashMap<>();
            for (DataField field : row.getFields()) {
                fields.put(field.name(), plain(InternalRowUtils.get((InternalRow) value, fields.size(), field.type()), field.type()));
            }
            return fields;
        }
        return value;
    }

    private static List<Object> elements(InternalArray array, DataType type) {
        List<Object> items = new ArrayList<>();
        for (int i = 0; i < array.size(); i++) items.add(plain(InternalRowUtils.get(array, i, type), type));
        return items;
    }

    private static List<Object> pairs(InternalMap map, DataType keyType, DataType valueType) {
        List<Object> keys = elements(map.keyArray(), keyType), values = elements(map.valueArray(), valueType), pairs = new ArrayList<>();
        for (int i = 0; i < keys.size(); i++) pairs.add(Arrays.asList(keys.get(i), values.get(i)));
        return pairs;
    }
}
