import java.io.IOException;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/** Prints each change of a streaming query as it arrives, until standard input closes. Arguments: WAREHOUSE QUERY. */
class FlinkStream {
    public static void main(String[] args) {
        new Thread(FlinkStream::haltWhenInputCloses).start();
        try {
            TableEnvironment flink = TableEnvironment.create(EnvironmentSettings.inStreamingMode());
            flink.getConfig()
                    .set("parallelism.default", "1")
                    .set("restart-strategy.type", "none")
                    .set("rest.address", "127.0.0.1")
                    .set("rest.bind-address", "127.0.0.1")
                    .set("jobmanager.bind-host", "127.0.0.1")
                    .set("taskmanager.bind-host", "127.0.0.1");
            flink.executeSql("CREATE CATALOG paimon WITH ('type' = 'paimon', 'warehouse' = '" + args[0] + "')");
            flink.useCatalog("paimon");
            flink.executeSql(args[1]).collect().forEachRemaining(System.out::println);
        } catch (RuntimeException error) {
            error.printStackTrace();
        }
        System.exit(1);
    }

    private static void haltWhenInputCloses() {
        try {
            System.in.readAllBytes();
        } catch (IOException error) {
            error.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }
}
