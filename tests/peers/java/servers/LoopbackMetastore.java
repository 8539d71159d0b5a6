import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.Map;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore.HMSHandler;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.TSetIpAddressProcessor;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/** Hive's metastore over Derby, which unlike Hive's own launcher listens on loopback alone. Takes a folder and a port. */
class LoopbackMetastore {
    public static void main(String[] args) throws Exception {
        Map.of(
                "hive.metastore.warehouse.dir", args[0] + "/tables",
                "hive.metastore.schema.verification", "false",
                "javax.jdo.option.ConnectionURL", "jdbc:derby:memory:entries;create=true",
                "derby.stream.error.file", args[0] + "/derby.log",
                "datanucleus.connectionPoolingType", "DBCP",
                "datanucleus.schema.autoCreateAll", "true").forEach(System::setProperty);
        var settings = new HiveConf();
        var calls = new TSetIpAddressProcessor<>(RetryingHMSHandler.getProxy(settings, new HMSHandler("checks", settings, false), false));
        var port = new ServerSocket(Integer.parseInt(args[1]), 50, InetAddress.getLoopbackAddress());
        new TThreadPoolServer(new TThreadPoolServer.Args(new TServerSocket(port)).processor(calls)).serve();
    }
}
