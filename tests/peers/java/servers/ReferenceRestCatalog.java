import java.util.HashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;

/** Apache Iceberg's own REST servlet on loopback. Takes an existing folder and a port. */
class ReferenceRestCatalog {
    public static void main(String[] args) throws Exception {
        var properties = new HashMap<String, String>();
        properties.put("warehouse", args[0] + "/tables");
        properties.put("uri", "jdbc:sqlite:" + args[0] + "/entries.sqlite");
        // SQLite takes one writer at a time.
        properties.put("clients", "1");
        properties.put("jdbc.schema-version", "V1");
        var entries = new JdbcCatalog();
        entries.setConf(new Configuration());
        entries.initialize("reference", properties);

        var routes = new ServletContextHandler("/");
        routes.addServlet(new RESTCatalogServlet(new RESTCatalogAdapter(entries)), "/*");
        var jetty = new Server();
        var connector = new ServerConnector(jetty);
        connector.setHost("127.0.0.1");
        connector.setPort(Integer.parseInt(args[1]));
        jetty.addConnector(connector);
        jetty.setHandler(routes);
        jetty.start();
    }
}
