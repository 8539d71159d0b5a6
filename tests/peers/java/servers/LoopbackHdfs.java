import java.io.File;
import java.net.InetAddress;
import java.net.ServerSocket;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;

/**
 * HDFS with the name service "lake", whose two name nodes listen on the two ports after the given one. Takes a folder and a
 * port, which opens when HDFS is ready. A connection to it that sends a byte makes the other name node the active one.
 */
class LoopbackHdfs {
    public static void main(String[] args) throws Exception {
        int port = Integer.parseInt(args[1]);
        var service = new MiniDFSNNTopology.NSConf("lake")
                .addNN(new MiniDFSNNTopology.NNConf("a").setIpcPort(port + 1))
                .addNN(new MiniDFSNNTopology.NNConf("b").setIpcPort(port + 2));
        var cluster = new MiniDFSCluster.Builder(new Configuration(), new File(args[0], "data"))
                .nnTopology(new MiniDFSNNTopology().addNameservice(service))
                .build();
        int active = 0;
        cluster.transitionToActive(active);
        cluster.getFileSystem(active).setPermission(new Path("/"), new FsPermission("777"));
        var control = new ServerSocket(port, 50, InetAddress.getLoopbackAddress());
        while (true) {
            try (var request = control.accept()) {
                if (request.getInputStream().read() < 0) continue;
                cluster.transitionToStandby(active);
                // As in a real failover, neither is active for a while.
                Thread.sleep(2000);
                active = 1 - active;
                cluster.transitionToActive(active);
            }
        }
    }
}
