import java.util.*;
import org.apache.paimon.catalog.*;
import org.apache.paimon.fs.Path;
import org.apache.paimon.table.Table;

/** A line of cases.tsv. The arguments are DB.TABLE, then any option=value. */
record Case(String name, String fromClause, String arguments) {
    static final String HEADER = "name\tFROM clause\targuments of paimon-rows";

    static Case parse(String line) {
        String[] parts = line.split("\t");
        return new Case(parts[0], parts[1], parts[2]);
    }

    /** Uncached, since the tables change under it. */
    static Catalog openCatalog(String warehouse) {
        var options = new org.apache.paimon.options.Options(Map.of("warehouse", new Path(warehouse).toString(), "cache-enabled", "false"));
        return CatalogFactory.createCatalog(CatalogContext.create(options));
    }

    static Table table(Catalog catalog, List<String> arguments) throws Exception {
        Map<String, String> options = new HashMap<>();
        for (String option : arguments.subList(1, arguments.size())) options.put(option.split("=", 2)[0], option.split("=", 2)[1]);
        return catalog.getTable(Identifier.fromString(arguments.get(0))).copy(options);
    }

    Table table(Catalog catalog) throws Exception {
        return table(catalog, List.of(arguments.split(" ")));
    }

    String line() {
        return String.join("\t", name, fromClause, arguments);
    }
}
