import java.util.Map;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;

/** Prints the rows of DB.TABLE as Java Iceberg reads them, through the metastore and the HDFS of the class path's site files. */
class IcebergRows {
    public static void main(String[] args) throws Exception {
        var catalog = CatalogUtil.loadCatalog(CatalogUtil.ICEBERG_CATALOG_HIVE, "hive", Map.of(), new HdfsConfiguration());
        IcebergGenerics.read(catalog.loadTable(TableIdentifier.parse(args[0]))).build().forEach(System.out::println);
        System.exit(0);
    }
}
