import java.util.*;

/** Seeded choices. */
class Dice {
    private final SplittableRandom random;

    Dice(long seed) {
        random = new SplittableRandom(seed);
    }

    long seed() {
        return random.nextLong();
    }

    boolean chance(int percent) {
        return random.nextInt(100) < percent;
    }

    /** Both ends are included. */
    int between(int low, int high) {
        return (int) random.nextLong(low, high + 1L);
    }

    long longBetween(long low, long high) {
        return random.nextLong(low, high + 1);
    }

    @SafeVarargs
    final <T> T oneOf(T... choices) {
        return pick(Arrays.asList(choices));
    }

    <T> T pick(List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    <T> List<T> shuffled(Collection<T> items) {
        List<T> list = new ArrayList<>(items);
        Collections.shuffle(list, new Random(seed()));
        return list;
    }
}
