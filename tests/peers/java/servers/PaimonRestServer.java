import java.net.InetAddress;
import java.util.HashMap;
import java.util.Map;
import okhttp3.mockwebserver.*;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.catalog.TableMetadata;
import org.apache.paimon.fs.FileIO;
import org.apache.paimon.fs.Path;
import org.apache.paimon.options.Options;
import org.apache.paimon.rest.RESTApi;
import org.apache.paimon.rest.RESTFileSystemCatalog;
import org.apache.paimon.rest.RESTCatalogServer;
import org.apache.paimon.rest.auth.BearTokenAuthProvider;
import org.apache.paimon.rest.requests.RenameTableRequest;
import org.apache.paimon.rest.responses.ConfigResponse;

/**
 * Paimon's own REST test server, with the warehouse "w". Takes a folder for its tables and a port. Further arguments, as
 * key=value, are the options of another warehouse to keep them in.
 */
class PaimonRestServer {
    public static void main(String[] args) throws Exception {
        var defaults = new HashMap<>(Map.of("prefix", "paimon", "warehouse", "w"));
        var catalog = new RESTCatalogServer("file:" + args[0], new BearTokenAuthProvider("dummy-token"), new ConfigResponse(defaults, new HashMap<>()), "w");
        if (args.length > 2) {
            var options = new Options();
            for (int i = 2; i < args.length; i++) options.set(args[i].split("=", 2)[0], args[i].split("=", 2)[1]);
            var context = CatalogContext.create(options);
            var warehouse = new Path(options.get("warehouse"));
            var field = RESTCatalogServer.class.getDeclaredField("catalog");
            field.setAccessible(true);
            field.set(catalog, new RESTFileSystemCatalog(FileIO.get(warehouse, context), warehouse, context));
        }
        MockWebServer server = field(catalog, "server");
        var dispatcher = server.getDispatcher();
        server.setDispatcher(new Dispatcher() {
            // Its maps are not made for requests at the same time.
            public synchronized MockResponse dispatch(RecordedRequest request) throws InterruptedException {
                String body = request.getBody().clone().readUtf8();
                MockResponse response = dispatcher.dispatch(request);
                if (request.getPath().endsWith("/tables/rename") && response.getStatus().contains("200")) finishRename(catalog, body);
                return response;
            }
        });
        // Its own start() takes any port.
        server.start(InetAddress.getLoopbackAddress(), Integer.parseInt(args[1]));
        Thread.sleep(Long.MAX_VALUE);
    }

    /** The server moves a renamed table's folder, but keeps its old path and forgets its newest snapshot. */
    private static void finishRename(RESTCatalogServer catalog, String body) {
        try {
            var request = RESTApi.fromJson(body, RenameTableRequest.class);
            Identifier from = request.getSource(), to = request.getDestination();
            Map<String, Object> snapshots = field(catalog, "tableLatestSnapshotStore");
            if (snapshots.containsKey(from.getFullName())) snapshots.put(to.getFullName(), snapshots.remove(from.getFullName()));
            Map<String, TableMetadata> tables = field(catalog, "tableMetadataStore");
            TableMetadata table = tables.get(to.getFullName());
            var options = new HashMap<>(table.schema().options());
            options.put("path", options.get("path").replaceAll("[^/]+$", to.getObjectName()));
            tables.put(to.getFullName(), new TableMetadata(table.schema().copy(options), false, table.uuid()));
        } catch (Exception error) {
            throw new IllegalStateException(error);
        }
    }

    @SuppressWarnings("unchecked")
    private static <T> T field(RESTCatalogServer catalog, String name) throws ReflectiveOperationException {
        var field = RESTCatalogServer.class.getDeclaredField(name);
        field.setAccessible(true);
        return (T) field.get(catalog);
    }
}
