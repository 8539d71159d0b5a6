import java.io.IOException;
import java.util.*;
import org.apache.iceberg.*;
import org.apache.iceberg.avro.Avro;
import org.apache.iceberg.data.GenericDeleteFilter;
import org.apache.iceberg.data.IdentityPartitionConverters;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.avro.PlannedDataReader;
import org.apache.iceberg.data.orc.GenericOrcReader;
import org.apache.iceberg.data.parquet.GenericParquetReaders;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.io.InputFile;
import org.apache.iceberg.mapping.NameMapping;
import org.apache.iceberg.mapping.NameMappingParser;
import org.apache.iceberg.orc.ORC;
import org.apache.iceberg.parquet.Parquet;
import org.apache.iceberg.types.TypeUtil;
import org.apache.iceberg.util.PartitionUtil;

/**
 * Reads every live row of the files that a scan plans, from Iceberg's own parts. Unlike IcebergGenerics it applies the
 * table's name mapping, as Spark and Flink do, and does not filter inside a file.
 */
class FileByFileScan {
    static CloseableIterable<Record> rows(TableScan scan) throws IOException {
        Table table = scan.table();
        String json = table.properties().get(TableProperties.DEFAULT_NAME_MAPPING);
        NameMapping mapping = json == null ? null : NameMappingParser.fromJson(json);
        List<CloseableIterable<Record>> files = new ArrayList<>();
        try (var tasks = scan.planFiles()) {
            for (FileScanTask task : tasks) {
                var deletes = new GenericDeleteFilter(table.io(), task, table.schema(), scan.schema());
                Schema needed = deletes.requiredSchema();
                Map<Integer, ?> constants = PartitionUtil.constantsMap(task, IdentityPartitionConverters::convertConstant);
                InputFile file = table.io().newInputFile(task.file());
                CloseableIterable<Record> records = switch (task.file().format()) {
                    case ORC -> ORC.read(file).project(TypeUtil.selectNot(needed, idsNotInFile(constants))).withNameMapping(mapping)
                            .createReaderFunc(stored -> GenericOrcReader.buildReader(needed, stored, constants)).build();
                    case AVRO -> Avro.read(file).project(needed).withNameMapping(mapping)
                            .createResolvingReader(schema -> PlannedDataReader.create(schema, constants)).build();
                    default -> Parquet.read(file).project(needed).withNameMapping(mapping)
                            .createReaderFunc(stored -> GenericParquetReaders.buildReader(needed, stored, constants)).build();
                };
                files.add(deletes.filter(records));
            }
        }
        return CloseableIterable.concat(files);
    }

    private static Set<Integer> idsNotInFile(Map<Integer, ?> constants) {
        Set<Integer> ids = new HashSet<>(constants.keySet());
        ids.addAll(MetadataColumns.metadataFieldIds());
        return ids;
    }
}
