import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.table.BucketMode;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.types.*;

/** Answers each JSON line on standard input with one on standard output, so that a check starts Java Paimon once. */
class PaimonRequests {
    /** Opening one reads Hadoop's configuration, which takes longer than most requests. */
    private static final Map<String, Catalog> CATALOGS = new HashMap<>();

    interface Answerer {
        Object answer(JsonNode request) throws Exception;
    }

    public static void main(String[] args) throws Exception {
        serve(PaimonRequests::answer);
    }

    static void serve(Answerer answerer) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line; (line = in.readLine()) != null; ) {
            try {
                out.println(PaimonRows.JSON.writeValueAsString(Map.of("result", answerer.answer(PaimonRows.JSON.readTree(line)))));
            } catch (Exception error) {
                out.println(PaimonRows.JSON.writeValueAsString(Map.of("error", explain(error))));
            }
        }
        System.exit(0);
    }

    private static String explain(Throwable error) {
        return error + (error.getCause() == null ? " at " + error.getStackTrace()[0] : ", from " + explain(error.getCause()));
    }

    static Catalog catalog(JsonNode request) {
        return CATALOGS.computeIfAbsent(request.get("warehouse").asText(), Case::openCatalog);
    }

    static Map<String, String> options(JsonNode request) {
        Map<String, String> options = new HashMap<>();
        request.path("options").fields().forEachRemaining(option -> options.put(option.getKey(), option.getValue().asText()));
        return options;
    }

    static FileStoreTable table(JsonNode request) throws Exception {
        Identifier name = Identifier.fromString(request.get("table").asText());
        return ((FileStoreTable) catalog(request).getTable(name)).copy(options(request));
    }

    static Object answer(JsonNode request) throws Exception {
        String action = request.get("action").asText();
        if (action.equals("create")) {
            Identifier name = Identifier.fromString(request.get("table").asText());
            catalog(request).createDatabase(name.getDatabaseName(), true);
            catalog(request).createTable(name, schema(request.get("columns")).options(options(request)).build(), false);
            return true;
        }

        FileStoreTable table = table(request);
        switch (action) {
            case "promise" -> {
                return new Promise(table, rebuild(request.path("rebuild"))).describe();
            }
            case "read" -> {
                List<Object> answers = new ArrayList<>();
                for (JsonNode filter : request.get("filters")) answers.add(FilteredRows.read(table, filter));
                return answers;
            }
            case "files" -> {
                return FileListing.of(table);
            }
            case "write" -> RoutedWrites.commit(table, changes(request, table.rowType()));
            case "compact" -> {
                if (table.bucketMode() == BucketMode.BUCKET_UNAWARE) AppendMaintenance.compactUnaware(table);
                else Commits.compact(table, true);
            }
            case "expire" -> table.newExpireSnapshots().config(ExpireConfig.builder().snapshotRetainMin(1).snapshotRetainMax(1).build()).expire();
            case "tag" -> table.createTag(request.get("name").asText());
            default -> throw new IllegalArgumentException("unknown action " + action);
        }
        return true;
    }

    /** Each column's name, with its type as a schema file has it. */
    private static Schema.Builder schema(JsonNode columns) {
        var schema = Schema.newBuilder();
        columns.fields().forEachRemaining(column -> schema.column(column.getKey(), DataTypeJsonParser.parseDataType(column.getValue())));
        return schema;
    }

    /** The request's `rows` to insert, then its `deleted` ones. */
    static List<InternalRow> changes(JsonNode request, RowType type) {
        List<InternalRow> changes = new ArrayList<>();
        request.get("rows").forEach(row -> changes.add(JsonValues.row(row, type)));
        for (JsonNode row : request.path("deleted")) {
            changes.add(JsonValues.row(row, type));
            changes.get(changes.size() - 1).setRowKind(RowKind.DELETE);
        }
        return changes;
    }

    private static Promise.Rebuild rebuild(JsonNode given) {
        if (!given.isObject()) return Promise.Rebuild.NOW;
        Set<String> files = new HashSet<>();
        given.get("files").forEach(file -> files.add(file.asText()));
        return new Promise.Rebuild(given.get("snapshot_id").asLong(), files);
    }
}
