import java.nio.file.*;
import java.util.*;

/** Writes FOLDER/expected: Java Paimon's rows for each line of FOLDER/cases.tsv. Argument: FOLDER. */
class ExpectedRows {
    public static void main(String[] args) throws Exception {
        Path folder = Path.of(args[0]).toAbsolutePath(), expected = Files.createDirectories(folder.resolve("expected"));
        var catalog = Case.openCatalog(folder.resolve("warehouse").toString());
        for (Case read : Files.readAllLines(folder.resolve("cases.tsv")).stream().skip(1).map(Case::parse).toList()) {
            List<String> lines = new ArrayList<>();
            try {
                for (Object row : PaimonRows.read(read.table(catalog))) lines.add(PaimonRows.JSON.writeValueAsString(row));
            } catch (Exception error) {
                throw new IllegalStateException("cannot read " + read.name(), error);
            }
            Files.write(expected.resolve(read.name() + ".jsonl"), lines);
        }
    }
}
