import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.ByteOrder;
import java.util.*;
import org.apache.iceberg.Table;
import org.apache.iceberg.geospatial.GeospatialBound;

/** The type of each named column, and its box in every file that has one, as Iceberg parses them. */
class SpatialBounds {
    static List<Object> of(Table table, JsonNode columns) throws IOException {
        List<Object> answers = new ArrayList<>();
        for (JsonNode column : columns) {
            var field = table.schema().findField(column.asText());
            List<Object> boxes = new ArrayList<>();
            try (var tasks = table.newScan().includeColumnStats().planFiles()) {
                for (var task : tasks) {
                    var file = task.file();
                    if (file.lowerBounds() == null || !file.lowerBounds().containsKey(field.fieldId())) continue;
                    var lower = GeospatialBound.fromByteBuffer(file.lowerBounds().get(field.fieldId()).order(ByteOrder.LITTLE_ENDIAN));
                    var upper = GeospatialBound.fromByteBuffer(file.upperBounds().get(field.fieldId()).order(ByteOrder.LITTLE_ENDIAN));
                    boxes.add(List.of(lower.x(), lower.y(), upper.x(), upper.y()));
                }
            }
            answers.add(Map.of("type", field.type().toString(), "boxes", boxes));
        }
        return answers;
    }
}
