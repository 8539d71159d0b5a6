import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.types.DataTypes;
import org.apache.paimon.types.RowKind;

/** Answers each JSON line on standard input with one on standard output, so that a check starts Java Paimon once. */
class PaimonRequests {
    public static void main(String[] args) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line; (line = in.readLine()) != null; ) {
            try {
                out.println(PaimonRows.JSON.writeValueAsString(Map.of("result", answer(PaimonRows.JSON.readTree(line)))));
            } catch (Exception error) {
                out.println(PaimonRows.JSON.writeValueAsString(Map.of("error", error + " at " + error.getStackTrace()[0])));
            }
        }
        System.exit(0);
    }

    private static Object answer(JsonNode request) throws Exception {
        Catalog catalog = Case.openCatalog(request.get("warehouse").asText());
        Identifier name = Identifier.fromString(request.get("table").asText());
        Map<String, String> options = new HashMap<>();
        request.path("options").fields().forEachRemaining(option -> options.put(option.getKey(), option.getValue().asText()));
        String action = request.get("action").asText();
        if (action.equals("create")) {
            catalog.createDatabase(name.getDatabaseName(), true);
            catalog.createTable(name, Schema.newBuilder().column("k", DataTypes.INT()).column("v", DataTypes.STRING()).options(options).build(), false);
            return true;
        }

        FileStoreTable table = ((FileStoreTable) catalog.getTable(name)).copy(options);
        switch (action) {
            case "promise" -> {
                return new Promise(table, rebuild(request.path("rebuild"))).describe();
            }
            // Rows are [k, v]. A null v deletes the key.
            case "write" -> Commits.commit(table.newBatchWriteBuilder(), write -> {
                for (JsonNode row : request.get("rows")) {
                    RowKind kind = row.get(1).isNull() ? RowKind.DELETE : RowKind.INSERT;
                    write.write(GenericRow.ofKind(kind, row.get(0).asInt(), BinaryString.fromString(row.get(1).textValue())));
                }
            });
            case "compact" -> Commits.compact(table, true);
            case "tag" -> table.createTag(request.get("name").asText());
            default -> throw new IllegalArgumentException("unknown action " + action);
        }
        return true;
    }

    private static Promise.Rebuild rebuild(JsonNode given) {
        if (!given.isObject()) return Promise.Rebuild.NOW;
        Set<String> files = new HashSet<>();
        given.get("files").forEach(file -> files.add(file.asText()));
        return new Promise.Rebuild(given.get("snapshot_id").asLong(), files);
    }
}
