import java.io.IOException;
import java.util.*;
import org.apache.iceberg.*;
import org.apache.iceberg.data.GenericDeleteFilter;
import org.apache.iceberg.data.IdentityPartitionConverters;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.parquet.GenericParquetReaders;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.mapping.NameMappingParser;
import org.apache.iceberg.parquet.Parquet;
import org.apache.iceberg.util.PartitionUtil;

/**
 * Reads every live row of the files that a scan plans, from Iceberg's own parts. Unlike IcebergGenerics it applies the
 * table's name mapping, as Spark and Flink do, and does not filter inside a file.
 */
class FileByFileScan {
    static CloseableIterable<Record> rows(TableScan scan) throws IOException {
        Table table = scan.table();
        String mapping = table.properties().get(TableProperties.DEFAULT_NAME_MAPPING);
        List<CloseableIterable<Record>> files = new ArrayList<>();
        try (var tasks = scan.planFiles()) {
            for (FileScanTask task : tasks) {
                var deletes = new GenericDeleteFilter(table.io(), task, table.schema(), scan.schema());
                Schema needed = deletes.requiredSchema();
                Map<Integer, ?> constants = PartitionUtil.constantsMap(task, IdentityPartitionConverters::convertConstant);
                var read = Parquet.read(table.io().newInputFile(task.file())).project(needed)
                        .createReaderFunc(stored -> GenericParquetReaders.buildReader(needed, stored, constants));
                if (mapping != null) read.withNameMapping(NameMappingParser.fromJson(mapping));
                files.add(deletes.filter(read.build()));
            }
        }
        return CloseableIterable.concat(files);
    }
}
