import java.net.InetAddress;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import javax.net.ServerSocketFactory;
import javax.net.ssl.SSLServerSocketFactory;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore.HMSHandler;
import org.apache.hadoop.hive.metastore.MetaStoreUtils;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.TSetIpAddressProcessor;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.hadoop.hive.metastore.txn.TxnUtils;
import org.apache.hadoop.hive.shims.ShimLoader;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/**
 * Hive's metastore over Derby, which unlike Hive's own launcher listens on loopback alone. Takes a folder and a port.
 * A hive-site.xml on the class path can turn Kerberos and TLS on.
 */
class LoopbackMetastore {
    public static void main(String[] args) throws Exception {
        Map.of(
                "hive.metastore.warehouse.dir", args[0] + "/tables",
                "hive.metastore.schema.verification", "false",
                "hive.txn.timeout", "8s",
                "javax.jdo.option.ConnectionURL", "jdbc:derby:memory:entries;create=true",
                "derby.stream.error.file", args[0] + "/derby.log",
                "datanucleus.connectionPoolingType", "DBCP",
                "datanucleus.schema.autoCreateAll", "true").forEach(System::setProperty);
        var settings = new HiveConf();
        TxnDbUtil.prepDb(settings);
        var locks = TxnUtils.getTxnStore(settings);
        Executors.newScheduledThreadPool(1).scheduleWithFixedDelay(locks::performTimeOuts, 1, 1, TimeUnit.SECONDS);

        var calls = new TSetIpAddressProcessor<>(RetryingHMSHandler.getProxy(settings, new HMSHandler("checks", settings, false), false));
        var sockets = ServerSocketFactory.getDefault();
        if (settings.getBoolean("hive.metastore.use.SSL", false)) {
            System.setProperty("javax.net.ssl.keyStore", settings.get("hive.metastore.keystore.path"));
            System.setProperty("javax.net.ssl.keyStorePassword", settings.get("hive.metastore.keystore.password"));
            sockets = SSLServerSocketFactory.getDefault();
        }
        var port = sockets.createServerSocket(Integer.parseInt(args[1]), 50, InetAddress.getLoopbackAddress());
        var server = new TThreadPoolServer.Args(new TServerSocket(port)).processor(calls);
        if (settings.getBoolean("hive.metastore.sasl.enabled", false)) {
            var kerberos = ShimLoader.getHadoopThriftAuthBridge()
                    .createServer(settings.get("hive.metastore.kerberos.keytab.file"), settings.get("hive.metastore.kerberos.principal"));
            server.transportFactory(kerberos.createTransportFactory(MetaStoreUtils.getMetaStoreSaslProperties(settings)));
            server.processor(kerberos.wrapNonAssumingProcessor(calls));
        }
        new TThreadPoolServer(server).serve();
    }
}
