import java.io.IOException;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/**
 * Runs streaming inserts as one job that does not restart, until standard input closes. Arguments: CATALOG_OPTIONS INSERT...
 * The table `ticks` gives five rows a second.
 */
class FlinkJob {
    public static void main(String[] args) {
        new Thread(FlinkJob::haltWhenInputCloses).start();
        try {
            TableEnvironment flink = TableEnvironment.create(EnvironmentSettings.inStreamingMode());
            flink.getConfig()
                    .set("parallelism.default", "1")
                    .set("restart-strategy.type", "none")
                    .set("execution.checkpointing.interval", "1s")
                    .set("table.exec.sink.upsert-materialize", "NONE")
                    .set("rest.address", "127.0.0.1")
                    .set("rest.bind-address", "127.0.0.1")
                    .set("jobmanager.bind-host", "127.0.0.1")
                    .set("taskmanager.bind-host", "127.0.0.1");
            flink.executeSql("CREATE CATALOG paimon WITH ('type' = 'paimon', " + args[0] + ")");
            flink.useCatalog("paimon");
            flink.executeSql("CREATE TEMPORARY TABLE ticks (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '5')");
            var inserts = flink.createStatementSet();
            for (int i = 1; i < args.length; i++) inserts.addInsertSql(args[i]);
            inserts.execute().getJobClient().orElseThrow().getJobExecutionResult().get();
        } catch (Exception error) {
            error.printStackTrace(System.out);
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
