import java.io.IOException;
import java.util.*;
import org.apache.paimon.predicate.Predicate;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.table.Table;
import org.apache.paimon.table.source.ReadBuilder;

/** The rows left after Java has skipped partitions, buckets, files and pages by a filter. Some may not match it. */
class FilteredRows {
    /** Each condition is [column, test, value]. */
    static List<Object> read(Table table, JsonNode conditions) throws IOException {
        List<Predicate> predicates = new ArrayList<>();
        conditions.forEach(condition -> predicates.add(predicate(table, condition)));
        ReadBuilder builder = table.newReadBuilder().withFilter(predicates);
        List<Object> rows = new ArrayList<>();
        builder.newRead().createReader(builder.newScan().plan()).forEachRemaining(row -> rows.add(PaimonRows.plain(row, table.rowType())));
        return rows;
    }

    private static Predicate predicate(Table table, JsonNode condition) {
        var builder = new PredicateBuilder(table.rowType());
        int column = table.rowType().getFieldIndex(condition.get(0).asText());
        Object value = JsonValues.parse(condition.get(2), table.rowType().getTypeAt(column));
        return switch (condition.get(1).asText()) {
            case "=" -> builder.equal(column, value);
            case "<" -> builder.lessThan(column, value);
            case "<=" -> builder.lessOrEqual(column, value);
            case ">" -> builder.greaterThan(column, value);
            case ">=" -> builder.greaterOrEqual(column, value);
            case "IS NULL" -> builder.isNull(column);
            default -> throw new IllegalArgumentException("unknown test in " + condition);
        };
    }
}
