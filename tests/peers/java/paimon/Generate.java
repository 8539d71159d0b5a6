import java.nio.file.*;
import java.util.*;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.Identifier;

/** Writes random tables into FOLDER/warehouse and adds their reads to FOLDER/cases.tsv. Arguments: FOLDER SEED COUNT PAIMON_VERSION. */
class Generate {
    public static void main(String[] args) throws Exception {
        Path folder = Path.of(args[0]).toAbsolutePath(), caseFile = folder.resolve("cases.tsv");
        int count = Integer.parseInt(args[2]);
        Release release = Release.parse(args[3]);
        Dice seeds = new Dice(Long.parseLong(args[1]) * 1009 + release.major() * 10 + release.minor());
        Catalog catalog = Case.openCatalog(folder.resolve("warehouse").toString());
        catalog.createDatabase(release.database(), false);

        List<String> lines = new ArrayList<>(Files.exists(caseFile) ? Files.readAllLines(caseFile) : List.of(Case.HEADER));
        int written = 0, givenUp = 0;
        while (written < count) {
            TablePlan plan = new TablePlan(new Dice(seeds.seed()), release);
            Identifier name = Identifier.create(release.database(), String.format("t%03d_%s", written, plan.engine.replace('-', '_')));
            try {
                List<Case> cases = new RandomHistory(catalog, name, plan).write();
                for (Case read : cases) readThrough(catalog, read);
                cases.forEach(read -> lines.add(read.line()));
                written++;
            } catch (Exception | AssertionError error) {
                // Some mixes of features fail in Java itself, which leaves nothing to compare with.
                System.err.println("Java Paimon " + args[3] + " failed on a table, so another is drawn: " + describe(error));
                catalog.dropTable(name, true);
                if (++givenUp > 5 + count / 4) {
                    error.printStackTrace();
                    System.exit(1);
                }
            }
        }
        Files.write(caseFile, lines);
        System.err.println(release.database() + ": " + written + " tables written, " + givenUp + " drawn again");
        // Paimon leaves threads running.
        System.exit(0);
    }

    private static void readThrough(Catalog catalog, Case read) throws Exception {
        var builder = read.table(catalog).newReadBuilder();
        builder.newRead().createReader(builder.newScan().plan()).forEachRemaining(row -> {});
    }

    private static String describe(Throwable error) {
        while (error.getCause() != null) error = error.getCause();
        String message = error.toString().replace('\n', ' ');
        var origin = Arrays.stream(error.getStackTrace()).filter(frame -> !frame.getClassName().matches("java\\..*|.*Preconditions")).findFirst();
        return message.substring(0, Math.min(200, message.length())) + origin.map(frame -> " at " + frame).orElse("");
    }
}
